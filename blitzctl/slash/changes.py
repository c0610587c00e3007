"""Commands about the session's changes: seeing, reviewing, taking and taking back."""

from blitz.errors import BlitzError, ConflictError, NotFoundError, UsageError
from blitz.text import one_line
from blitz.v1.landing_service_pb2 import StartLandingsRequest
from blitz.v1.undo_service_pb2 import DiffWorkRequest, RewindSessionRequest, UndoRunRequest
from blitz.v1.worktree_service_pb2 import ListWorktreesRequest, MergeWorktreeRequest, MergeWorktreeResponse
from blitz.words import Rewind
from blitzctl.render.landings import landing_text, size_of
from blitzctl.render.rewinds import PROMPT_HEADINGS, prompt_rows, prompts_among
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.command import Command, Output, paragraphs, with_table

_MAX_NAMED = 20
_MAX_REVIEWED_CHARS = 100_000
_REVIEW = (
    "Review the changes below as a careful colleague would, reading the code around them. Report only real "
    "faults, the worst first, each with its file and line and an input that shows it. Change nothing."
)
_HOW_TO_REWIND = (
    "To go back to before one: /rewind RUN [conversation | files]. To take that back: /rewind back"
)


async def _diff_text(session: SessionHandle, reference: str = "") -> str:
    request = DiffWorkRequest(caller=session.caller, id=reference or session.id)
    return "".join([part.text async for part in session.client.stream(session.client.undo.DiffWork, request)])


async def _diff(session: SessionHandle, reference: str) -> Output:
    diff = await _diff_text(session, reference)
    return Output(diff=diff) if diff else paragraphs("There are no uncommitted changes.")


async def _review(session: SessionHandle, focus: str) -> Output:
    if not (diff := await _diff_text(session)) and not focus:
        return paragraphs(
            "There are no uncommitted changes. To review something else, name it: /review main..HEAD"
        )
    if len(diff) > _MAX_REVIEWED_CHARS:
        diff = f"{diff[:_MAX_REVIEWED_CHARS]}\n[Cut here. Get the rest with git.]"
    return Output(prompt=Prompt(f"{_REVIEW} {focus}".strip(), input=diff, may_steer=False))


async def own_worktree(session: SessionHandle, verb: str) -> str:
    if not (session.id and (await session.outlook()).worktree):
        raise ConflictError(
            f"this session works in your checkout, so it has nothing to {verb}. For another: /{verb} ID"
        )
    return session.id


async def _merge(session: SessionHandle, text: str) -> Output:
    client, names, said = session.client, text.split() or [await own_worktree(session, "merge")], []
    # A mistyped name merges nothing.
    for name in names:
        await client.call(
            client.worktrees.ListWorktrees, ListWorktreesRequest(caller=session.caller, name=name)
        )
    for name in names:
        try:
            merged = await client.call(
                client.worktrees.MergeWorktree, MergeWorktreeRequest(caller=session.caller, name=name)
            )
            said += [_outcome(merged), merged.check_output[-1000:], *merged.warnings]
        except BlitzError as error:
            said.append(f"{name} is left: {error}")
    return paragraphs(*said)


def _outcome(merged: MergeWorktreeResponse) -> str:
    name, target = merged.worktree.name, merged.target
    if merged.conflicts:
        remedy = f"To have that resolved: blitz worktrees merge {name} --resolve"
        return f"{name} conflicts with {target} in {', '.join(merged.conflicts)}. Nothing changed. {remedy}"
    if merged.commit:
        return f"Merged {name} into {target} at {merged.commit[:7]}: {size_of(merged.worktree)}."
    return merged.refusal or f"{name} has nothing to merge."


async def _land(session: SessionHandle, text: str) -> Output:
    names = text.split() or [await own_worktree(session, "land")]
    request = StartLandingsRequest(caller=session.caller, names=names)
    started = await session.client.call(session.client.landings.StartLandings, request)
    return paragraphs(
        *(f"{each.name} is left: {each.reason}" for each in started.left),
        *(f"{each.name}: {landing_text(each.landing)}." for each in started.queued),
    )


async def _rewind(session: SessionHandle, text: str) -> Output:
    prompts, request = prompts_among(await session.own_runs()), RewindSessionRequest(caller=session.caller)
    if not (session.id and prompts):
        return paragraphs("There is no prompt to go back before.")
    match text.lower().replace("--", "").split():
        case []:
            rows = [[*row[:-1], one_line(row[-1], 50)] for row in prompt_rows(prompts)]
            return with_table([each.capitalize() for each in PROMPT_HEADINGS], rows, _HOW_TO_REWIND)
        case ["back"]:
            request.id, request.back = session.id, True
        case [run, *only] if any(each.id == run for each in prompts) and only in (
            [],
            *([each] for each in Rewind),
        ):
            request.id, request.only = run, "".join(only)
        case _:
            raise UsageError(f"name one of this session's runs, which /rewind lists. {_HOW_TO_REWIND}")
    done = await session.client.call(session.client.undo.RewindSession, request)
    said = paragraphs(*done.warnings, "" if request.back else "To take that back: /rewind back")
    return Output(said.markdown, refill=done.prompt if done.rewound.hidden else "")


async def _rewind_completions(session: SessionHandle) -> list[str]:
    return [*(run.id for run in reversed(prompts_among(await session.own_runs())) if not run.rewound), "back"]


async def _undo(session: SessionHandle, reference: str) -> Output:
    request = UndoRunRequest(caller=session.caller, id=reference or await _last_to_undo(session))
    done = await session.client.call(session.client.undo.UndoRun, request)
    if not (done.files or done.refs):
        return paragraphs(f"Nothing to undo for {done.run}.", *done.warnings)
    names = ", ".join(file.path for file in done.files[:_MAX_NAMED] or done.refs[:_MAX_NAMED])
    more = f" and {done.total_files - _MAX_NAMED} more" if done.total_files > _MAX_NAMED else ""
    did = f"{'Redid' if done.redo else 'Undid'} {done.run}: {names}{more}."
    return paragraphs(f"{did} To take that back: /undo {done.run}", *done.warnings)


async def _last_to_undo(session: SessionHandle) -> str:
    for run in await session.own_runs():
        if (run.changed_files or run.undoable) and not run.undone:
            return run.id
    raise NotFoundError("this session has no changes left to undo. For another run, or to redo one: /undo ID")


CHANGE_COMMANDS = [
    Command("diff", "[ID]", "Show the uncommitted changes, or the worktree's", _diff),
    Command("review", "[FOCUS]", "Have the agent review those changes", _review, gives_way=True),
    Command("merge", "[ID]...", "Merge this session's worktree into your branch", _merge, gives_way=True),
    Command("land", "[ID]...", "Put it into the landing queue", _land, gives_way=True),
    Command("undo", "[ID]", "Restore the files that the last run changed", _undo),
    Command(
        "rewind",
        "[RUN [conversation | files] | back]",
        "Go back to before a prompt",
        _rewind,
        _rewind_completions,
    ),
]
