"""A git directory that borrows another repository's objects, and has copies of its refs and settings."""

import asyncio
import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitzd.fs import paths
from blitzd.fs.paths import small_text
from blitzd.process.git import Git

Setting = tuple[str, str]

COPIED_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")

# These keys describe the lender's own folder, or are already resolved.
_NOT_COPIED = re.compile(
    r"include(if)?\..*|extensions\.(?!objectformat|partialclone).*|maintenance\..*|lfs\.storage"
    r"|core\.(repositoryformatversion|bare|worktree|splitindex|fsmonitor|hookspath|logallrefupdates)"
)
# The user's global config may set these only for repositories under a folder that a worktree is not in.
_PERSONAL = re.compile(r"(user|author|committer|core|commit|gpg)\..*")
_OWN: list[Setting] = [
    ("core.repositoryformatversion", "1"),
    ("core.bare", "false"),
    ("core.logallrefupdates", "true"),
    ("core.splitindex", "false"),
    ("core.fsmonitor", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
]
_BRANCH_POINTERS = ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name")
_OBJECT = re.compile(r"pack/pack-[0-9a-f]+\.(pack|idx|promisor)|[0-9a-f]{2}/[0-9a-f]{38,}")


async def settings_of(lender: Git) -> list[Setting]:
    """The config that makes git act in a borrower as it does in the lender."""
    fields = (await lender.raw("config", "--list", "--show-scope", "-z")).split("\0")
    settings = []
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        is_wanted = scope in ("local", "worktree") or (scope == "global" and _PERSONAL.fullmatch(key))
        if is_wanted and not _NOT_COPIED.fullmatch(key):
            settings.append((key, value if has_value else "true"))
    return [*_OWN, *settings]


def config_text(settings: Iterable[Setting]) -> bytes:
    lines, last = [], ""
    for key, value in settings:
        section, *middle, name = key.split(".")
        heading = f"[{section} {_quoted('.'.join(middle))}]" if middle else f"[{section}]"
        if heading != last:
            lines.append(last := heading)
        lines.append(f"\t{name} = {_quoted(value)}")
    return os.fsencode("\n".join([*lines, ""]))


@dataclass(frozen=True)
class Mirror:
    """Keeps a borrower up to date by writing files. Git would read its config, which an agent can write."""

    lender: Git
    borrower: Path
    """A git directory, which keeps its refs in files whatever the lender does."""
    ledger: Path
    """Inside the lender's git directory: links to its objects, and the list of refs that were copied."""

    async def renew(self, but: str = "") -> None:
        """Bring over the lender's new objects, and each ref that the borrower has not moved, except `but`."""
        listed = await self.lender.text("for-each-ref", "--format=%(objectname) %(refname)", *COPIED_REFS)
        refs = {name: commit for name, commit in parse_refs(listed).items() if name != but}
        await asyncio.to_thread(self._link_objects)
        await asyncio.to_thread(self._copy_refs, refs)

    def copied_refs(self) -> dict[str, str]:
        return read_refs(self.ledger / "refs")

    def _link_objects(self) -> None:
        """Hard-link the objects, or the lender's `git gc` would delete those that only the borrower uses."""
        objects, kept = self.lender.common / "objects", self.ledger / "objects"
        (kept / "pack").mkdir(parents=True, exist_ok=True)
        for name in _object_files(objects) - _object_files(kept):
            with contextlib.suppress(OSError):
                (kept / name).parent.mkdir(exist_ok=True)
                os.link(objects / name, kept / name)
        paths.write(self.borrower / "objects/info/alternates", os.fsencode(f"{objects}\n{kept}\n"))
        if shallow := small_text(self.lender.common / "shallow"):
            paths.write(self.borrower / "shallow", shallow.encode())

    def _copy_refs(self, refs: Mapping[str, str]) -> None:
        # A ref that the borrower moves becomes a file of its own, which hides the packed one.
        earlier, packed = self.copied_refs(), self.borrower / "packed-refs"
        # A branch that moved under the borrower's files would make them a revert of what it gained.
        in_use = {name for file in _BRANCH_POINTERS for name in _branch_in(self.borrower / file)}
        own = {
            name: commit
            for name, commit in read_refs(packed).items()
            if earlier.get(name) != commit or name in in_use
        }
        held = {name: own[name] for name in in_use if name in own and earlier.get(name) == own[name]}
        paths.write(packed, _refs_text({**refs, **own}))
        paths.write(self.ledger / "refs", _refs_text({**refs, **held}))


def create_folders(folder: Path, head: str, settings: Sequence[Setting]) -> None:
    """Make an empty git directory."""
    for name in ("objects/pack", "refs/heads", "refs/tags", "hooks", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "config").write_bytes(config_text(settings))
    (folder / "HEAD").write_text(f"{head}\n")


def parse_refs(text: str) -> dict[str, str]:
    """Ref -> object id, from text in the format of `packed-refs`."""
    return {name: commit for commit, name in re.findall(r"^([0-9a-f]{40,64}) (\S+)$", text, re.MULTILINE)}


def read_refs(path: Path) -> dict[str, str]:
    try:
        return parse_refs(os.fsdecode(paths.read(path)))
    except OSError:
        return {}


def _branch_in(file: Path) -> list[str]:
    return re.findall(r"refs/heads/\S+", small_text(file))


def _refs_text(refs: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{commit} {name}\n" for name, commit in sorted(refs.items())))


def _object_files(objects: Path) -> set[str]:
    names = (f"{path.parent.name}/{path.name}" for path in objects.glob("*/*"))
    return set(filter(_OBJECT.fullmatch, names))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
