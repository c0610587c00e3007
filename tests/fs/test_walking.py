import os
import subprocess

import pytest

from blitzd.fs.walking import walk


@pytest.mark.parametrize("rule", ["./out", "out/.", "out//a", ".", "*\\", "out/[[:digit:]]", "[![:lower:]]*"])
def test_a_rule_hides_what_it_hides_from_git(tmp_path, rule):
    (tmp_path / "out").mkdir()
    for name in ("out/a", "out/1", "B", "c\\"):
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_text(rule)
    listing = "git init -q; git ls-files -zo --exclude-per-directory=.gitignore"
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    gits = subprocess.check_output(listing, shell=True, cwd=tmp_path, env=env, text=True).split("\0")[:-1]

    assert [entry.path for entry in walk(tmp_path, tmp_path) if not entry.is_folder] == gits
