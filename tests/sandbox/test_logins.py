"""No limit on the search of an unknown program's folder leaves a private file open."""

import os
import random

import pytest

from blitzd.sandbox import logins
from blitzd.sandbox.logins import rules_for_program
from blitzd.sandbox.policy import deepest


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def write(path, mode):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    path.chmod(mode)
    return path


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("limit", [None, "_MAX_RULES", "_MAX_ENTRIES", "_MAX_DEPTH"])
def test_private_data_is_always_closed_and_the_rest_is_open_within_the_limits(
    tmp_path, monkeypatch, seed, limit
):
    chance = random.Random(seed)
    if limit:
        monkeypatch.setattr(logins, limit, chance.randint(1, 8))
    share, files = chance.choice([0.05, 0.5, 0.95]), {}
    for number in range(80):
        path = tmp_path.joinpath(*chance.choices("abc", k=chance.randint(0, 4)), f"{number}.json")
        files[path] = chance.random() > share
        write(path, 0o644 if files[path] else 0o600)

    rules = rules_for_program(tmp_path)

    opened = {path for path in files if deepest(rules, path)}
    public = set(filter(files.get, files))
    assert opened <= public if limit else opened == public
    assert len(rules) <= 2 * logins._MAX_RULES + 1


def test_a_subfolder_that_is_too_large_closes_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "_MAX_ENTRIES", 20)
    cached = [write(tmp_path / f"cache/{number}/data", 0o644) for number in range(15)]
    others = [write(tmp_path / f"{name}/data", 0o644) for name in ("bin", "plugins")]
    others += [write(tmp_path / f"node_modules/{number}", 0o644) for number in range(30)]

    rules = rules_for_program(tmp_path)

    assert [path for path in (*cached, *others) if deepest(rules, path)] == others


def test_a_new_login_in_a_folder_that_is_remembered_is_closed(tmp_path, monkeypatch):
    for number in range(200):
        write(tmp_path / f"plugins/{number}/main.js", 0o644)
    monkeypatch.setattr("blitzd.fs.stamps.COARSEST_TICK_SECONDS", 0)
    assert rules_for_program(tmp_path) == {tmp_path: True}
    folder = tmp_path / "plugins/7"
    before, login = folder.stat().st_ctime_ns, write(folder / "session", 0o600)
    while folder.stat().st_ctime_ns == before:
        folder.touch()

    assert not deepest(rules_for_program(tmp_path), login)


def test_a_script_that_is_kept_from_other_users_is_closed_among_public_files(tmp_path):
    public, private = write(tmp_path / "app/main.sh", 0o644), write(tmp_path / "app/login.sh", 0o600)

    rules = rules_for_program(tmp_path)

    assert [deepest(rules, path) for path in (public, private)] == [True, False]


@pytest.mark.parametrize("folder", ["bin", "lib/acme", "share", "versions/1/etc", "maven/conf"])
def test_a_private_file_among_a_programs_public_code_is_closed(tmp_path, folder):
    write(tmp_path / "maven/bin/m2.conf", 0o644)
    public, private = write(tmp_path / folder / "data", 0o644), write(tmp_path / folder / "me", 0o600)

    rules = rules_for_program(tmp_path)

    assert [deepest(rules, path) for path in (public, private)] == [True, False]
