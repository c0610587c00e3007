"""A session's sandbox: launching one command in it, and tidying up after that."""

import asyncio
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from blitz.words import Access
from blitzd.fs.paths import inside, inside_any, kind, may_exist, real, real_paths
from blitzd.process.command import Process
from blitzd.sandbox import notes
from blitzd.sandbox.backend import Backend
from blitzd.sandbox.bubblewrap import Bubblewrap, can_trap
from blitzd.sandbox.caches import (
    CacheGuard,
    package_caches,
    package_folders,
    pre_commit_database,
    seed_pre_commit,
)
from blitzd.sandbox.git import GitGuard, SwitchGuard, SwitchRequest, in_work_tree
from blitzd.sandbox.policy import (
    Layout,
    OfflineNetwork,
    SandboxJob,
    SandboxPolicy,
    lay_out,
    settings_with_logins,
)
from blitzd.sandbox.proxy import HostListProxy, PortForwarder, no_proxy_names
from blitzd.sandbox.standby import Standbys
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


class SandboxSession:
    """A session's temp folder, offline network and standbys, each made on first need."""

    def __init__(self, temp: Path) -> None:
        self.temp = temp
        self.proxy = HostListProxy()
        self.observer: WriteObserver | None = None
        """Told of each change that a command is about to make, where the system can trap that."""
        self.users_commits: set[str] = set()
        """Tips of history that the user made or fetched. See `SwitchGuard`."""
        self.standbys = Standbys()
        self._forwarders: list[PortForwarder] = []
        self._offline: OfflineNetwork | None = None
        self._ports: Sequence[int] = ()
        self._backend: Backend | None = None
        self._lock = asyncio.Lock()

    async def offline(self, backend: Backend, ports: Sequence[int] = ()) -> OfflineNetwork:
        """The session's offline network. It is replaced if `ports` differs from the last call's."""
        async with self._lock:
            if tuple(ports) != self._ports:
                await self._close()
            if self._offline is None:
                self._offline, self._ports = await backend.go_offline(ports), tuple(ports)
                self._backend = backend
                await self.proxy.serve(self._offline.listener)
                for listener in self._offline.forwarded:
                    self._forwarders.append(PortForwarder(listener.getsockname()[1]))
                    await self._forwarders[-1].serve(listener)
            return self._offline

    @property
    def has_own_network(self) -> bool:
        return bool(self._offline and self._offline.namespaces)

    async def new_socket(self, family: int) -> socket.socket:
        """A socket in the session's own network. Raises OSError, also if it has none."""
        async with self._lock:
            if not (self._offline and isinstance(self._backend, Bubblewrap)):
                raise ConnectionRefusedError
            return await self._backend.socket_in(self._offline, family)

    async def close(self) -> None:
        """Close all but the temp folder. The next command makes a new network."""
        async with self._lock:
            await self._close()

    async def _close(self) -> None:
        await self.standbys.close()
        if self._offline:
            for server in (self.proxy, *self._forwarders):
                await server.close()
            self._offline.close()
            self._offline, self._forwarders = None, []


@dataclass(frozen=True)
class Sandbox:
    backend: Backend
    policy: SandboxPolicy
    session: SandboxSession

    def online(self, access: Access) -> bool:
        """Whether a command inside has the host's network."""
        return self.policy.network == "on" or (self.policy.network == "ask" and access is Access.NETWORK)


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
        switching: SwitchRequest | None = None,
        line: str | None = None,
    ) -> None:
        """`agents_repository`: the command runs in a worktree that has a git repository of its own.

        `line`: what `argv` gives to bash, if the command may use a standby.
        """
        self._line = line
        self._agents_repository = agents_repository
        self._switching = switching
        self._switch: SwitchGuard | None = None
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
        self._private = sandbox.policy.private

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
        job, started = SandboxJob(self._argv, env, layout, offline, self._keep, self._traps), None
        if isinstance(backend, Bubblewrap) and self._line is not None and not self._keep:
            standbys = sandbox_session.standbys
            started = await standbys.run(backend, job, self._line, mark, read_only=self._read_only)
        return started or await backend.start(job, output, mark)

    async def finish(self, status: int | None) -> int | None:
        if self._git_guard:
            await asyncio.to_thread(self._tidy, self._git_guard)
        return status and self._sandbox.backend.exit_code(status)

    def explain(self, output: str, *, failed: bool) -> list[str]:
        policy, proxy = replace(self._sandbox.policy, private=self._private), self._sandbox.session.proxy
        refused = proxy.last_refused if proxy.refusals > self._earlier_refusals else ""
        about_files = failed or refused or notes.shows_blocked_write(output)
        # A pipe can hide an install's failure. A read-only command that succeeded only printed such text.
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
        """The frozen paths, less those that git may rewrite while this command switches branches."""
        frozen, workspace = [*policy.frozen, *git.frozen], policy.workspace
        if (
            self._read_only
            or not (guarded := in_work_tree([*frozen, *policy.hidden], workspace))
            or not git.writable
        ):
            return frozen
        session, hidden = self._sandbox.session, in_work_tree(policy.hidden, workspace)
        self._switch = SwitchGuard(
            workspace, guarded, self._env, session.users_commits, real(session.temp) / "put-back"
        )
        thaw = [path for path in in_work_tree(frozen, workspace) if not inside_any(path, hidden)]
        thawed = self._switch.begin(thaw, self._switching, agents_repository=self._agents_repository)
        return [path for path in frozen if path not in thawed]

    def _prepare(self) -> tuple[Layout, dict[str, str]]:
        policy, temp = self._sandbox.policy, self._sandbox.session.temp
        # Raises for a missing workspace, with the same error as outside the sandbox.
        policy.workspace.stat()
        temp.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An earlier command may have changed the folder's mode.
        temp.chmod(0o700)
        seen_as = self._sandbox.backend.temp_inside(temp)
        home = Path(self._env.get("HOME") or Path.home())
        git = GitGuard(policy.workspace, home, self._env)
        if not self._read_only:
            git.guard(agents_repository=self._agents_repository)
            self._git_guard = git
        policy = replace(policy, hidden=[*policy.hidden, *settings_with_logins(home)])
        if self._sandbox.backend.guards_only_existing_paths:
            # Most of the usual credential paths don't exist, and each would be looked up three times.
            policy = replace(policy, hidden=list(filter(may_exist, policy.hidden)))
        closed = real_paths([*policy.hidden, *policy.frozen])
        caches, variables = package_caches(
            policy.workspace, home, self._env, seen_as / ".caches", lambda path: not inside_any(path, closed)
        )
        opened = real_paths([policy.workspace, *policy.writable])
        self._caches = [
            str(each) for each in package_folders(caches, variables) if not inside_any(each, opened)
        ]
        self._private = policy.private.as_of_now(home, self._env)
        policy = replace(
            policy,
            writable=[*policy.writable, *git.writable, *caches],
            frozen=self._still_frozen(policy, git),
            private=self._private,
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
    """Drops the caller's proxy, which is out of reach and would swallow requests to the session's servers."""
    kept = {name: value for name, value in env.items() if name.lower() not in _PROXY_VARIABLES}
    if not hosts:
        # `uv run` would ask the index about what is in its cache, and fail.
        return kept | {"UV_OFFLINE": "1"}
    address = f"http://127.0.0.1:{offline.listener.getsockname()[1]}"
    ours = {"http_proxy": address, "https_proxy": address, "no_proxy": ",".join(no_proxy_names(hosts))}
    return kept | ours | {name.upper(): value for name, value in ours.items()} | {"NODE_USE_ENV_PROXY": "1"}
