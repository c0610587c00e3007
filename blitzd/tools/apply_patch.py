"""`apply_patch`: changing several files at once."""

from functools import cached_property
from pathlib import Path

from blitzd.core.effects import Effect, Write
from blitzd.core.errors import ToolError
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import ToolContext
from blitzd.tools.editing.draft import Draft
from blitzd.tools.editing.patches.applying import apply_hunks
from blitzd.tools.editing.patches.model import FilePatch
from blitzd.tools.editing.patches.parsing import parse_patch
from blitzd.tools.editing.tool import WritingTool


class ApplyPatch(WritingTool):
    """Edit, add, move or delete several files at once: all of them or none. Takes a unified diff, or
    `*** Begin Patch` … `*** End Patch` with `*** Add File:`, `*** Update File:` (then optionally
    `*** Move to:`) and `*** Delete File:` sections. Hunks are placed by their context lines, so give about
    three on each side; line numbers may be approximate."""

    name = "apply_patch"

    patch: str

    @cached_property
    def _files(self) -> list[FilePatch]:
        return parse_patch(self.patch)

    def summary(self) -> str:
        try:
            return ", ".join(dict.fromkeys(file.target or file.source or "" for file in self._files))
        except ToolError:
            return "a patch that can't be read"

    def effects(self, context: ToolContext) -> list[Effect]:
        paths = (path for file in self._files for path in _paths(context.workdir, file) if path)
        return [Write(path) for path in dict.fromkeys(paths)]

    def plan(self, draft: Draft) -> str:
        done = []
        for file in self._files:
            try:
                done.append(_apply(draft, file))
            except ToolError as error:
                raise ToolError(f"No file was changed. {file.source or file.target}: {error}") from None
        if not draft.changes:
            raise ToolError("The patch changes nothing. Mark lines to remove with - and lines to add with +.")
        return "\n".join(done)


def _paths(workdir: Workdir, file: FilePatch) -> tuple[Path | None, Path | None]:
    """An edit follows a symlink; a deletion or a move acts on the link itself."""
    follow = file.source == file.target
    source = workdir.resolve_writable(file.source, follow=follow) if file.source is not None else None
    return source, workdir.resolve_writable(file.target) if file.target is not None else None


def _apply(draft: Draft, file: FilePatch) -> str:
    source, target = _paths(draft.workdir, file)
    if source and not target:
        if file.hunks and apply_hunks(draft.read(source), file.hunks).decode("utf-8-sig", "replace").strip():
            raise ToolError("It holds more than the lines that the patch deletes. Read it again.")
        draft.delete(source)
        return f"Deleted {file.source}."
    assert target
    if source != target and draft.exists(target):
        raise ToolError(f"{file.target} already exists. Update it, or delete it first.")
    if source and source != target:
        if source.is_symlink():
            raise ToolError("It is a symbolic link. Move it with a command.")
        draft.move(source, target)
    draft.edit(target, apply_hunks(draft.read(target) if source else b"", file.hunks))
    if file.executable is not None:
        draft.set_executable(target, file.executable)
    if source and source != target:
        return f"Moved {file.source} to {file.target}."
    return f"{'Edited' if source else 'Created'} {file.target}."
