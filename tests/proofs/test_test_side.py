import json
import tomllib

import pytest

from blitzd.worktrees.proofs.conventions import is_runner_config, is_test
from blitzd.worktrees.proofs.mixed_files import with_tests_of
from blitzd.worktrees.proofs.scripts import scripts_of


@pytest.mark.parametrize(
    "path",
    [
        "tests/a.txt",
        "a/test_b.py",
        "a/b_test.go",
        "a/B.spec.tsx",
        "src/CartTest.java",
        "a/__snapshots__/b",
        "conftest.py",
        "jest.config.ts",
    ],
)
def test_the_test_side(path):
    assert is_test(path) or is_runner_config(path)


@pytest.mark.parametrize("path", ["src/latest.py", "contest/a.go", "src/Contest.java", "docs/testing.md"])
def test_the_code_side(path):
    assert (is_test(path), is_runner_config(path)) == (False, False)


async def test_scripts_are_followed_through_make_and_npm_but_not_to_what_they_only_read():
    files = {
        "Makefile": "run:\n\tpython cart.py\ntest: unit\n\t@$(MAKE) -C web\nunit:\n\t$(PYTHON) verify.py\n",
        "cart.py": "",
        "verify.py": "",
        "web/Makefile": "NPM ?= npm\n.PHONY: all\nall:\n\t$(NPM) test\n",
        "web/package.json": json.dumps(
            {
                "scripts": {
                    "test": "npm run unit",
                    "unit": "sh run.sh src/cart.js",
                    "start": "node src/cart.js",
                }
            }
        ),
        "web/run.sh": "",
        "web/src/cart.js": "",
    }

    async def read(path):
        return files[path]

    assert await scripts_of("make test", files, read) == {
        "Makefile",
        "verify.py",
        "web/Makefile",
        "web/package.json",
        "web/run.sh",
    }


def test_rust_is_split_at_its_test_modules_whatever_their_strings_hold():
    source = 'fn a() {{ {} }}\n#[cfg(test)]\nmod tests {{\n    const B: &str = "}}{}";\n}}\nfn c() {{}}\n'

    mixed = with_tests_of(
        "lib.rs", source.format("new_code", "new_test"), source.format("old_code", "old_test")
    )

    assert [word in mixed for word in ("new_code", "old_test", "old_code", "new_test", "fn c")] == [
        True,
        True,
        False,
        False,
        True,
    ]


def test_a_manifest_is_split_at_its_runners_settings():
    manifest = "[project]\nversion = '{0}'\n[tool.pytest.ini_options]\naddopts = '{0}'\n"

    mixed = tomllib.loads(
        with_tests_of("pyproject.toml", manifest.format("new"), "\ufeff" + manifest.format("old"))
    )

    assert (mixed["project"]["version"], mixed["tool"]["pytest"]["ini_options"]["addopts"]) == ("new", "old")
