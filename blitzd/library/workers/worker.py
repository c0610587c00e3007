"""A workspace's worker files, and which of their keys need trust. Call the readers in a thread."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from blitz.errors import NotFoundError
from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1.permission_service_pb2 import Grant
from blitz.words import Mode
from blitzd.core.caller import Caller
from blitzd.fs.files import digest
from blitzd.library.agents.grants import is_scripted
from blitzd.library.discovery import links_to_other_data, markdown_files
from blitzd.library.front_matter import NAME_RULE, UnreadableError, as_name, decode, is_name, read_bytes
from blitzd.library.workers.keys import WorkerKeys, read_worker_keys
from blitzd.settings.layers import load_settings
from blitzd.settings.trust import UNTRUSTED_REASON, TrustFile, grant_of

FOLDER = Path(".agents/workers")
DEFAULT_MODE = Mode.ACCEPT_EDITS


@dataclass(frozen=True)
class WorkerFile:
    name: str
    source: str
    version: str
    """A hash of its text, which is the same however an editor saved that."""
    keys: WorkerKeys
    prompt: str
    warnings: tuple[str, ...] = ()


def worker_name(written: str) -> str:
    """A worker's name, from its file's name or from what a person typed."""
    return sendable(as_name(written.lower().removesuffix(".md")))


def worker_paths(workspace: Path) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = {}
    for path in markdown_files(workspace / FOLDER)[0]:
        if path.stem.lower() != "readme":
            paths.setdefault(worker_name(path.stem), []).append(path)
    return paths


def read_worker(workspace: Path, name: str) -> WorkerFile:
    """Read a worker's file, with no regard to trust. Raises NotFoundError and UnreadableError."""
    if not (paths := worker_paths(workspace).get(name)):
        shown = one_line(name, 70)
        raise NotFoundError(
            f"no worker {shown}. Write {workspace / FOLDER / shown}.md, or see `blitz workers list`."
        )
    return _parse(workspace, name, paths)


def _parse(workspace: Path, name: str, paths: list[Path]) -> WorkerFile:
    path, *twins = paths
    source = sendable(str(path))
    if twins:
        raise UnreadableError(source, None, f"{twins[0]} has the same name. Rename one")
    if not is_name(name):
        raise UnreadableError(source, None, f"{NAME_RULE}. Rename the file")
    if links_to_other_data(path, workspace):
        raise UnreadableError(source, None, "it links to a file outside the project that is not Markdown")
    text = decode(read_bytes(path), source)
    keys, prompt = read_worker_keys(text, source)
    version = digest(unicodedata.normalize("NFC", text.strip()).encode())
    return WorkerFile(name, source, version, keys, prompt)


def as_trusted(worker: WorkerFile, home: Home, caller: Caller) -> WorkerFile:
    """The worker with its untrusted keys reset to their defaults. Raises UsageError for bad settings."""
    withheld = list(dict.fromkeys(each.key for each in _grants_of(worker, home, caller) if not each.trusted))
    if not withheld:
        return worker
    keys = worker.keys.model_copy(update={key: WorkerKeys.model_fields[key].default for key in withheld})
    warning = f"{worker.source}: held back {', '.join(withheld)}, {UNTRUSTED_REASON}"
    return replace(worker, keys=keys, warnings=(warning,))


def worker_grants(home: Home, caller: Caller) -> list[Grant]:
    """The grants that the project's workers need the user to trust."""
    grants: list[Grant] = []
    for name, paths in worker_paths(caller.workspace).items():
        with suppress(UnreadableError):
            grants += _grants_of(_parse(caller.workspace, name, paths), home, caller)
    return grants


def _grants_of(worker: WorkerFile, home: Home, caller: Caller) -> list[Grant]:
    keys, general = worker.keys, load_settings(home, caller.workspace, caller.env).settings.blitz
    usual_mode = general.permission_mode or DEFAULT_MODE
    loosens = {
        "permission_mode": keys.permission_mode and keys.permission_mode.is_looser_than(usual_mode),
        "max_turns": (keys.max_turns or 0) > general.max_turns,
        "timeout": (keys.timeout or 0) > general.background_run_timeout,
        "model": is_scripted(keys.model),
        # The check command runs without passing the gate.
        "check": keys.check,
    }
    asked = [*keys.model_dump(include={key for key, does in loosens.items() if does}).items()]
    asked += [("allow", rule) for rule in keys.allow]
    grants = [grant_of(worker.source, key, value) for key, value in asked]
    for grant in grants:
        grant.unless.extend([*(f"ask {rule}" for rule in keys.ask), *(f"deny {rule}" for rule in keys.deny)])
    TrustFile(home, caller.workspace).mark_trusted(grants)
    return grants
