"""A user with real package managers, whose only registry is the test's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.conftest import fresh, home_name, model, sandboxed  # noqa: F401
from tests.ecosystems.projects import PROJECTS
from tests.ecosystems.registry import NODE_MODULES, Registry

TOOLS = Path(sys.prefix, "tools/bin")
"""Where `.ci/run` installs them."""

_FROM_NPM = {
    "yarn": ("yarn", "yarn/bin/yarn.js"),
    "yarn berry": ("yarn", "yarn-berry/bin/yarn.js"),
    "pnpm latest": ("pnpm", ".bin/pnpm"),
}


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path.resolve() / "my shop"
    subprocess.run(["git", "init", "-q", folder], check=True, env={"PATH": os.environ["PATH"]})
    return folder


@pytest.fixture
def registry():
    with Registry() as server:
        yield server
        server.shutdown()


class User:
    def __init__(self, blitz, registry):
        self.blitz, self.registry = blitz, registry
        url, self.home = registry.url, blitz.installation.user_home
        blitz.env |= {
            "PATH": f"{self.home}/bin:{TOOLS}:{os.environ['PATH']}",
            "UV_DEFAULT_INDEX": f"{url}/python",
            "UV_PYTHON_DOWNLOADS": "never",
            "PIP_INDEX_URL": f"{url}/python",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_RETRIES": "0",
            "GOPROXY": f"{url}/go",
            "GOSUMDB": "off",
            "GOFLAGS": "-modcacherw",
            "GOTOOLCHAIN": "local",
            "CGO_ENABLED": "0",
            "CARGO_NET_RETRY": "0",
        }
        settings = {
            ".npmrc": f"registry={url}/npm/\naudit=false\nfund=false\nupdate-notifier=false\n"
            "fetch-retries=0\n",
            ".yarnrc": f'registry "{url}/npm/"\ndisable-self-update-check true\n',
            ".yarnrc.yml": f'npmRegistryServer: "{url}/npm"\n',
            ".cargo/config.toml": f'[source.crates-io]\nreplace-with = "test"\n[source.test]\n'
            f'registry = "sparse+{url}/cargo/"\n',
        }
        for name, text in settings.items():
            (self.home / name).parent.mkdir(exist_ok=True)
            (self.home / name).write_text(text)

    def sh(self, command, folder=None):
        """In their own terminal."""
        options = {"cwd": folder or self.blitz.workspace, "env": self.blitz.env, "text": True}
        ran = subprocess.run(
            ["bash", "-ec", command], **options, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        assert ran.returncode == 0, ran.stdout
        return ran.stdout.strip()

    def work_on(self, name):
        """Write the project, install it, and commit."""
        if name in _FROM_NPM:
            (self.home / "bin").mkdir()
            (self.home / "bin" / _FROM_NPM[name][0]).symlink_to(NODE_MODULES / _FROM_NPM[name][1])
        if name == "yarn":
            # For root, its cache is outside the home.
            self.blitz.env["YARN_CACHE_FOLDER"] = f"{self.home}/.cache/yarn"
        project = PROJECTS[name]
        for path, text in project.files.items():
            self.blitz.write(path, text.replace("{registry}", self.registry.url))
        self.sh(project.install)
        self.sh("echo venv/ >> .git/info/exclude")
        self.blitz.commit_all()
        self.registry.requests.clear()
        return project

    async def hand_off(self, prompt, *flags):
        started = await self.blitz.cli("--bg", "--worktree", *flags, prompt)
        assert started.code == 0, started.err
        return started.out.strip()

    async def done(self, run):
        """Fails at once if it asks for anything."""
        ended = await self.blitz._until(run, lambda now: now.open_requests or now.HasField("ended_at"))
        assert ended.state == "done", (await self.blitz.cli("logs", "-v", run)).out
        return ended

    async def merge(self, run):
        merged = await self.blitz.cli("worktrees", "merge", run)
        assert merged.code == 0, merged.err


@pytest.fixture
def user(fresh, registry, sandboxed, lack):  # noqa: F811
    if not (TOOLS.exists() and (NODE_MODULES / "husky-9").exists()):
        lack("the package managers are not installed: see .ci/run")
    return User(fresh, registry)
