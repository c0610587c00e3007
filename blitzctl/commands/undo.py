"""The `undo` command, which restores what a run changed."""

import click

from blitz.text import count
from blitz.v1.types_pb2 import Caller
from blitz.v1.undo_service_pb2 import UndoRunRequest, UndoRunResponse
from blitzctl.commands.common import complete_runs, connect, dir_option, dry_run_option, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.text import hint, out, safe, warn


@click.command(epilog=examples("blitz undo", "blitz undo run-3 --dry-run"))
@click.argument("reference", metavar="[ID]", required=False, shell_complete=complete_runs)
@dry_run_option
@dir_option
@json_option
def undo(reference: str | None, dry_run: bool, caller: Caller, as_json: bool) -> None:
    """Restore the files, branches and stash that a run changed.

    Without an ID, it takes the latest run that changed this checkout, or else one of its worktrees. It
    covers what the run's commands and tasks changed too, ignored files included, and refuses to overwrite
    later edits. Undoing the same run again brings its changes back.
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
    for file in done.files:
        out(f"  {file.action:<9}  {safe(file.path)}")
    if more := done.total_files - len(done.files):
        out(f"  and {more} more")
    for ref in done.refs:
        out(f"  {ref.action:<9}  {safe(ref.path)}")
    if not done.dry_run:
        hint(f"To {'undo it again' if done.redo else 'redo it'}: blitz undo {done.run}")
