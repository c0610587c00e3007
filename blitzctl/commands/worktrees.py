"""`worktrees`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from blitz.text import count, sendable
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.run_service_pb2 import SendMessageRequest, StartRunResponse
from blitz.v1.types_pb2 import Caller
from blitzctl.caller import new_key
from blitzctl.commands.common import complete_runs, connect, dir_option, examples, json_option
from blitzctl.exits import DONE, FAILED
from blitzctl.following import Foreground, find_terminal
from blitzctl.render.diffs import painted_diff
from blitzctl.render.json import print_json, report
from blitzctl.render.table import Cell, print_table
from blitzctl.render.text import Style, hint, out, print_error, safe, say, warn, write

if TYPE_CHECKING:
    from blitzctl.client import Client

_name_argument = click.argument("name", shell_complete=complete_runs)
_message_option = click.option(
    "-m", "--message", metavar="TEXT", help="The commit message. By default the run's model writes it."
)
_force_option = click.option(
    "-f", "--force", is_flag=True, help="Even if it fails its check. The check and the hooks are not run."
)


@click.group(epilog=examples("blitz worktrees diff run-7", "blitz worktrees merge run-7"))
def worktrees() -> None:
    """Review, merge and remove the worktrees of runs.

    NAME is a worktree's name, or the id of a run, task or session that worked in it.
    """


@worktrees.command("list", epilog=examples("blitz worktrees list --json"))
@dir_option
@json_option
def list_(caller: Caller, as_json: bool) -> None:
    """List this repository's worktrees; outside a repository, all."""
    client = connect()
    found = client.call(client.worktrees.ListWorktrees, pb.ListWorktreesRequest(caller=caller)).worktrees
    if as_json:
        print_json(found)
    elif found:
        _print_worktrees(found)
    else:
        out('No worktrees here. Start a run in one: blitz --worktree "PROMPT"')


@worktrees.command(epilog=examples("blitz worktrees diff run-7", "blitz worktrees diff fix-cart --stat"))
@_name_argument
@click.option("--stat", is_flag=True, help="Only a line for each file.")
@dir_option
@json_option
def diff(name: str, stat: bool, caller: Caller, as_json: bool) -> None:
    """Show all that a merge would bring: its commits, edits and untracked files."""
    client = connect()
    request = pb.DiffWorktreeRequest(caller=caller, name=name, stat=stat)
    text = "".join(part.text for part in client.stream(client.worktrees.DiffWorktree, request))
    if as_json:
        print_json({"diff": text})
    elif not text:
        hint(f"{name} has no changes.")
    elif sys.stdout.isatty():
        out(painted_diff(text))
    else:
        # Untouched, so that `git apply` can read it.
        sys.stdout.write(text)


@worktrees.command(
    epilog=examples("blitz worktrees merge run-7", "blitz worktrees merge fix-cart --squash --resolve")
)
@_name_argument
@click.option("--squash", is_flag=True, help="As one commit.")
@click.option("--resolve", is_flag=True, help="Hand any conflicts to the agent, then merge.")
@_message_option
@_force_option
@dir_option
@json_option
def merge(
    name: str, squash: bool, resolve: bool, message: str | None, force: bool, caller: Caller, as_json: bool
) -> int:
    """Merge it into the current branch, all or nothing.

    Its uncommitted work is included, and your own edits stay as they are. If it has a check, that
    must pass on the merged tree.
    """
    client = connect()
    request = pb.MergeWorktreeRequest(
        caller=caller,
        name=name,
        squash=squash,
        resolve=resolve,
        message=message and sendable(message),
        force=force,
    )
    merged = client.call(client.worktrees.MergeWorktree, request)
    if resolve and merged.conflicts:
        if code := _have_agent_resolve(client, caller, merged, quietly=as_json):
            hint(f"Nothing was merged. To go on: blitz worktrees merge {name} --resolve")
            return code
        request.resolve = False
        merged = client.call(client.worktrees.MergeWorktree, request)
    failure = _failure(merged)
    warn(*merged.warnings)
    if as_json:
        print_json(merged)
    elif not failure:
        _print_merged(merged)
    if failure:
        if output := merged.check_output.rstrip():
            write(sys.stderr, f"{safe(output)}\n")
        print_error(failure)
    return FAILED if failure else DONE


@worktrees.command(epilog=examples("blitz worktrees push run-7"))
@_name_argument
@_message_option
@_force_option
@dir_option
@json_option
def push(name: str, message: str | None, force: bool, caller: Caller, as_json: bool) -> None:
    """Commit what is left and push its branch, for a pull request. Its check must pass."""
    client = connect()
    request = pb.PushWorktreeRequest(
        caller=caller, name=name, message=message and sendable(message), force=force
    )
    pushed = client.call(client.worktrees.PushWorktree, request)
    warn(*pushed.warnings)
    report(pushed, f"Pushed {pushed.worktree.branch} to {pushed.remote}.\n{pushed.output}".rstrip(), as_json)


@worktrees.command(epilog=examples("blitz worktrees remove run-7", "blitz worktrees remove fix-cart --force"))
@_name_argument
@click.option("-f", "--force", is_flag=True, help="Even with unmerged work, which is saved to a ref.")
@dir_option
@json_option
def remove(name: str, force: bool, caller: Caller, as_json: bool) -> None:
    """Remove it and its branch. `rm` and `remove` are the same."""
    client = connect()
    request = pb.RemoveWorktreeRequest(caller=caller, name=name, force=force)
    removed = client.call(client.worktrees.RemoveWorktree, request)
    said = f"Removed {removed.worktree.name}."
    if removed.saved_ref:
        said += f" To get its work back: git branch {removed.worktree.name} {removed.saved_ref}"
    if removed.kept_refs:
        said += f"\nThe agent's other work is at {', '.join(removed.kept_refs)}."
    report(removed, said + _build_output(removed.worktree), as_json)


# The other nouns' word for it.
worktrees.add_command(remove, "rm")


@worktrees.command(epilog=examples("blitz worktrees prune"))
@dir_option
@json_option
def prune(caller: Caller, as_json: bool) -> None:
    """Remove those that are merged or empty."""
    client = connect()
    pruned = client.call(client.worktrees.PruneWorktrees, pb.PruneWorktreesRequest(caller=caller))
    lines = [f"Removed {each.name} ({_state(each)[0]}).{_build_output(each)}" for each in pruned.removed]
    lines += [f"Kept {each.name} ({_state(each)[0]})." for each in pruned.kept]
    report(pruned, "\n".join(lines) or "Nothing to prune.", as_json)


def _have_agent_resolve(
    client: "Client", caller: Caller, conflict: pb.MergeWorktreeResponse, *, quietly: bool
) -> int:
    """Returns the exit code of the run that resolves them."""
    run, terminal = conflict.worktree.run, find_terminal()
    request = SendMessageRequest(
        caller=caller,
        id=run,
        text=conflict.resolve_prompt,
        idempotency_key=new_key(),
        interactive=terminal is not None,
    )

    def send() -> StartRunResponse:
        sent = client.call(client.runs.SendMessage, request)
        warn(*sent.warnings)
        return StartRunResponse(run=sent.run, after_seq=sent.after_seq)

    hint(f"Asking the agent of {run} to resolve {', '.join(conflict.conflicts)}.")
    # With --json, stdout is for the merge's one object.
    with redirect_stdout(sys.stderr if quietly else sys.stdout):
        return Foreground(client, caller, "text", terminal, advises=False).work(send)


def _failure(merged: pb.MergeWorktreeResponse) -> str | None:
    name, files = merged.worktree.name, ", ".join(merged.conflicts)
    again = f"`blitz worktrees merge {name} --resolve`"
    if merged.marked:
        return (
            f"conflicts remain in {files}. Remove the markers or `git add` your choice in "
            f"{merged.worktree.path}, or run {again}."
        )
    if merged.conflicts:
        return (
            f"{name} conflicts with {merged.target} in {files}. Nothing changed. "
            f"To have the agent resolve it, run {again}."
        )
    return merged.refusal or None


def _build_output(removed: pb.Worktree) -> str:
    return (
        f" Its ignored build output stays for 30 days at {removed.build_output_ref}."
        if removed.build_output_ref
        else ""
    )


def _print_merged(merged: pb.MergeWorktreeResponse) -> None:
    worktree = merged.worktree
    if merged.check:
        say(f"`{merged.check}` passed on the merged tree.")
    if merged.commit:
        say(f"Merged {worktree.name} into {merged.target} at {merged.commit[:7]}: {_size(worktree)}.")
    elif worktree.empty:
        say(f"{worktree.name} has no changes.")
    else:
        say(f"{worktree.name} was already merged into {merged.target}.")
    hint("To remove merged worktrees: blitz worktrees prune")


def _print_worktrees(found: Sequence[pb.Worktree]) -> None:
    rows: list[list[Cell]] = [
        [each.name, _state(each), each.run, _size(each), each.branch, each.path] for each in found
    ]
    print_table(["NAME", "STATE", "RUN", "CHANGES", "BRANCH", "PATH"], rows, dispensable=["BRANCH"])
    warn(*(f"{each.name}: {each.error}" for each in found if each.error))


def _state(worktree: pb.Worktree) -> tuple[str, Style]:
    if worktree.live:
        return "in use", "cyan"
    if worktree.ignored_files and (worktree.merged or worktree.empty):
        return "merged, but for ignored files" if worktree.merged else "only ignored files", "yellow"
    if worktree.other_refs and (worktree.merged or worktree.empty):
        return "work on other branches", "yellow"
    if worktree.merged:
        return "merged", "green"
    if worktree.empty:
        return "empty", "dim"
    return "unmerged, folder gone" if worktree.missing else "unmerged", "yellow"


def _size(worktree: pb.Worktree) -> str:
    return (
        f"{count(worktree.total_files, 'file')} +{worktree.added} -{worktree.removed}"
        if worktree.total_files
        else "-"
    )
