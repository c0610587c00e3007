"""The `undo` command, which restores what a run changed."""

from collections import Counter

import click

from blitz.text import count, some_of
from blitz.v1.types_pb2 import Caller
from blitz.v1.undo_service_pb2 import UndoRunRequest, UndoRunResponse
from blitzctl.commands.common import complete_runs, connect, dir_option, dry_run_option, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.text import hint, out, safe, warn

# Otherwise a virtualenv's files would bury the rest.
_MAX_SHOWN_OF_A_FOLDER = 20


@click.command(epilog=examples("blitz undo", "blitz undo run-3 --dry-run"))
@click.argument("reference", metavar="[ID]", required=False, shell_complete=complete_runs)
@dry_run_option
@dir_option
@json_option
def undo(reference: str | None, dry_run: bool, caller: Caller, as_json: bool) -> None:
    """Restore the files, branches and stash that a run changed.

    Without an ID, it takes the latest run that changed this checkout, or else one of its worktrees. It
    covers what the run's commands and tasks changed too, ignored files included, and refuses to overwrite
    later edits. Naming a run that is undone brings its changes back.
    """
    client = connect()
    request = UndoRunRequest(caller=caller, id=reference, dry_run=dry_run)
    done = client.call(client.undo.UndoRun, request)
    warn(*done.warnings)
    if as_json:
        print_json(done)
    elif done.files or done.refs:
        _print(done)
    else:
        out(f"Nothing to {'redo' if done.redo else 'undo'} for {done.run}.")


def _print(done: UndoRunResponse) -> None:
    would, did = ("Would redo", "Redid") if done.redo else ("Would undo", "Undid")
    verb = would if done.dry_run else did
    out(f"{verb} {done.run}: {count(done.total_files, 'file')} in {safe(done.directory)}")
    in_folder, shown = Counter[str](), 0
    for file in done.files:
        in_folder[top := file.path.partition("/")[0]] += 1
        if in_folder[top] <= _MAX_SHOWN_OF_A_FOLDER:
            out(f"  {file.action:<9}  {safe(file.path)}")
            shown += 1
    if more := done.total_files - shown:
        crowded = [f"{top}/" for top, files in in_folder.items() if files > _MAX_SHOWN_OF_A_FOLDER]
        out(f"  and {more:,} more" + f", as in {safe(some_of(crowded))}" * bool(crowded))
    for ref in done.refs:
        out(f"  {ref.action:<9}  {safe(ref.path)}")
    if not done.dry_run:
        hint(f"To {'undo it again' if done.redo else 'redo it'}: blitz undo {done.run}")
