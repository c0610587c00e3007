"""The sandbox on macOS."""

import asyncio
import hashlib
import os
import socket
from asyncio.subprocess import Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from blitzd.fs.paths import inside_any, real
from blitzd.process.command import spawn
from blitzd.sandbox.policy import Layout, OfflineNetwork, PathAccess, SandboxJob, by_depth, movable_parents

# _CS_DARWIN_USER_TEMP_DIR and _CS_DARWIN_USER_CACHE_DIR, for which Python has no names.
_CONFSTR_NAMES = (65537, 65538)
_PREFIX = "blitz-session-"

# Another process's arguments and environment are open to whoever may read either the sysctl kern.procargs2 or
# that process's info, and `deny default` doesn't cover the second. Bash 3.2 puts here-documents in /var/tmp,
# once it has seen that it may write there.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal (target same-sandbox))
(deny process-info*)
(allow process-info* (target self))
(allow process-info* (target same-sandbox))
(allow file-read* user-preference-read ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (literal "/dev/dtracehelper")
  (subpath "/dev/fd"))
(allow file-write-data file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-write-data (literal "/private/var/tmp"))
(allow file-write* (regex #"^/private/var/tmp/sh-thd[-.][0-9A-Za-z]+$"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.logd")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.FSEvents")
  (global-name "com.apple.PowerManagement.control"))
(allow system-socket (socket-domain AF_UNIX))"""
_SYSCTL_PREFIXES = """
    hw. machdep. vm. sysctl. user. net.routetable kern.ipc. kern.sysv. kern.os kern.max
    kern.proc.pid. kern.proc.pgrp.
"""
_SYSCTL_NAMES = """
    kern.argmax kern.bootargs kern.boottime kern.clockrate kern.hostname kern.hv_vmm_present kern.ngroups
    kern.secure_kernel kern.tcsm_available kern.tcsm_enable kern.usrstack64 kern.version kern.willshutdown
    security.mac.lockdown_mode_state
"""
_SYSCTLS = "\n".join(
    [
        *(f'(allow sysctl-read (sysctl-name-prefix "{prefix}"))' for prefix in _SYSCTL_PREFIXES.split()),
        *(f'(allow sysctl-read (sysctl-name "{name}"))' for name in _SYSCTL_NAMES.split()),
        # Java asks about the CPU with the first, in a call that counts as a write. V8 sets the second.
        '(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))',
    ]
)
# The system's verifier fetches what a certificate points to, so a command with no network is kept from it.
_TLS = """\
(allow mach-lookup
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.trustd")
  (global-name "com.apple.trustd.agent")
  (global-name "com.apple.ocspd"))"""
_OFFLINE = """\
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_ONLINE = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*"))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow mach-lookup
  (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
_RULES = {
    PathAccess.WRITE: "(allow file-read* file-write* (subpath {0}))",
    PathAccess.READ: "(allow file-read* (subpath {0}))\n(deny file-write* (subpath {0}))",
    PathAccess.NONE: "(deny file-read* file-write* (subpath {0}))",
}
_SOCKETS = """\
({1} network-bind network-inbound (local unix-socket (subpath {0})))
({1} network-outbound (remote unix-socket (subpath {0})))"""


def user_folders() -> list[Path]:
    folders = []
    for name in _CONFSTR_NAMES:
        with suppress(OSError, ValueError):
            if folder := os.confstr(name):
                folders.append(Path(folder))
    return folders


def redirect(folders: Sequence[Path], temp: Path) -> dict[str, str]:
    """Link a name in each of `folders` to `temp`, and return the variables that send programs there.

    `mktemp`, Java, Swift and clang ignore $TMPDIR and use macOS's per-user temp and cache folders. If those
    were writable, a command could delete what every other program keeps there.
    """
    name = _PREFIX + hashlib.sha256(bytes(temp)).hexdigest()[:12]
    for folder in folders:
        with suppress(OSError):
            (folder / name).symlink_to(temp)
            # Only a session's first command gets this far.
            for link in folder.glob(f"{_PREFIX}*"):
                if not link.exists():
                    link.unlink()
    # The system adds the suffix to both folders. zsh puts here-documents at the prefix.
    return {"DIRHELPER_USER_DIR_SUFFIX": name, "TMPPREFIX": str(temp / "zsh")}


@dataclass(frozen=True)
class Seatbelt:
    name: ClassVar[str] = "Seatbelt"
    own_processes: ClassVar[int] = 0
    guards_only_existing_paths: ClassVar[bool] = False

    def temp_inside(self, temp: Path) -> Path:
        return real(temp)

    def exit_code(self, status: int) -> int:
        return status

    async def go_offline(self, ports: Sequence[int] = ()) -> OfflineNetwork:
        """The loopback is the machine's own, so no port needs forwarding."""
        return OfflineNetwork(socket.create_server(("127.0.0.1", 0)), {})

    async def start(self, job: SandboxJob, output: int, mark: str) -> Process:
        online = job.offline is None
        # An offline command has a proxy only if it may reach some hosts.
        text, parameters = profile(job.layout, online=online, proxied="https_proxy" in job.env)
        redirected = await asyncio.to_thread(lambda: redirect(user_folders(), job.layout.temp))
        env = {**job.env, **redirected, **({} if online else java_on_loopback(job.env)), mark: "1"}
        definitions = [f"-D{name}={path}" for name, path in parameters.items()]
        # The system keeps DYLD_* from its own programs, so sandbox-exec may have the command's variables.
        argv = ["/usr/bin/sandbox-exec", "-p", text, *definitions, "--", *job.argv]
        return await spawn(argv, job.layout.workspace, env, output, output, job.keep)


def java_on_loopback(env: Mapping[str, str]) -> dict[str, str]:
    """Java reaches 127.0.0.1 as ::ffff:127.0.0.1, which the profile's "localhost" does not match."""
    options = f"-Djava.net.preferIPv4Stack=true {env.get('JAVA_TOOL_OPTIONS', '')}"
    return {"JAVA_TOOL_OPTIONS": options.rstrip()}


def profile(layout: Layout, *, online: bool, proxied: bool = False) -> tuple[str, dict[str, Path]]:
    """The profile's text, where the last matching rule decides, and its parameters, which hold all paths."""
    names: dict[Path, str] = {}

    def parameter(path: Path) -> str:
        return f'(param "{names.setdefault(path, f"P{len(names)}")}")'

    rights = by_depth({**layout.rights, layout.temp: PathAccess.WRITE})
    lines = [_BASE, _SYSCTLS, _ONLINE if online else _OFFLINE, *([_TLS] if online or proxied else [])]
    for path, right in rights.items():
        lines.append(_RULES[right].format(parameter(path)))
        if inside_any(path, [layout.workspace, layout.temp]):
            lines.append(_SOCKETS.format(parameter(path), "allow" if right is PathAccess.WRITE else "deny"))
    opened = [path for path, right in rights.items() if right is not PathAccess.NONE]
    # Resolving a path looks at each folder on the way, hidden or not.
    for parent in dict.fromkeys(parent for path in opened for parent in path.parents):
        lines.append(f"(allow file-read-metadata (literal {parameter(parent)}))")
    # Bundlers and test runners list each folder above the project.
    above = (parent for parent in layout.workspace.parents if inside_any(parent, layout.private))
    for folder in (*above, *layout.listable):
        lines.append(f"(allow file-read-data (literal {parameter(folder)}))")
    roots = [path for path, right in rights.items() if right is PathAccess.WRITE]
    for pinned in (*roots, *movable_parents(rights, rights)):
        lines.append(f"(deny file-write-unlink (literal {parameter(pinned)}))")
    return "\n".join(lines), {name: path for path, name in names.items()}
