"""A session's sandbox: launching one command in it, and tidying up after that."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from blitz.words import Access
from blitzd.fs.paths import inside, inside_any, kind, may_exist, real, real_paths
from blitzd.process.command import Process
from blitzd.sandbox import notes
from blitzd.sandbox.backend import Backend
from blitzd.sandbox.bubblewrap import can_trap
from blitzd.sandbox.caches import (
    CacheGuard,
    holding_packages,
    package_caches,
    pre_commit_database,
    seed_pre_commit,
)
from blitzd.sandbox.git import GitGuard, Switch, Switching, in_work_tree
from blitzd.sandbox.policy import Job, Layout, OfflineNetwork, SandboxPolicy, lay_out
from blitzd.sandbox.proxy import HostListProxy, PortForwarder, own_names
from blitzd.sandbox.traps import Traps, WriteObserver

_MAX_SWITCH_NOTES = 5
_PROXY_VARIABLES = (
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "npm_config_proxy",
    "npm_config_https_proxy",
)


# JOINED: What a session's commands share.


class SandboxSession:
    """A session's temp folder and its offline network, each made on first need."""

    def __init__(self, temp: Path) -> None:
        self.temp = temp
        self.proxy = HostListProxy()
        self.observer: WriteObserver | None = None
        """It is told of what commands are about to change, where the system can trap that."""
        self.users_commits: set[str] = set()
        """Tips of history that the user made, or fetched. See `Switch`."""
        self._forwarders: list[PortForwarder] = []
        self._offline: OfflineNetwork | None = None
        self._ports: Sequence[int] = ()
        self._turn = asyncio.Lock()

    async def offline(self, backend: Backend, ports: Sequence[int] = ()) -> OfflineNetwork:
        """Other ports than last time take a new network."""
        async with self._turn:
            if tuple(ports) != self._ports:
                await self._close()
            if self._offline is None:
                self._offline, self._ports = await backend.go_offline(ports), tuple(ports)
                await self.proxy.serve(self._offline.listener)
                for listener in self._offline.forwarded:
                    self._forwarders.append(PortForwarder(listener.getsockname()[1]))
                    await self._forwarders[-1].serve(listener)
            return self._offline

    async def close(self) -> None:
        """It can be used again, with a new network. The temp folder stays."""
        async with self._turn:
            await self._close()

    async def _close(self) -> None:
        if self._offline:
            for server in (self.proxy, *self._forwarders):
                await server.close()
            self._offline.close()
            self._offline, self._forwarders = None, []


# JOINED: The sandbox of one run.


@dataclass(frozen=True)
class Sandbox:
    backend: Backend
    policy: SandboxPolicy
    session: SandboxSession

    def online(self, access: Access) -> bool:
        """Whether a command inside has the host's network."""
        return self.policy.network == "on" or (self.policy.network == "ask" and access is Access.NETWORK)


# JOINED: Launching one command in the sandbox, and tidying up after it.


class SandboxedLaunch:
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
        network = self._sandbox.policy.network
        layout, env = await asyncio.to_thread(self._prepare)
        sandbox_session.proxy.hosts = () if isinstance(network, str) else network
        offline = None if self._online else await sandbox_session.offline(backend, self._sandbox.policy.ports)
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
        policy, proxy = self._sandbox.policy, self._sandbox.session.proxy
        refused = proxy.last_refused if proxy.refusals > self._earlier_refusals else ""
        about_files = failed or refused or notes.is_unmistakable(output)
        # A pipe hides an install's failure, but a command that only reads has merely shown such words.
        about_network = not self._online and (failed or refused or not self._read_only)
        found = [
            notes.about_files(output, policy, read_only=self._read_only) if about_files else None,
            notes.about_network(output, policy, refused) if about_network else None,
        ]
        if self._switch and self._switch.notes:
            found[:1] = self._switch.notes[:_MAX_SWITCH_NOTES]
        found += self._traps.refusals[:1] if self._traps else []
        return [f"[Sandbox: {note}]" for note in found if note]

    def _tidy(self, git: GitGuard) -> None:
        git.tidy()
        if self._switch:
            self._switch.end(has_fetched=self._online)

    def _still_frozen(self, policy: SandboxPolicy, git: GitGuard) -> list[Path]:
        """All that is frozen, less what git may switch in this command."""
        frozen, workspace = [*policy.frozen, *git.frozen], policy.workspace
        if (
            self._read_only
            or not (guarded := in_work_tree([*frozen, *policy.hidden], workspace))
            or not git.writable
        ):
            return frozen
        session, hidden = self._sandbox.session, in_work_tree(policy.hidden, workspace)
        self._switch = Switch(
            workspace, guarded, self._env, session.users_commits, real(session.temp) / "put-back"
        )
        thaw = [path for path in in_work_tree(frozen, workspace) if not inside_any(path, hidden)]
        thawed = self._switch.begin(thaw, self._switching, is_agents=self._agents_repository)
        return [path for path in frozen if path not in thawed]

    def _prepare(self) -> tuple[Layout, dict[str, str]]:
        policy, temp = self._sandbox.policy, self._sandbox.session.temp
        # A workspace that is gone is reported as it would be outside.
        policy.workspace.stat()
        temp.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A command may have locked the next one out.
        temp.chmod(0o700)
        seen_as = self._sandbox.backend.temp_inside(temp)
        home = Path(self._env.get("HOME") or Path.home())
        git = GitGuard(policy.workspace, home, self._env)
        if not self._read_only:
            git.guard(agents_own=self._agents_repository)
            self._git_guard = git
        if self._sandbox.backend.walls_only_what_exists:
            # Most of the usual places for credentials are not there, and each would be looked at thrice.
            policy = replace(policy, hidden=list(filter(may_exist, policy.hidden)))
        closed = real_paths([*policy.hidden, *policy.frozen])
        caches, variables = package_caches(
            policy.workspace, home, self._env, seen_as / ".caches", lambda path: not inside_any(path, closed)
        )
        opened = real_paths([policy.workspace, *policy.writable])
        self._caches = [
            str(each) for each in holding_packages(caches, variables) if not inside_any(each, opened)
        ]
        policy = replace(
            policy,
            writable=[*policy.writable, *git.writable, *caches],
            frozen=self._still_frozen(policy, git),
        )
        variables |= {name: str(seen_as) for name in ("TMPDIR", *({"TMP", "TEMP"} & self._env.keys()))}
        if self._read_only:
            # Git LFS stores a copy of each changed file that it is shown, even for `git status`.
            variables |= _git_setting(self._env, "lfs.storage", f"{seen_as}/.lfs")
        if not inside(pre_commit_database(self._env), policy.workspace):
            variables["PRE_COMMIT_HOME"] = str(seen_as / ".caches/pre-commit")
            if not self._read_only and kind(policy.workspace / ".pre-commit-config.yaml"):
                seed_pre_commit(self._env, real(temp) / ".caches/pre-commit")
        if os.geteuid() == 0:
            # As root, tar would fail in giving files to their recorded owners.
            variables["TAR_OPTIONS"] = f"--no-same-owner {self._env.get('TAR_OPTIONS', '')}".rstrip()
        return lay_out(policy, temp, read_only=self._read_only), {**self._env, **variables}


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
