"""The `worktrees` commands, which review, merge, push and remove the worktrees of runs."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from blitz.errors import error_type
from blitz.text import count, sendable
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.events_pb2 import MergeEnded, ResolverStarted
from blitz.v1.run_service_pb2 import GetRunRequest, StartRunResponse
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Caller, Run
from blitz.words import State
from blitzctl.commands.common import complete_runs, connect, dir_option, examples, json_option
from blitzctl.connection.caller import new_key
from blitzctl.exits import DONE, FAILED, STOPPED
from blitzctl.following import Foreground, events_of, find_terminal, stop_on_interrupt
from blitzctl.render.diffs import painted_diff
from blitzctl.render.json import print_json, report
from blitzctl.render.landings import verdict_of
from blitzctl.render.table import Cell, print_table
from blitzctl.render.text import Style, hint, out, print_error, safe, say, warn, write

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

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
    must pass on the merged tree. Ctrl+C stops the merge, and closing the terminal does not.
    """
    client = connect()
    request = pb.StartMergeRequest(
        caller=caller,
        name=name,
        squash=squash,
        resolve=resolve,
        message=message and sendable(message),
        force=force,
        idempotency_key=new_key(),
        interactive=resolve and find_terminal() is not None,
    )
    # With --json, stdout is for the merge's one object.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        run, ended, resolver_code = _run_merge(client, request)
    if ended is None and run.state == State.STOPPED:
        hint(f"{run.id} is stopped, and nothing was merged.")
        return STOPPED
    if resolver_code:
        hint(f"Nothing was merged. To go on: blitz worktrees merge {name} --resolve")
        return resolver_code
    if ended is None or ended.error_status:
        raise error_type(ended.error_status if ended else "")(run.error)
    merged = ended.outcome
    warn(*merged.warnings)
    if as_json:
        print_json(merged)
    elif not run.error:
        _print_merged(merged, run.result)
    if run.error:
        if output := merged.check_output.rstrip():
            write(sys.stderr, f"{safe(output)}\n")
        print_error(run.error)
    return FAILED if run.error else DONE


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


@worktrees.command(epilog=examples("blitz worktrees pr run-7", "blitz worktrees pr run-7 --draft --follow"))
@_name_argument
@click.option(
    "--base", metavar="BRANCH", help="The branch to merge into. By default yours, or else the default one."
)
@click.option("--title", metavar="TEXT", help="By default the run's model writes it.")
@click.option("--draft", is_flag=True, help="Open it as a draft.")
@click.option(
    "--follow", is_flag=True, help="Have the agent mend what CI and reviewers find, until it is closed."
)
@dir_option
@json_option
def pr(
    name: str, base: str | None, title: str | None, draft: bool, follow: bool, caller: Caller, as_json: bool
) -> None:
    """Push it, and open or update its pull request with your gh or glab."""
    from blitz.v1.landing_service_pb2 import OpenPullRequestRequest

    client = connect()
    request = OpenPullRequestRequest(
        caller=caller, name=name, base=base, title=title and sendable(title), draft=draft, follow=follow
    )
    opened = client.call(client.landings.OpenPullRequest, request)
    warn(*opened.warnings)
    report(opened, f"{'Opened' if opened.created else 'Updated'} {opened.url}: {opened.title}", as_json)
    if opened.follower and not as_json:
        hint(f"{opened.follower} follows it. To end that: blitz stop {opened.follower}")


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


# The other command groups call this `rm`.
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


def _run_merge(client: "Client", request: pb.StartMergeRequest) -> tuple[Run, MergeEnded | None, int]:
    """Start and follow a merge. Returns its run, its end event and the conflict resolver's exit code.

    Ctrl+C stops the merge. Any other way of leaving does not.
    """
    resolver_code = DONE
    with stop_on_interrupt(client) as to_stop:
        run = client.call(client.worktrees.StartMerge, request).run
        to_stop.set_result(run.id)
        if run.state == State.QUEUED and sys.stderr.isatty():
            hint(f"{run.id} waits for other merges into this branch.")
        for event in events_of(client, WatchSessionRequest(id=run.session, follow=True, until_end=True)):
            if event.HasField("command_started") and sys.stderr.isatty():
                hint(f"{run.id} runs `{event.command_started.command}` on the merged tree.")
            elif event.HasField("resolver_started"):
                resolver_code = _follow_resolver(client, request, run.id, event.resolver_started)
    events = events_of(client, WatchSessionRequest(id=run.session))
    ended = next((event.merge_ended for event in list(events) if event.HasField("merge_ended")), None)
    run = client.call(client.runs.GetRun, GetRunRequest(id=run.id)).run
    return run, ended, DONE if run.state == State.DONE else resolver_code


def _follow_resolver(
    client: "Client", request: pb.StartMergeRequest, merge: str, started: ResolverStarted
) -> int:
    hint(f"Asking the agent of {request.name} to resolve {', '.join(started.conflicts) or 'the conflicts'}.")
    run = client.call(client.runs.GetRun, GetRunRequest(id=started.run)).run
    begun = StartRunResponse(run=run, after_seq=started.after_seq)
    following = Foreground(client, request.caller, "text", find_terminal(), advises=False, stops=merge)
    return following.work(lambda: begun)


def _build_output(removed: pb.Worktree) -> str:
    return (
        f" Its ignored build output stays for 30 days at {removed.build_output_ref}."
        if removed.build_output_ref
        else ""
    )


def _print_merged(merged: pb.MergeWorktreeResponse, result: str) -> None:
    if merged.check:
        say(f"`{merged.check}` passed on the merged tree.")
    say(f"{result.removesuffix('.')}: {_size(merged.worktree)}." if merged.commit else result)
    hint("To remove merged worktrees: blitz worktrees prune")


def _print_worktrees(found: Sequence[pb.Worktree]) -> None:
    rows: list[list[Cell]] = [
        [each.name, _state(each), verdict_of(each.proof), each.run, _size(each), each.branch, each.path]
        for each in found
    ]
    print_table(["NAME", "STATE", "PROOF", "RUN", "CHANGES", "BRANCH", "PATH"], rows, dispensable=["BRANCH"])
    for each in found:
        if each.HasField("proof") and not each.merged:
            hint(f"{each.name}: {each.proof.evidence}.")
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
