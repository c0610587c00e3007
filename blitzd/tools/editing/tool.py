"""What the tools that write files have in common."""

import asyncio
from abc import abstractmethod

from blitzd.core.errors import ToolError
from blitzd.core.person import Preview
from blitzd.system.place import Place
from blitzd.system.worktrees import ignored
from blitzd.tools.base import Interrupted, Result, Scope, Tool, finish_write
from blitzd.tools.editing.diffs import Diff, unified
from blitzd.tools.editing.draft import Change, Draft
from blitzd.tools.editing.new_errors import with_new_errors

_PREVIEW_CHARACTERS = 256 * 1024
_RESULT_CHARACTERS = 64 * 1024


class WritingTool(Tool):
    in_plan_mode = "no"

    @abstractmethod
    def plan(self, draft: Draft) -> str:
        """Make the changes in `draft`, and say what was done. Runs in a thread."""

    async def preview(self, place: Place) -> Preview:
        return await asyncio.to_thread(self._preview, Draft(place))

    async def run(self, scope: Scope) -> Result:
        draft = Draft(scope.place)
        result = await finish_write(lambda: self._write(draft, scope.approved))
        try:
            return await with_new_errors(result, draft, scope)
        except asyncio.CancelledError:
            raise Interrupted(result, completed=True) from None

    def diff(self, file: Change, limit: int) -> Diff:
        """What a person is shown of one change."""
        return unified(file.name, file.before, file.after, limit)

    def _preview(self, draft: Draft) -> Preview:
        self.plan(draft)
        return self._shown(draft)

    def _write(self, draft: Draft, approved: Preview | None) -> Result:
        lines = [self.plan(draft)]
        if approved and approved != self._shown(draft):
            raise ToolError(
                "The files changed while this waited for approval, so nothing was written. Read them again."
            )
        diff = self._whole_diff(draft, _RESULT_CHARACTERS)
        if link := draft.place.worktree:
            ignored.note_by_hand(link.agents, [file.path for file in draft.changes])
        draft.commit()
        lines += [
            f"{file.name} has other changes since you last read it."
            for file in draft.changes
            if file.outdated is not None and file.after is not None
        ]
        brief = f"+{diff.added} -{diff.removed}"
        return Result(
            "\n".join(lines), brief, diff=draft.place.secrets.masked(diff.text), files=draft.versions()
        )

    def _shown(self, draft: Draft) -> Preview:
        return Preview(self._whole_diff(draft, _PREVIEW_CHARACTERS).text or "No change.\n", "diff")

    def _whole_diff(self, draft: Draft, limit: int) -> Diff:
        """Each file has a share of the limit, so that a long change can't hide a later one."""
        changes = draft.changes
        diffs, texts = [], []
        for index, file in enumerate(changes):
            diffs.append(self.diff(file, limit // (len(changes) - index)))
            mode = "" if file.mode is None else f"new mode 100{file.mode & 0o777:o}\n"
            texts.append(mode + diffs[-1].text)
            limit -= len(texts[-1])
        return Diff("".join(texts), sum(diff.added for diff in diffs), sum(diff.removed for diff in diffs))
