"""The `batch` command, which starts a run for each item of a list."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from blitz.errors import UsageError
from blitz.text import count, one_line, sendable, some_of
from blitz.v1.batch_service_pb2 import BatchEntry, StartBatchRequest
from blitz.v1.run_service_pb2 import GetRunRequest, StartRunRequest, WatchRunsRequest
from blitz.v1.types_pb2 import BatchItem, Caller, Run
from blitz.words import ENDED, ItemState, Mode, State
from blitzctl.batch_file import Item, LineError, Option, read_list
from blitzctl.commands.common import connect, dir_option, examples
from blitzctl.commands.run_options import RunCommand, RunFlags, StartFlags, run_options, start_options
from blitzctl.connection.caller import new_key
from blitzctl.exits import DONE, FAILED, NEEDS_PERSON, STOPPED, exit_code, worst
from blitzctl.install_question import ask_about_install
from blitzctl.render.json import print_json
from blitzctl.render.landings import item_line, items_table
from blitzctl.render.runs import next_step, state_of
from blitzctl.render.text import hint, out, paint, safe, warn, write

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

_MAX_BYTES = 2**20
_CODES: dict[str, int] = {ItemState.WAITING: NEEDS_PERSON, ItemState.FAILED: FAILED}
_NOT_FOR_ITEMS = {"background", "output_format", "as_json", "after"}


@click.command(
    cls=RunCommand,
    epilog=examples(
        'blitz batch tonight.md --check "pytest -q" --land --max-cost-usd 20',
        "blitz batch tasks.yaml --dry-run",
        "blitz batch - --bg < chores.txt",
    ),
)
@click.argument("file", type=click.File("rb"))
@click.option("-n", "--dry-run", is_flag=True, help="Only show what would start.")
@click.option("--again", is_flag=True, help="Also start the items that an earlier batch has done.")
@run_options
@start_options
@dir_option
def batch(
    file: BinaryIO, dry_run: bool, again: bool, flags: RunFlags, start_flags: StartFlags, caller: Caller
) -> int:
    """Start a run in a worktree for each item of FILE.

    FILE is a Markdown checklist, plain lines, or YAML or JSON with options for each item; - reads stdin.
    The flags are each run's defaults, but --max-cost-usd caps them all together. Items that an earlier batch
    has done are left out.

    It shows their progress and a summary. Ctrl+C only leaves, and `blitz stop ID` stops the batch.
    """
    source = "stdin" if (is_stdin := file.name in ("<stdin>", "-", 0)) else sendable(file.name)
    if flags.format == "stream-json" or start_flags.worktree:
        raise UsageError("a batch takes no stream-json, and no one name for its worktrees. Leave that out.")
    if len(data := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
        raise UsageError(f"{source} is over 1 MiB. Split it, or name long texts as @paths.")
    try:
        work = read_list(data, source)
        items, cap = work.items, _flag("max-cost-usd", work.cap)[1] if work.cap else None
        entries = [_entry(item, items, replace(flags, max_cost_usd=None), start_flags) for item in items]
    except LineError as error:
        raise UsageError(f"{source}, line {error.line}: {error}") from None
    if work.left_out:
        warn(f"{source}: these lines are left out, as no items: {some_of([*map(str, work.left_out)], 10)}.")
    if not entries:
        return _report_unstarted([], f"Nothing to start: {source} has no open item.", flags)
    request = StartBatchRequest(
        caller=caller,
        source=source,
        entries=entries,
        max_cost_usd=cap if flags.max_cost_usd is None else flags.max_cost_usd,
        dry_run=dry_run,
        again=again,
        idempotency_key=new_key(),
    )
    client = connect()
    started = client.call(client.batches.StartBatch, request)
    warn(*started.warnings)
    if not started.HasField("run"):
        new = sum(not item.earlier for item in started.items)
        said = (
            f"{count(new, 'run')} would start."
            if new
            else "Nothing to start. To do them once more, add --again."
        )
        _report_unstarted(started.items, said, flags)
        return DONE if dry_run else worst(_CODES.get(item.state, DONE) for item in started.items)
    hint(f"{started.run.id} works in the background: {started.run.prompt}.")
    try:
        run = _follow(client, started.run.id, until_end=False)
        first = next((item.run for item in run.items if item.run and not item.earlier), "")
        if first and started.may_ask_to_install:
            asking = client.call(client.runs.GetRun, GetRunRequest(id=first)).run
            ask_about_install(client, asking, stdin_consumed=is_stdin)
        if flags.background:
            return _announce(run, flags)
        return _report(_follow(client, run.id, until_end=True), flags)
    except KeyboardInterrupt:
        hint(f"{started.run.id} goes on. To end it: blitz stop {started.run.id}")
        return STOPPED


def _entry(item: Item, items: Sequence[Item], flags: RunFlags, start_flags: StartFlags) -> BatchEntry:
    options = dict(item.options)
    options.pop("name", None)
    after = _index_of(options.pop("after"), items) if "after" in options else None
    given = dict(_flag(name, option) for name, option in options.items())
    if name := _loosening(given):
        raise LineError(
            options[name].line, f"a file can't loosen {name}. Give that as a flag, for all items."
        )
    flags = replace(flags, **{each.name: given[each.name] for each in fields(flags) if each.name in given})
    start_flags = replace(
        start_flags, **{each.name: given[each.name] for each in fields(start_flags) if each.name in given}
    )
    request = StartRunRequest(prompt=sendable(item.prompt), choices=flags.choices, limits=flags.limits)
    try:
        request.MergeFrom(replace(start_flags, worktree=start_flags.worktree or "").request(flags.models))
    except UsageError as error:
        raise LineError(item.line, str(error)) from None
    return BatchEntry(line=item.line, request=request, after=after)


def _flag(name: str, option: Option) -> tuple[str, Any]:
    """An item's option, read as the flag of that name is. Returns the flag's field and its value."""
    context = click.get_current_context()
    allowed = {each.name for kind in (RunFlags, StartFlags) for each in fields(kind)} - _NOT_FOR_ITEMS
    known = {
        each.opts[-1].removeprefix("--"): each for each in context.command.params if each.name in allowed
    }
    if not (flag := known.get(name)):
        names = [*known, "prompt", "name", "after"]
        advice = (
            f"Did you mean {near[0]}?"
            if (near := get_close_matches(name, names, 1))
            else f"Choose from {', '.join(names)}."
        )
        raise LineError(option.line, f"there is no option {one_line(name, 40)}. {advice}")
    if not flag.multiple and len(option.values) != 1:
        raise LineError(option.line, f"{name} takes one value.")
    try:
        return str(flag.name), flag.type_cast_value(
            context, option.values if flag.multiple else option.values[0]
        )
    except click.BadParameter as error:
        raise LineError(option.line, f"{name}: {one_line(error.message, 300)}") from None


def _loosening(given: Mapping[str, Any]) -> str:
    """The option that gives a run more rights than it has by default, if any. A file may be a stranger's."""
    loosens = {
        "sandbox": given.get("sandbox") is False,
        "permission-mode": Mode(given.get("permission_mode", Mode.PLAN)).is_looser_than(Mode.ACCEPT_EDITS),
        "allow": given.get("allow"),
    }
    return next((name for name, does in loosens.items() if does), "")


def _index_of(after: Option, items: Sequence[Item]) -> int | None:
    """An item is known by its `name`, its `worktree`, or its place from 1."""
    if len(after.values) > 1:
        raise LineError(
            after.line, "an item can follow only one other. Put those in order, and name the last."
        )
    for wanted in after.values:
        named = [
            index
            for index, item in enumerate(items)
            if any(item.options[key].values == [wanted] for key in item.options.keys() & {"name", "worktree"})
        ]
        if len(found := named or [index for index in range(len(items)) if wanted == str(index + 1)]) != 1:
            how_many = "several items have" if found else "no item has"
            raise LineError(after.line, f"{how_many} the name {one_line(wanted, 40)}.")
        return found[0]
    return None


def _follow(client: "Client", run_id: str, *, until_end: bool) -> Run:
    """The batch at its end, with its progress shown; or once it has started what it can."""
    shown: dict[int, str] = {}
    for change in client.stream(client.runs.WatchRuns, WatchRunsRequest(ids=[run_id])):
        run = change.run
        for index, item in enumerate(run.items if until_end else ()):
            if (
                item.state != ItemState.PENDING
                and shown.get(index) != (line := item_line(item))
                and not item.earlier
            ):
                write(sys.stderr, f"{line}\n")
                shown[index] = line
        if run.state in ENDED or (not until_end and run.state == State.WAITING):
            break
    return run


def _announce(run: Run, flags: RunFlags) -> int:
    if flags.format == "json":
        print_json(run)
    else:
        out(run.id)
        write(sys.stderr, f"{items_table(run.items)}\n")
        hint(f"See how far it is: blitz show {run.id}   Wait for it: blitz wait {run.id}")
    return DONE


def _report(run: Run, flags: RunFlags) -> int:
    if flags.format == "json":
        print_json(run)
    else:
        said = safe(run.error or run.result)
        out(f"\n{items_table(run.items)}\n\n{run.id} {paint(*state_of(run))}. {said}".rstrip())
        if step := next_step(run):
            hint(step)
    return exit_code(run)


def _report_unstarted(items: Sequence[BatchItem], said: str, flags: RunFlags) -> int:
    if flags.format == "json":
        print_json({"id": None, "items": list(items)})
    else:
        out(f"{items_table(items)}\n\n{safe(said)}" if items else safe(said))
    return DONE
