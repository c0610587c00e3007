"""Which projects a repository has, what each needs, and how it is tested."""

from pathlib import Path

import pytest

from blitzd.worktrees.dependencies.commands import find_test_command
from blitzd.worktrees.dependencies.copying import copy_installed
from blitzd.worktrees.dependencies.installed import Installed
from blitzd.worktrees.dependencies.planning import Planner
from blitzd.worktrees.dependencies.projects import find_projects

TESTED = '{"scripts": {"test": "vitest"}, "dependencies": {"a": "1"}}'


def projects_in(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return find_projects([Path(name) for name in files if "node_modules" not in name], [root])


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"pyproject.toml": "[tool.pytest]", "uv.lock": ""}, "uv run pytest -q"),
        ({"pyproject.toml": "\ufeff[tool.poetry]\r\n", "conftest.py": ""}, "poetry run pytest -q"),
        ({"requirements-dev.txt": "pytest", "env/pyvenv.cfg": ""}, "env/bin/python -m pytest -q"),
        ({"requirements.txt": "", "manage.py": ""}, "python3 manage.py test"),
        ({"tests/test_it.py": ""}, "python3 -m unittest discover -s tests"),
        ({"package.json": "\ufeff" + TESTED, "yarn.lock": "", "examples/a/go.mod": ""}, "yarn test"),
        ({"package.json": '{"packageManager": "pnpm@9"}', "a/package.json": TESTED}, "pnpm -r test"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None),
        ({"package.json": '{"scripts": 1', "Makefile": "test: all"}, "make test"),
        ({"Cargo.toml": "[workspace]", "a/Cargo.toml": ""}, "cargo test --workspace"),
        (
            {"my api/go.mod": "", "web/package.json": TESTED, "docs/package.json": TESTED},
            "(cd web && npm test) && (cd 'my api' && go test ./...)",
        ),
    ],
)
def test_the_test_command(tmp_path, files, command):
    assert find_test_command(projects_in(tmp_path, files), tmp_path) == command


def test_the_test_command_is_that_of_the_project_that_the_user_is_in(tmp_path):
    projects = projects_in(tmp_path, {"Cargo.toml": "", "web/package.json": TESTED})
    assert find_test_command(projects, tmp_path, Path("web/src")) == "cd web && npm test"


@pytest.mark.parametrize(
    ("check", "installs"),
    [("pytest", {"web": False}), ("cd examples/a && npm test", {"web": False, "examples/a": True})],
)
def test_what_the_user_works_without_is_worth_no_question(tmp_path, check, installs):
    files = {"pyproject.toml": "", ".venv/pyvenv.cfg": "", "web/package.json": TESTED}
    projects = projects_in(tmp_path, files | {"examples/a/package.json": TESTED})
    (tmp_path / ".git").mkdir()

    steps = Planner(tmp_path, [tmp_path], {}, check, lambda *_: False).steps(projects)

    assert {str(step.project.folder): step.is_needed for step in steps if step.install} == installs


def test_a_link_that_is_called_node_modules_copies_no_other_folder(tmp_path):
    projects = projects_in(tmp_path / "shop", {"package.json": "{}", "../.ssh/key": "", ".git/HEAD": ""})
    (tmp_path / "shop/node_modules").symlink_to(tmp_path / ".ssh")
    assert Planner(tmp_path / "shop", [tmp_path / "shop"], {}, "", lambda *_: False).steps(projects) == []


async def test_a_copys_links_lead_to_the_worktrees_code_and_to_what_is_outside_both(tmp_path):
    checkout, tree = tmp_path / "shop", tmp_path / "deep/er/tree"
    files = {"node_modules/.cache/built": "", "node_modules/.bin/run": f"NODE_PATH={checkout}/x:{checkout}-2"}
    projects_in(checkout, files)
    projects_in(tree, {".git/HEAD": "", "lib/index.js": ""})
    for name, target in {"own": "../lib", "linked": checkout / "lib", "sibling": "../../sibling"}.items():
        (checkout / "node_modules" / name).symlink_to(target)

    await copy_installed(Installed(checkout / "node_modules", Path("node_modules")), checkout, tree)

    copy = tree / "node_modules"
    assert [(copy / name).resolve() for name in ("own", "linked", "sibling")] == [
        *(tree / "lib", tree / "lib", tmp_path / "sibling")
    ]
    assert (copy / ".bin/run").read_text() == f"NODE_PATH={tree}/x:{checkout}-2"
    assert not (copy / ".cache").exists()
