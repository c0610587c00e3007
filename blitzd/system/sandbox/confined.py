"""Launching one command in the sandbox, and tidying up after it."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from blitz.words import Access
from blitzd.system.command import Process
from blitzd.system.paths import inside, inside_any, kind, may_exist, real, real_paths
from blitzd.system.sandbox import notes
from blitzd.system.sandbox.bubblewrap import can_trap
from blitzd.system.sandbox.cache_guard import CacheGuard
from blitzd.system.sandbox.caches import (
    holding_packages,
    package_caches,
    pre_commit_database,
    seed_pre_commit,
)
from blitzd.system.sandbox.git import GitGuard
from blitzd.system.sandbox.hosts import own_names
from blitzd.system.sandbox.job import Job, OfflineNetwork
from blitzd.system.sandbox.layout import Layout, lay_out
from blitzd.system.sandbox.sandbox import Sandbox
from blitzd.system.sandbox.switching import Switch, Switching, in_work_tree
from blitzd.system.sandbox.traps import Traps
from blitzd.system.sandbox.walls import Walls

_MAX_SWITCH_NOTES = 5
_PROXY_VARIABLES = (
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "npm_config_proxy",
    "npm_config_https_proxy",
)


class Confined:
    """A `Launch` inside the sandbox."""

    def __init__(
        self,
        sandbox: Sandbox,
        argv: Sequence[str],
        env: Mapping[str, str],
        access: Access,
        *,
        read_only: bool,
        keep: Sequence[int] = (),
        agents_repository: bool = False,
        switching: Switching | None = None,
    ) -> None:
        """`agents_repository`: in a worktree's own."""
        self._agents_repository = agents_repository
        self._switching = switching
        self._switch: Switch | None = None
        self._traps: Traps | None = None
        self._caches: list[str] = []
        self.own_processes = sandbox.backend.own_processes
        self._sandbox = sandbox
        self._argv = argv
        self._env = env
        self._keep = keep
        self._online = sandbox.online(access)
        self._read_only = read_only
        self._earlier_refusals = sandbox.session.proxy.refusals
        self._git_guard: GitGuard | None = None

    async def start(self, output: int, mark: str) -> Process:
        backend, sandbox_session = self._sandbox.backend, self._sandbox.session
        network = self._sandbox.walls.network
        layout, env = await asyncio.to_thread(self._prepare)
        sandbox_session.proxy.hosts = () if isinstance(network, str) else network
        offline = None if self._online else await sandbox_session.offline(backend, self._sandbox.walls.ports)
        if offline:
            env = _offline_environment(env, offline, sandbox_session.proxy.hosts)
        if (sandbox_session.observer or self._caches) and not self._read_only and await can_trap(backend):
            self._traps = Traps(CacheGuard(self._caches, sandbox_session.observer))
        return await backend.start(
            Job(self._argv, env, layout, offline, self._keep, self._traps), output, mark
        )

    async def finish(self, status: int | None) -> int | None:
        if self._git_guard:
            await asyncio.to_thread(self._tidy, self._git_guard)
        return status and self._sandbox.backend.exit_code(status)

    def explain(self, output: str, *, failed: bool) -> list[str]:
        walls, proxy = self._sandbox.walls, self._sandbox.session.proxy
        refused = proxy.last_refused if proxy.refusals > self._earlier_refusals else ""
        about_files = failed or refused or notes.is_unmistakable(output)
        # A pipe hides an install's failure, but a command that only reads has merely shown such words.
        about_network = not self._online and (failed or refused or not self._read_only)
        found = [
            notes.about_files(output, walls, read_only=self._read_only) if about_files else None,
            notes.about_network(output, walls, refused) if about_network else None,
        ]
        if self._switch and self._switch.notes:
            found[:1] = self._switch.notes[:_MAX_SWITCH_NOTES]
        found += self._traps.refusals[:1] if self._traps else []
        return [f"[Sandbox: {note}]" for note in found if note]

    def _tidy(self, git: GitGuard) -> None:
        git.tidy()
        if self._switch:
            self._switch.end(has_fetched=self._online)

    def _still_frozen(self, walls: Walls, git: GitGuard) -> list[Path]:
        """All that is frozen, less what git may switch in this command."""
        frozen, workspace = [*walls.frozen, *git.frozen], walls.workspace
        if (
            self._read_only
            or not (guarded := in_work_tree([*frozen, *walls.hidden], workspace))
            or not git.writable
        ):
            return frozen
        session, hidden = self._sandbox.session, in_work_tree(walls.hidden, workspace)
        self._switch = Switch(
            workspace, guarded, self._env, session.users_commits, real(session.temp) / "put-back"
        )
        thaw = [path for path in in_work_tree(frozen, workspace) if not inside_any(path, hidden)]
        thawed = self._switch.begin(thaw, self._switching, is_agents=self._agents_repository)
        return [path for path in frozen if path not in thawed]

    def _prepare(self) -> tuple[Layout, dict[str, str]]:
        walls, temp = self._sandbox.walls, self._sandbox.session.temp
        # A workspace that is gone is reported as it would be outside.
        walls.workspace.stat()
        temp.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A command may have locked the next one out.
        temp.chmod(0o700)
        seen_as = self._sandbox.backend.temp_inside(temp)
        home = Path(self._env.get("HOME") or Path.home())
        git = GitGuard(walls.workspace, home, self._env)
        if not self._read_only:
            git.guard(agents_own=self._agents_repository)
            self._git_guard = git
        if self._sandbox.backend.walls_only_what_exists:
            # Most of the usual places for credentials are not there, and each would be looked at thrice.
            walls = replace(walls, hidden=list(filter(may_exist, walls.hidden)))
        closed = real_paths([*walls.hidden, *walls.frozen])
        caches, variables = package_caches(
            walls.workspace, home, self._env, seen_as / ".caches", lambda path: not inside_any(path, closed)
        )
        opened = real_paths([walls.workspace, *walls.writable])
        self._caches = [
            str(each) for each in holding_packages(caches, variables) if not inside_any(each, opened)
        ]
        walls = replace(
            walls, writable=[*walls.writable, *git.writable, *caches], frozen=self._still_frozen(walls, git)
        )
        variables |= {name: str(seen_as) for name in ("TMPDIR", *({"TMP", "TEMP"} & self._env.keys()))}
        if self._read_only:
            # Git LFS stores a copy of each changed file that it is shown, even for `git status`.
            variables |= _git_setting(self._env, "lfs.storage", f"{seen_as}/.lfs")
        if not inside(pre_commit_database(self._env), walls.workspace):
            variables["PRE_COMMIT_HOME"] = str(seen_as / ".caches/pre-commit")
            if not self._read_only and kind(walls.workspace / ".pre-commit-config.yaml"):
                seed_pre_commit(self._env, real(temp) / ".caches/pre-commit")
        if os.geteuid() == 0:
            # As root, tar would fail in giving files to their recorded owners.
            variables["TAR_OPTIONS"] = f"--no-same-owner {self._env.get('TAR_OPTIONS', '')}".rstrip()
        return lay_out(walls, temp, read_only=self._read_only), {**self._env, **variables}


def _git_setting(env: Mapping[str, str], key: str, value: str) -> dict[str, str]:
    """The variables that add one setting to those that `env` gives git."""
    count = env.get("GIT_CONFIG_COUNT", "")
    n = int(count) if count.isdecimal() else 0
    return {"GIT_CONFIG_COUNT": str(n + 1), f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}


def _offline_environment(
    env: Mapping[str, str], offline: OfflineNetwork, hosts: Sequence[str]
) -> dict[str, str]:
    """The caller's proxy is out of reach, and would take requests to the session's own servers with it."""
    kept = {name: value for name, value in env.items() if name.lower() not in _PROXY_VARIABLES}
    if not hosts:
        # `uv run` would ask the index about what is in its cache, and fail.
        return kept | {"UV_OFFLINE": "1"}
    address = f"http://127.0.0.1:{offline.listener.getsockname()[1]}"
    ours = {"http_proxy": address, "https_proxy": address, "no_proxy": ",".join(own_names(hosts))}
    return kept | ours | {name.upper(): value for name, value in ours.items()} | {"NODE_USE_ENV_PROXY": "1"}
