"""`WritingTool`, the base of the tools that edit files, and the report of errors that an edit introduced."""

import asyncio
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from pathlib import Path

from blitz.text import count
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview
from blitzd.lsp.comparing import Edit, introduced
from blitzd.lsp.languages import Language, languages
from blitzd.lsp.launching import ServerSpec
from blitzd.lsp.text import text_of
from blitzd.tools.base import Interrupted, Result, Tool, ToolContext, finish_write
from blitzd.tools.editing.diffs import Diff, unified
from blitzd.tools.editing.draft import Change, Draft
from blitzd.tools.editing.syntax import new_syntax_error
from blitzd.tools.lsp import LspResults

_WAIT_SECONDS = 5
_MAX_SHOWN = 10

_PREVIEW_CHARACTERS = 256 * 1024
_RESULT_CHARACTERS = 64 * 1024


async def with_new_errors(result: Result, draft: Draft, context: ToolContext) -> Result:
    """Append the errors that the edit introduced, if a language server is already running."""
    if not context.services.lsp.serves(context.workdir.root):
        return result
    known = list(languages(context.services.config.settings.lsp))
    edits: dict[str, dict[Path, Edit]] = {}
    for file in draft.changes:
        language = next((each for each in known if each.covers(file.path)), None)
        before = text_of(file.before or b"")
        after = None if file.after is None else text_of(file.after)
        if language and before is not None and not context.is_private(file.path):
            edits.setdefault(language.name, {})[file.path] = Edit(before, after)
    reports = await asyncio.gather(
        *(_report(each, edits[each.name], context) for each in known if each.name in edits)
    )
    return replace(result, text="\n".join(filter(None, [result.text, *reports])))


async def _report(language: Language, edits: dict[Path, Edit], context: ToolContext) -> str:
    workdir, pool = context.workdir, context.services.lsp
    if not (spec := ServerSpec.of(language, workdir)):
        return ""
    try:
        if not pool.is_running(spec):
            return ""
        with pool.lend(spec, workdir.origin or workdir.root) as server:
            seconds = min(_WAIT_SECONDS, language.entry.timeout)
            found = await server.use(partial(introduced, edits=edits), seconds, may_start=False)
    except (ToolError, OSError):
        return f"[{spec.program} could not check this edit. Ask lsp for diagnostics.]"
    errors = [(path, each) for path in found if not context.is_private(path) for each in found[path]]
    if not errors:
        return ""
    results = LspResults(context)
    lines = await asyncio.to_thread(lambda: [results.problem(*each) for each in errors[:_MAX_SHOWN]])
    if len(errors) > len(lines):
        lines.append(f"[{len(errors) - len(lines):,} more.]")
    return "\n".join([f"This edit introduced {count(len(errors), 'error')}:", *lines])


class WritingTool(Tool):
    in_plan_mode = "no"

    @abstractmethod
    def plan(self, draft: Draft) -> str:
        """Make the changes in `draft`, and say what was done. Runs in a thread."""

    async def preview(self, context: ToolContext) -> Preview:
        return await asyncio.to_thread(self._preview, Draft(context.workdir))

    async def run(self, context: ToolContext) -> Result:
        draft = Draft(context.workdir)
        result = await finish_write(lambda: self._write(draft, context.approved))
        try:
            return await with_new_errors(result, draft, context)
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
        if link := draft.workdir.worktree:
            link.note_written([file.path for file in draft.changes])
        draft.commit()
        lines += [
            f"{file.name} has other changes since you last read it."
            for file in draft.changes
            if file.outdated is not None and file.after is not None
        ]
        lines += filter(None, map(new_syntax_error, draft.changes))
        brief = f"+{diff.added} -{diff.removed}"
        return Result(
            "\n".join(lines), brief, diff=draft.workdir.secrets.masked(diff.text), files=draft.versions()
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
