"""Telling the model which sandbox restriction a failed command probably hit, and what to do about it."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from blitzd.fs.paths import inside, inside_any, real
from blitzd.sandbox.policy import SandboxPolicy

_HOST = 'run it with access: "host", which a person must approve'
_SEATBELT = "|operation not permitted" if sys.platform == "darwin" else ""
_READ_ONLY = re.compile(rf"read-only file ?system|\bEROFS\b{_SEATBELT}", re.IGNORECASE)
_PINNED = re.compile(r"resource busy|\bEBUSY\b", re.IGNORECASE)
_UNREADABLE = re.compile(
    rf"permission denied|\bEACCES\b|no such file{_SEATBELT}"
    r"|unsupported file type|can only add regular",
    re.IGNORECASE,
)
_UNSTAGEABLE = re.compile("can only add regular files")
_MISSING = re.compile(rf"{_UNREADABLE.pattern}|not exist|not found|can(no|')t (find|open)", re.IGNORECASE)
_PATH = re.compile(r"""[^\s:'"`\u2018\u2019(),]{2,1024}""")
_MAX_PATHS = 200
_GITS = re.compile(
    r"\.git(/\S{0,200}(hooks|config)|config)|\.git['\u2019\"]|could not (write|lock) config file"
)
_SERVICE = re.compile(
    r"connect to the docker (daemon|API)|connect(ing|ion)? to (your authentication )?agent"
    r"|connect to (\w+ scope )?bus"
    r"|no new privileges|sudo: .{0,100}(owned by uid|setuid)|creating new namespace failed|unshare failed"
    r"|(?<![\w.])(/var)?/run/.{1,100}(no such file|connection refused)",
    re.IGNORECASE,
)
_NO_NETWORK = re.compile(
    r"resolve (host|proxy|address)|failure (in name resolution|resolving)|name or service not known"
    r"|network is unreachable|nodename nor servname|failed to lookup address|dns error|UnknownHostException"
    r"|\b(EAI_AGAIN|ENOTFOUND|ENETUNREACH)\b|dial (tcp|udp):? lookup"
    r"|network (connectivity is|was) disabled|all attempts to connect to|FailedToOpenSocket"
    r"|ConnectionRefused downloading|trouble with your network connection|ERR_PNPM_META_FETCH_FAIL",
    re.IGNORECASE,
)


def shows_blocked_write(output: str) -> bool:
    """Whether the output shows a blocked write even though the command, or its pipeline, succeeded."""
    return bool(re.search(r"[:\]] read-only file system", output, re.IGNORECASE))


def about_files(output: str, policy: SandboxPolicy, *, read_only: bool) -> str | None:
    unwritable = _lines(_READ_ONLY, output)
    if unwritable and read_only:
        return "this command passed as one that only reads, so it could write only $TMPDIR."
    stuck = unwritable + _lines(_PINNED, output)
    if _GITS.search(stuck):
        return f"git's hooks and config can't be changed. Use `git -c NAME=VALUE`, or {_HOST}."
    if name := _mentioned(policy.frozen, stuck, policy.workspace):
        return f"commands can't change {name}. Use the file tools, which may ask a person."
    hidden = [path for path in policy.hidden if os.path.lexists(path)]
    if name := _mentioned(
        hidden, _outside_openings(stuck + _lines(_UNREADABLE, output), policy), policy.workspace
    ):
        if _UNSTAGEABLE.search(output):
            return (
                f"{name} is hidden from commands, so git takes it for changed and can't stage it. Leave it "
                f"out, as in `git add -A -- {shlex.quote(f':!{name}')}`, and commit without -a."
            )
        return f"{name} is hidden from commands. Do without it or, if the task needs it, {_HOST}."
    if path := _private_path(_lines(_MISSING, output), policy):
        return (
            f"{path} is among the user's other files, which commands can't read. Do without it or, if the "
            f"task needs it, ask the user to add it to `[sandbox] readable`, or {_HOST}."
        )
    if unwritable:
        return f"only the workspace, $TMPDIR and package caches can be written. Write there, or {_HOST}."
    if _SERVICE.search(output):
        return f"this machine's services, sockets and privileges are out of reach. If it needs them, {_HOST}."
    return None


def about_network(output: str, policy: SandboxPolicy, refused: str) -> str | None:
    """For a command that ran offline. `refused` is a host that the proxy turned away meanwhile."""
    if refused:
        return f"{refused} is not among the hosts of [sandbox] network. Ask the user to add it, or {_HOST}."
    if not _NO_NETWORK.search(output):
        return None
    if policy.network == "ask":
        return 'this command had no network. If it needs one, run it with access: "network".'
    if isinstance(policy.network, str) or not policy.network:
        return f"the user has turned the network off. Do without it, or {_HOST}."
    return f"only {', '.join(policy.network)} can be reached, through $HTTPS_PROXY. For more, {_HOST}."


def _lines(pattern: re.Pattern[str], output: str) -> str:
    return "".join(f"{line}\n" for line in output.splitlines() if pattern.search(line))


def _outside_openings(lines: str, policy: SandboxPolicy) -> str:
    """A file that is missing from a workspace under a hidden folder is simply missing."""
    for path in (policy.workspace, *policy.readable):
        if inside_any(path, policy.hidden):
            lines = lines.replace(f"{path}/", "" if path == policy.workspace else "-/")
    return lines


def _private_path(lines: str, policy: SandboxPolicy) -> Path | None:
    opened = [policy.workspace, *policy.readable, *policy.writable]
    for word in list(dict.fromkeys(_PATH.findall(lines)))[:_MAX_PATHS]:
        named = policy.workspace / word
        # A link in a closed folder may lead to an open file, as a virtualenv's `python` does.
        for path in (real(named), real(named.parent) / named.name):
            if not inside_any(path, opened) and policy.private.hides(path) and os.path.lexists(path):
                return path
    return None


def _mentioned(paths: Iterable[Path], lines: str, workspace: Path) -> str | None:
    for path in paths:
        name = str(path.relative_to(workspace) if inside(path, workspace) else path)
        if re.search(rf"(?<![\w./-])(\./|{re.escape(str(workspace))}/)?{re.escape(name)}(?![\w.-])", lines):
            return name
    return None
