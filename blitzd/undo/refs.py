"""A repository's refs, stash and index: reading them, watching them change, and putting them back."""

import os
import re
import subprocess
import tempfile
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blitzd.fs import paths
from blitzd.fs.git_folders import CONFIG_VARIABLES
from blitzd.fs.paths import find_program
from blitzd.process.tree import marked
from blitzd.undo.archive import FileStates
from blitzd.undo.changes import GitChange, Roles, SnapshotError, joined_by_name
from blitzd.undo.log import UndoLog

STASH = "refs/stash"
INDEX = "index:"
ALL_REFS = "*"
"""In `UndoLog.touched_refs`, stands for a change that may be to any ref."""
TIMEOUT_SECONDS = 60

_MAX_PACK_BYTES = 256 * 2**20
_SHA256 = re.compile(r"[0-9a-f]{64}")
_UNLISTED = " stash\n"
_NO_SCRIPTS = (
    "-c",
    "core.fsmonitor=false",
    "-c",
    f"core.hooksPath={os.devnull}",
    "-c",
    "log.showSignature=false",
)
_OWN_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
_BLITZ = {"GIT_COMMITTER_NAME": "Blitz", "GIT_COMMITTER_EMAIL": "blitz@localhost"}


def git_program(env: Mapping[str, str], root: Path) -> str:
    if program := find_program("git", os.get_exec_path(env), root):
        return program
    raise SnapshotError("git is not installed")


@dataclass(frozen=True)
class Repository:
    """Reads and restores refs and the index with git's plumbing, so no hook or filter runs. Methods block."""

    roles: Roles
    env: Mapping[str, str]

    def refs(self) -> dict[str, str]:
        """Ref -> value, with HEAD and a line for each stash entry. Empty if git can't read the repository."""
        listed = self._output("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
        refs = {
            name: f"ref: {target[0]}" if target else value
            for name, value, *target in map(str.split, listed.splitlines())
        }
        if branch := self._output("symbolic-ref", "-q", "HEAD").strip():
            refs["HEAD"] = f"ref: {branch}"
        elif commit := self._output("rev-parse", "-q", "--verify", "HEAD").strip():
            refs["HEAD"] = commit
        if STASH in refs:
            refs[STASH] = self._output("log", "-g", "--format=%H %gs", STASH, "--") or refs[STASH] + _UNLISTED
        return refs

    def index(self, file: Path | None = None, refs: Mapping[str, str] | None = None) -> dict[str, str]:
        """Each path's entries, as `update-index --index-info` takes them.

        A broken repository can't say which hash it used, so its earlier `refs` tell that.
        """
        entries: dict[str, str] = {}
        file = file or Path(f"{self.roles.own}/index")
        listed = self._output("ls-files", "-z", "--stage", index=file)
        if not listed and file.exists():
            is_sha256 = any(_SHA256.fullmatch(value) for value in (refs or {}).values())
            with tempfile.TemporaryDirectory() as folder:
                empty = Repository(Roles(self.roles.root, Path(folder), Path(folder)), self.env)
                empty._output("init", "--template=", f"--object-format={'sha256' if is_sha256 else 'sha1'}")
                listed = empty._output("ls-files", "-z", "--stage", index=file)
        for entry, _, path in (row.partition("\t") for row in listed.split("\0") if row):
            entries[INDEX + path] = f"{entries.get(INDEX + path, '')}{entry}\n"
        return entries

    def ignored(self, paths: Iterable[str]) -> set[str]:
        # The index, whose size is the repository's, is read only to see if a matching file is tracked.
        return self._check_ignore(self._check_ignore(paths, "--no-index"))

    def _check_ignore(self, paths: Iterable[str], *options: str) -> set[str]:
        asked = os.fsencode("".join(f"./{path}\0" for path in paths))
        output = self._run(["check-ignore", "-z", "--stdin", *options], asked).stdout if asked else b""
        return {path.removeprefix("./") for path in os.fsdecode(output).split("\0")[:-1]}

    def tracks_any_in(self, folder: str) -> bool:
        return bool(self._output("ls-files", "--", f":(literal){folder}"))

    def pack_of_lost(self, changes: Sequence[GitChange], refs: Mapping[str, str]) -> bytes:
        """A pack of the commits that these changes left unreachable, which the next `git gc` may delete."""
        lost = {
            each
            for change in changes
            if not change.name.startswith(INDEX)
            for each in _objects(change.before)
        }
        kept = {each for value in refs.values() for each in _objects(value)}
        revisions = "".join(
            [*(f"{each}\n" for each in lost - kept), *(f"^{each}\n" for each in kept)]
        ).encode()
        if lost <= kept or not self._run(["rev-list", "-1", "--stdin"], revisions).stdout:
            return b""
        pack = self._run(["pack-objects", "--revs", "--stdout", "-q"], revisions)
        return pack.stdout if pack.returncode == 0 and len(pack.stdout) <= _MAX_PACK_BYTES else b""

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self._run(["merge-base", "--is-ancestor", older, newer]).returncode == 0

    def repair(self, packs: Iterable[bytes]) -> None:
        """Make the repository usable by git again, and unpack `packs` into it."""
        own, common = self.roles.own, self.roles.common
        assert own
        assert common
        for name in ("objects", "refs"):
            (common / name).mkdir(parents=True, exist_ok=True)
        is_reftable = (common / "reftable").is_dir()
        if is_reftable and not (common / "reftable/tables.list").exists():
            paths.write(common / "reftable/tables.list", b"")
        if not (own / "HEAD").exists():
            paths.write(
                own / "HEAD", b"ref: refs/heads/.invalid\n" if is_reftable else b"ref: refs/heads/main\n"
            )
        for pack in packs:
            self._run_checked("unpack-objects", "-q", input=pack)

    def put(self, changes: Sequence[GitChange]) -> None:
        """Set each ref or index entry to its `after`. Safe to repeat. Raises SnapshotError."""
        entries = [change for change in changes if change.name.startswith(INDEX)]
        # Deletions first, since `a/b` may be taking the place of `a`.
        for name, _, value in sorted(set(changes).difference(entries), key=lambda change: bool(change.after)):
            if name == STASH:
                self._put_stash(value)
            elif value.startswith("ref: "):
                self._run_checked("symbolic-ref", "-m", "blitz undo", name, value.removeprefix("ref: "))
            elif value:
                self._run_checked("update-ref", "--no-deref", "-m", "blitz undo", name, value)
            elif name != "HEAD":
                self._run_checked("update-ref", "--no-deref", "-d", name)
        if entries:
            width = len(next(each.before or each.after for each in entries).split()[1])
            rows = (
                f"{entry}\t{name.removeprefix(INDEX)}\0"
                for name, _, value in entries
                for entry in (f"0 {'0' * width} 0", *value.splitlines())
            )
            self._run_checked("update-index", "-z", "--index-info", input=os.fsencode("".join(rows)))

    def _put_stash(self, entries: str) -> None:
        self._run_checked("update-ref", "-d", STASH)
        for commit, _, message in (entry.partition(" ") for entry in reversed(entries.splitlines())):
            self._run_checked("update-ref", "--create-reflog", "-m", message or "stash", STASH, commit)

    def _output(self, *args: str, index: Path | None = None) -> str:
        ran = self._run(args, index=index)
        return "" if ran.returncode else os.fsdecode(ran.stdout)

    def _run_checked(self, *args: str, input: bytes = b"") -> None:
        if (ran := self._run(args, input)).returncode:
            raise SnapshotError(f"git said: {' '.join(ran.stderr.decode(errors='replace').split())}")

    def _run(
        self, args: Sequence[str], input: bytes = b"", index: Path | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        roles = self.roles
        env = (
            {name: self.env[name] for name in CONFIG_VARIABLES if name in self.env} | _OWN_VARIABLES | _BLITZ
        )
        env |= {
            "GIT_DIR": str(roles.own),
            "GIT_COMMON_DIR": str(roles.common),
            "GIT_WORK_TREE": str(roles.root),
        }
        env |= {"GIT_INDEX_FILE": str(index)} if index else {}
        argv = [git_program(self.env, roles.root), *_NO_SCRIPTS, *self._hooks_off(args[0]), *args]
        return subprocess.run(
            argv,
            cwd=roles.root,
            env=marked(env, git=True),
            input=input,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )

    def _hooks_off(self, command: str) -> list[str]:
        """Git 2.54 and later also run hooks that are named in the config."""
        if command not in ("update-ref", "symbolic-ref", "update-index"):
            return []
        keys = self._output("config", "--name-only", "--get-regexp", r"^hook\..*\.event$").splitlines()
        return [word for key in keys for word in ("-c", f"{key.removesuffix('.event')}.enabled=false")]


def is_broken(refs: Mapping[str, str]) -> bool:
    """Whether git failed to read some of the refs."""
    return refs.get(STASH, "").endswith(_UNLISTED) or not any(name.startswith("refs/") for name in refs)


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[GitChange]:
    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    return [GitChange(name, before.get(name, ""), after.get(name, "")) for name in names]


def _objects(value: str) -> list[str]:
    return [] if value.startswith("ref: ") else [line.split()[0] for line in value.splitlines()]


@dataclass
class GitWatcher:
    """Tells a command's changes to refs and the index from those that others make meanwhile. Methods block.

    Git holds a lock file while it changes either. Once the lock is gone, the change is whole and is noted.
    """

    log: UndoLog
    states: FileStates
    repository: Repository
    _locks: set[str] = field(default_factory=set)
    _took_no_lock: bool = False
    """A change took no lock, so nothing tells when it is over."""
    _has_paused: bool = False
    """The command has paused since the refs were read, so others may have moved them."""

    def before_ref(self, name: str) -> None:
        inner = self.repository.roles.in_git(name) or ""
        guarded = "reftable/tables.list" if inner.startswith("reftable/") else inner.removeprefix("logs/")
        is_locked = self._note_lock(name.removesuffix(inner) + guarded, is_taking=name.endswith(".lock"))
        self.note_refs(ALL_REFS if inner == "packed-refs" and not is_locked else inner)

    def before_index(self, name: str) -> None:
        self._note_lock(name, is_taking=name.endswith(".lock"))
        self.note_index()

    def read_refs(self) -> None:
        if self.log.refs is None:
            self.log.add("refs", self.repository.refs())
        elif self._has_paused and not self.log.touched_refs and not is_broken(now := self.repository.refs()):
            # Git leaves out a ref whose commit the command has deleted.
            self.log.add("refs", self.log.refs | now)
        self._has_paused = False

    def note_refs(self, inner: str) -> None:
        self.read_refs()
        if inner not in self.log.touched_refs:
            self.log.add("ref", inner)

    def note_index(self) -> None:
        if len(self.log.index) % 2 == 0:
            self._log_index()

    def settle(self) -> bool:
        """Log the changes that git has finished. Returns whether git still holds a lock."""
        if self._took_no_lock or self.log.scan:
            return False
        if any(map(self.states.tree.stat, self._locks)):
            return True
        self._locks.clear()
        self._has_paused = True
        if len(self.log.index) % 2:
            self._log_index()
        if (
            self.log.refs is not None
            and self.log.touched_refs
            and not is_broken(now := self.repository.refs())
        ):
            self.log.add("settled refs", ref_changes(self.log.refs, now, self.log.touched_refs))
        return False

    def _note_lock(self, name: str, *, is_taking: bool) -> bool:
        """Says whether the change is made under the file's lock."""
        self._locks.add(lock := f"{name.removesuffix('.lock')}.lock")
        is_locked = is_taking or self.states.tree.stat(lock) is not None
        self._took_no_lock |= not is_locked
        return is_locked

    def _log_index(self) -> None:
        tree, name = self.states.tree, f"{self.repository.roles.own}/index"
        info = tree.stat(name)
        # Git replaces an index, and never writes one in place.
        kept = info and self.states.archive.keep_file(tree, name, info, link=True, spare=True)
        self.log.add("index", kept[0] if kept else None)


def ref_changes(
    before: Mapping[str, str], now: Mapping[str, str], touched: Container[str]
) -> list[GitChange]:
    """The changes to refs whose files the command touched. Git locks that file even for a packed ref."""

    def files_of(ref: str) -> list[str]:
        return [
            ref,
            f"{ref}.lock",
            ALL_REFS,
            "reftable/tables.list",
            *([f"logs/{STASH}"] if ref == STASH else []),
        ]

    return [each for each in differences(before, now) if any(file in touched for file in files_of(each.name))]


def joined(changes: Iterable[GitChange]) -> list[GitChange]:
    return [change for each in joined_by_name(changes).values() for change in each]
