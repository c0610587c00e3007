"""Each package manager's commands: to install, and to test. This blocks."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from blitzd.fs.paths import small_text
from blitzd.worktrees.dependencies.installed import installed_in
from blitzd.worktrees.dependencies.projects import Ecosystem, Project, read_json, read_toml, table

_REQUIREMENTS = re.compile(r"((dev|tests?)[_.-])?requirements([_.-](dev|tests?))?\.txt")
_TEST_EXTRAS = ("dev", "test", "tests", "testing")
_NODE_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies", "workspaces")
_PYTEST_SIGNS = ("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "*requirements*.txt", "requirements/*")


@dataclass(frozen=True)
class Install:
    """An install's two commands. Each runs in the project's folder, and leaves its lock file as it is."""

    offline: str
    online: str

    @classmethod
    def of(cls, command: str, offline_flag: str = "--offline") -> "Install":
        return cls(f"{command} {offline_flag}".strip(), command)


def install_command(project: Project, tree: Path, check: str, *, over: str | None) -> Install | None:
    """None if there is nothing to install. `over` names the copied folder to bring up to date, if any."""
    folder = tree / project.folder
    match project.ecosystem:
        case Ecosystem.PYTHON:
            return _python_install(project, folder, check, over)
        case Ecosystem.NODE:
            return _node_install(project, folder, over)
        case Ecosystem.RUST:
            # `cargo fetch` wants the crates of every platform and feature, which no build has downloaded.
            locked = " --locked" if project.lock else ""
            return Install(f"cargo tree --workspace --depth 0 --offline{locked}", f"cargo fetch{locked}")
        case Ecosystem.GO if project.lock:
            return Install("GOPROXY=off go list -deps -test ./... > /dev/null", "go mod download")
        case Ecosystem.HOOKS:
            return Install.of("pre-commit install-hooks", "")
    return None


def requirement_files(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("*.txt") if _REQUIREMENTS.fullmatch(path.name))


def find_test_command(projects: Sequence[Project], tree: Path, directory: Path = Path()) -> str | None:
    """The test command, run at the repository's top, for the projects at `directory` or the main ones."""
    commands = [(p, command) for p in projects if (command := _test_command(p, tree))]
    around = [(p, command) for p, command in commands if directory.is_relative_to(p.folder)]
    deepest = max((len(p.folder.parts) for p, _ in around), default=0)
    chosen = [(p, command) for p, command in around if len(p.folder.parts) == deepest]
    chosen = chosen or [(p, command) for p, command in commands if not p.is_auxiliary]
    if not chosen:
        has_target = re.search(r"^test\s*:(?!=)", small_text(tree / "Makefile"), re.MULTILINE)
        return (
            "make test" if has_target else _test_command(Project(Ecosystem.PYTHON, "pip", Path(), None), tree)
        )
    lines = [in_folder(p.folder, command) for p, command in chosen]
    return " && ".join(f"({line})" if len(lines) > 1 and line.startswith("cd ") else line for line in lines)


def in_folder(folder: Path, command: str) -> str:
    name = f"./{folder}" if str(folder).startswith("-") else str(folder)
    return f"cd {shlex.quote(name)} && {command}" if folder.parts else command


def _node_install(project: Project, folder: Path, over: str | None) -> Install | None:
    manifest = read_json(folder / "package.json")
    if not (project.members and project.lock) and not any(map(manifest.get, _NODE_DEPENDENCIES)):
        return None
    match project.manager:
        case "pnpm":
            # With no terminal, pnpm would otherwise refuse to replace a folder that it takes for stale.
            how = "--frozen-lockfile" if project.lock else "--no-lockfile"
            return Install.of(f"CI=true pnpm install {how}")
        case "bun":
            return Install.of(f"bun install {'--frozen-lockfile' if project.lock else '--no-save'}", "")
        case "yarn" if (folder / ".yarnrc.yml").exists() or "__metadata:" in small_text(folder / "yarn.lock"):
            command = "yarn install --immutable" if project.lock else "yarn install"
            return Install(f"YARN_ENABLE_NETWORK=0 {command}", command)
        case "yarn":
            return Install.of(f"yarn install {'--frozen-lockfile' if project.lock else '--no-lockfile'}")
    # `npm ci` would throw the copy away, and the cache may lack packages that the copy holds.
    return Install.of("npm ci" if project.lock and not over else "npm install --no-save")


def _python_install(project: Project, folder: Path, check: str, over: str | None) -> Install | None:
    pyproject = read_toml(folder / "pyproject.toml")
    if project.manager == "uv" or (project.manager == "pip" and pyproject and "uv run" in check):
        options = ["--frozen" if project.lock else "", "--inexact" if over else ""]
        options.append("--all-packages" if table(pyproject, "tool", "uv", "workspace") else "")
        return Install.of(" ".join(["uv sync", *filter(None, options)]))
    if project.manager == "poetry":
        return Install.of("POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction", "")
    named = re.search(r"(?<![\w.-])(\.?v?env)/bin/", check)
    wanted = [word for name in requirement_files(folder) for word in ("-r", name)]
    declared = table(pyproject, "project").get("dependencies")
    # Whether the user's own Python will do can be told without building the project.
    needs = wanted or ([str(each) for each in declared] if isinstance(declared, list) else [])
    is_package = table(pyproject, "project") or (folder / "setup.py").exists()
    if is_package and not over and (named or (declared and not wanted)):
        extras = [
            name for name in _TEST_EXTRAS if name in table(pyproject, "project", "optional-dependencies")
        ]
        wanted = [*wanted, "-e", f".[{','.join(extras)}]" if extras else "."]
    return (
        _pip_install(shlex.join(wanted), shlex.join(needs), over, named[1] if named else None)
        if wanted
        else None
    )


def _pip_install(wanted: str, needs: str, over: str | None, named: str | None) -> Install:
    venv = shlex.quote(over or named or ".venv")
    pip = f"{venv}/bin/python -m pip install {wanted}"
    if over:
        # A virtualenv that uv made has no pip.
        uv = f"uv pip install --python {venv} {wanted}"
        line = f"if [ -e {venv}/bin/pip ]; then {pip}; else {uv}; fi"
        return Install(f"export PIP_NO_INDEX=1; {line}", line)
    line = f"python3 -m venv {venv} && {pip} || {{ rm -rf {venv}; exit 1; }}"
    # Conda's or the system's Python may already have every requirement.
    has_all = "" if named else f"python3 -m pip install -q --dry-run {needs} 2> /dev/null && exit; "
    return Install(f"export PIP_NO_INDEX=1 PIP_BREAK_SYSTEM_PACKAGES=1; {has_all}{line}", line)


def _test_command(project: Project, tree: Path) -> str | None:
    folder = tree / project.folder
    match project.ecosystem:
        case Ecosystem.PYTHON:
            return _python_tests(project, tree)
        case Ecosystem.NODE:
            return _node_tests(project, tree)
        case Ecosystem.RUST:
            return (
                "cargo test --workspace" if "workspace" in read_toml(folder / "Cargo.toml") else "cargo test"
            )
        case Ecosystem.GO:
            return "go test ./..."
    return None


def _node_tests(project: Project, tree: Path) -> str | None:
    def has_script(folder: Path) -> bool:
        script = table(read_json(tree / folder / "package.json"), "scripts").get("test")
        return isinstance(script, str) and "no test specified" not in script

    if has_script(project.folder):
        return "bun run test" if project.manager == "bun" else f"{project.manager} test"
    if project.manager == "bun":
        return "bun test"
    in_workspaces = {"npm": "npm test --workspaces --if-present", "pnpm": "pnpm -r test"}
    return in_workspaces.get(project.manager) if any(map(has_script, project.members)) else None


def _python_tests(project: Project, tree: Path) -> str | None:
    folder = tree / project.folder
    own = [each.name.name for each in installed_in(tree, project) if each.name.parent == project.folder]
    python = f"{shlex.quote(own[0])}/bin/python" if own else "python3"
    python = f"{project.manager} run python" if project.manager in ("uv", "poetry") else python
    is_configured = any(any(folder.glob(name)) for name in ("pytest.ini", "conftest.py", "tests/conftest.py"))
    is_installed = any((folder / name / "bin/pytest").exists() for name in own)
    texts = (small_text(path) for pattern in _PYTEST_SIGNS for path in folder.glob(pattern))
    if is_configured or is_installed or any("pytest" in text for text in texts):
        return f"{python} -m pytest -q".replace("run python -m pytest", "run pytest")
    if (folder / "manage.py").exists():
        return f"{python} manage.py test"
    if any(folder.glob("test*.py")) or (
        any(folder.glob("*/__init__.py")) and any(folder.glob("test*/__init__.py"))
    ):
        return f"{python} -m unittest"
    tests = next((name for name in ("tests", "test") if any(folder.glob(f"{name}/test*.py"))), None)
    return f"{python} -m unittest discover -s {tests}" if tests else None
