"""The git directory that a worktree has to itself, so that no git command there can reach the user's refs.

An agent can write all of it, its config and hooks too. So Blitz never runs git in it. It reads and writes
its refs as files, and works on its index through git's record of the worktree in the user's repository.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitzd.core.concurrency import KeyedLocks
from blitzd.fs import paths
from blitzd.fs.paths import kind, small_text
from blitzd.process.git import Git
from blitzd.worktrees import borrowing, commits, folders, hooks
from blitzd.worktrees.borrowing import Mirror, config_text, read_refs

_SEALED = (
    b"# Written by Blitz, for git outside the sandbox. The agent's commands have a config of their own.\n"
)
_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")
# The files in a worktree's record that hold the state of its work. The others describe the record.
_WORK_STATE = re.compile(r"index|sharedindex\..*|[A-Z_]+_(HEAD|MSG|MODE)|BISECT_.*|rebase-.*|sequencer")
_OTHER_HEADS = ("AUTO_MERGE", "CHERRY_PICK_HEAD", "REVERT_HEAD")

_REWOUND = "rewound"
"""A file in the record: a ref, and the commit to put it back at. It outlasts a crash."""

_locks = KeyedLocks()
_rewinding: set[Path] = set()
unsealed_commands: Counter[Path] = Counter()
"""Git directory -> how many running commands use the agent's config there."""


@dataclass(frozen=True)
class AgentRepository:
    repository: Git
    """In the user's checkout."""
    git: Git
    """On the worktree's files and the agent's index, with the user's refs and config, and no scripts."""
    ref: str
    """The worktree's branch. Empty for a scratch checkout."""

    @property
    def folder(self) -> Path:
        return self.git.tree / ".git"

    @property
    def record(self) -> Path:
        """Git's record of the worktree. It is in the user's repository, where commands can't write."""
        return self.git.folder

    @property
    def mirror(self) -> Mirror:
        return Mirror(self.repository, self.folder, self.record / "loan")

    async def create_if_missing(self) -> None:
        """Make the git directory, in place of a linked worktree's `.git` file or of an emptied folder."""
        async with _locks[str(self.folder)]:
            if kind(self.folder) != stat.S_IFDIR or not kind(self.folder / "HEAD"):
                await self._create()
            self._end_rewind()
            if kind(self.folder / "index") != stat.S_IFREG:
                # Git would write to wherever a link leads.
                paths.remove(self.folder / "index")
                await self.git.raw("read-tree", "HEAD")

    async def _create(self) -> None:
        linked = self.repository.at(self.git.tree, self.record)
        draft = folders.git_draft_of(self.git.tree)
        on_branch = await linked.maybe("symbolic-ref", "-q", "HEAD")
        head = f"ref: {on_branch}" if on_branch else await linked.text("rev-parse", "HEAD")
        names = filter(None, (self.ref, *_OTHER_HEADS))
        refs = {name: await linked.maybe("rev-parse", "-q", "--verify", name) for name in names}
        settings = await borrowing.settings_of(linked)
        inside, outside = (
            await hooks.agents_setting(self.repository),
            [("core.hookspath", f"{self.record}/hooks")],
        )
        await hooks.write_for_user(self.repository, self.git.tree, self.ref, self.record / "hooks")
        # The user's signing keys are out of the sandbox's reach. A merge signs the agent's commits.
        agent_settings = [*settings, *inside, ("commit.gpgsign", "false"), ("tag.gpgsign", "false")]
        agent_settings += await commits.missing_identity(linked)

        def write() -> None:
            folders.delete(draft)
            borrowing.create_folders(draft, head, ())
            state = [path for path in self.record.iterdir() if _WORK_STATE.fullmatch(path.name)]
            for path in state:
                (shutil.copytree if kind(path) == stat.S_IFDIR else shutil.copy2)(path, draft / path.name)
            for name, commit in refs.items():
                if commit:
                    paths.write(draft / name, f"{commit}\n".encode())
            for source in (self.git.common / "info/attributes", self.record / "info/sparse-checkout"):
                (draft / "info" / source.name).write_bytes(os.fsencode(small_text(source)))
            paths.write(self.record / "agent-config", config_text(agent_settings))
            paths.write(self.record / "sealed-config", _SEALED + config_text([*settings, *outside]))
            shutil.copyfile(self.record / "sealed-config", draft / "config")

        def swap() -> None:
            paths.remove(self.folder)
            draft.rename(self.folder)
            for path in self.record.iterdir():
                if _WORK_STATE.fullmatch(path.name):
                    paths.remove(path)
            self.exclude([])

        await asyncio.to_thread(write)
        await Mirror(self.repository, draft, self.mirror.ledger).renew(but=self.ref)
        await asyncio.to_thread(swap)
        if self.ref and on_branch != self.ref:
            await linked.raw("symbolic-ref", "HEAD", self.ref)
        await hooks.copy(self.repository, self.git.tree)

    def unseal(self) -> None:
        """Put the agent's own config in place, for a command in the sandbox."""
        paths.write(self.folder / "config", (self.record / "agent-config").read_bytes())

    def seal(self) -> None:
        """Put back a config that runs nothing of the agent's, for the user's own git in this folder."""
        paths.unlock(self.folder)
        if not self.is_sealed:
            with contextlib.suppress(OSError):
                paths.write(self.record / "agent-config", paths.read(self.folder / "config"))
        paths.write(self.folder / "config", (self.record / "sealed-config").read_bytes())
        # A `commondir` file would send git to another folder for its hooks and config.
        paths.remove(self.folder / "commondir")

    @property
    def is_sealed(self) -> bool:
        return os.fsencode(small_text(self.folder / "config")).startswith(_SEALED)

    def exclude(self, patterns: Sequence[str]) -> None:
        """Have git ignore `patterns` in this worktree, for Blitz and for the agent alike."""
        own = self.git.own_excludes
        lines = dict.fromkeys([*small_text(own).splitlines(), *patterns])
        paths.write(own, os.fsencode("".join(f"{line}\n" for line in lines)))
        users = small_text(self.git.common / "info/exclude")
        paths.write(self.folder / "info/exclude", os.fsencode(f"{users}\n{small_text(own)}"))

    def resolve(self, name: str) -> str | None:
        """The object that a full ref name stands for here."""
        rewound, _, tip = small_text(self.record / _REWOUND).partition(" ")
        text = tip if name == rewound else small_text(self.folder / name).strip()
        if text.startswith("ref: refs/") and name == "HEAD":
            return self.resolve(text.removeprefix("ref: "))
        if found := _OBJECT_ID.match(text):
            return found[0]
        return read_refs(self.folder / "packed-refs").get(name) if name.startswith("refs/") else None

    def set_ref(self, name: str, value: str | None) -> None:
        if value:
            paths.write(self.folder / name, f"{value}\n".encode())
        else:
            paths.remove(self.folder / name)

    @contextlib.contextmanager
    def rewound_to(self, commit: str) -> Iterator[None]:
        """Have the agent's git see HEAD at an earlier commit. `resolve` still gives the true tip."""
        name = small_text(self.folder / "HEAD").strip().partition("ref: ")[2] or "HEAD"
        if ".." in name or not (tip := self.resolve(name)) or tip == commit:
            yield
            return
        _rewinding.add(self.folder)
        try:
            paths.write(self.record / _REWOUND, f"{name} {tip}".encode())
            self.set_ref(name, commit)
            yield
        finally:
            _rewinding.remove(self.folder)
            self._end_rewind()

    def _end_rewind(self) -> None:
        name, _, tip = small_text(self.record / _REWOUND).partition(" ")
        if tip and self.folder not in _rewinding:
            self.set_ref(name, tip)
            paths.remove(self.record / _REWOUND)

    def own_refs(self) -> dict[str, str]:
        """The branches and the stash that the agent has made or moved, apart from the worktree's branch."""
        loose = (path.relative_to(self.folder) for path in (self.folder / "refs/heads").rglob("*"))
        names = {
            *map(str, loose),
            *read_refs(self.folder / "packed-refs"),
        } - {self.ref}
        copied = self.mirror.copied_refs()
        found = {name: self.resolve(name) for name in sorted(names) if name.startswith("refs/heads/")}
        stashes = re.findall(r"(?m)^\w+ ([0-9a-f]{40,64}) ", small_text(self.folder / "logs/refs/stash"))
        found |= {f"refs/stash/{number}": commit for number, commit in enumerate(reversed(stashes))}
        return {name: commit for name, commit in found.items() if commit and commit != copied.get(name)}

    async def publish(self) -> None:
        """Move the user's copy of the branch to the agent's HEAD or, if HEAD is elsewhere, to its branch."""
        async with _locks[str(self.folder)]:
            head, branch = self.resolve("HEAD"), self.resolve(self.ref)
            follows = head and (branch in (None, head) or await self.git.is_ancestor(branch or head, head))
            tip = head if follows else branch
            if tip and tip != await self.repository.commit_of(self.ref):
                await self.export(tip)
                await self.repository.raw("update-ref", "--no-deref", self.ref, tip)

    async def advance(self, tip: str) -> None:
        """Put the branch, in both repositories, at a commit that matches the files."""
        async with _locks[str(self.folder)]:
            self.set_ref(self.ref, tip)
            self.set_ref("HEAD", f"ref: {self.ref}")
            await self.repository.raw("update-ref", "--no-deref", self.ref, tip)
            await self.git.raw("read-tree", "--reset", tip)
            self.set_ref("MERGE_HEAD", None)

    async def export(self, *objects: str) -> None:
        """Copy into the user's repository what it lacks of these commits and trees. Git checks each hash."""
        if not any(self.folder.glob("objects/[0-9a-fp]*/*")) and await self._has_commits(objects):
            return
        wanted = "\n".join([*objects, "^HEAD", "^HEAD^{tree}", ""])
        with tempfile.TemporaryDirectory(prefix="blitz-pack-", dir=self.record) as folder:
            name = await self.git.text("pack-objects", "--revs", "-q", f"{folder}/new", input=wanted)
            await self.repository.raw("unpack-objects", "-q", input=Path(folder, f"new-{name}.pack"))
        if kind(self.folder / "lfs/objects"):
            store = self.git.common / (await self.repository.maybe("config", "lfs.storage") or "lfs")
            await asyncio.to_thread(_copy_large_files, self.folder / "lfs/objects", store / "objects")

    async def _has_commits(self, objects: Sequence[str]) -> bool:
        """With no object of its own, the agent can still be on one that the user's `git gc` has dropped."""
        return await self.repository.maybe("rev-list", "--quiet", "-1", *objects) is not None


def _copy_large_files(source: Path, store: Path) -> None:
    for path in source.glob("*/*/*"):
        copy = store / path.relative_to(source)
        if not copy.exists() and kind(path) == stat.S_IFREG:
            with path.open("rb") as file:
                is_intact = hashlib.file_digest(file, "sha256").hexdigest() == path.name
            if is_intact:
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy.with_suffix(".part"))
                copy.with_suffix(".part").rename(copy)


def seal_if_idle(agents: AgentRepository) -> None:
    """Seal the config unless a command uses it. A daemon that died during a command left it unsealed."""
    if not unsealed_commands[agents.folder] and not agents.is_sealed:
        agents.seal()
