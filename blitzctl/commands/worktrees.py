"""The `worktrees` commands, which review, merge, push and remove the worktrees of runs."""

import sys
from collections.abc import Sequence

import click

from blitz.errors import BlitzError, UsageError
from blitz.text import sendable
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import complete_runs, connect, dir_option, examples, json_option
from blitzctl.connection.caller import new_key
from blitzctl.exits import FAILED, STOPPED, worst
from blitzctl.following import find_terminal
from blitzctl.merging import merge_one
from blitzctl.render.diffs import painted_diff
from blitzctl.render.json import print_json, report
from blitzctl.render.landings import size_of, verdict_of
from blitzctl.render.table import Cell, print_table
from blitzctl.render.text import Style, hint, out, print_error, warn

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
@click.option(
    "--since-review", is_flag=True, help="Only what changed since you last sent the agent comments."
)
@dir_option
@json_option
def diff(name: str, stat: bool, since_review: bool, caller: Caller, as_json: bool) -> None:
    """Show all that a merge would bring: its commits, edits and untracked files."""
    client = connect()
    request = pb.DiffWorktreeRequest(caller=caller, name=name, stat=stat, since_review=since_review)
    text = "".join(part.text for part in client.stream(client.worktrees.DiffWorktree, request))
    if as_json:
        print_json({"diff": text})
    elif not text:
        hint(f"{name} has no changes{' since your review' * since_review}.")
    elif sys.stdout.isatty():
        out(painted_diff(text))
    else:
        # Untouched, so that `git apply` can read it.
        sys.stdout.write(text)


@worktrees.command(
    epilog=examples("blitz worktrees merge run-7", "blitz worktrees merge run-7 run-9 --squash --resolve")
)
@click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=complete_runs)
@click.option("--squash", is_flag=True, help="As one commit.")
@click.option("--resolve", is_flag=True, help="Hand any conflicts to the agent, then merge.")
@_message_option
@_force_option
@dir_option
@json_option
def merge(
    names: Sequence[str],
    squash: bool,
    resolve: bool,
    message: str | None,
    force: bool,
    caller: Caller,
    as_json: bool,
) -> int:
    """Merge it into the current branch, all or nothing.

    Its uncommitted work is included, and your own edits stay as they are. If it has a check, that
    must pass on the merged tree. Ctrl+C stops the merge, and closing the terminal does not.

    Several are merged one by one, in order. One that fails is left, and the rest go on.
    """
    client = connect()
    if len(names) > 1:
        if message:
            raise UsageError("-m is the message of one merge. Leave it out, or name one worktree.")
        # A mistyped name merges nothing.
        for name in names:
            client.call(client.worktrees.ListWorktrees, pb.ListWorktreesRequest(caller=caller, name=name))
    request = pb.StartMergeRequest(
        caller=caller,
        squash=squash,
        resolve=resolve,
        message=message and sendable(message),
        force=force,
        interactive=resolve and find_terminal() is not None,
    )
    codes, outcomes = [], []
    for name in dict.fromkeys(names):
        request.name, request.idempotency_key = name, new_key()
        try:
            code, outcome = merge_one(client, request, as_json)
        except BlitzError as error:
            if len(names) == 1:
                raise
            print_error(f"{name}: {error}")
            code, outcome = FAILED, None
        codes.append(code)
        outcomes += [outcome] if outcome else []
        if code == STOPPED:
            break
    if as_json and (outcomes or len(names) > 1):
        print_json(outcomes if len(names) > 1 else outcomes[0])
    elif any(each.commit for each in outcomes):
        hint("To remove merged worktrees: blitz worktrees prune")
    return worst(codes)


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
    "--follow", is_flag=True, help="Have the agent fix what CI and reviewers find, until it is closed."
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
        said += f" To get it back: blitz worktrees restore {removed.worktree.run}"
        said += f"\nIts work is at {removed.saved_ref}."
    if removed.kept_refs:
        said += f"\nThe agent's other work is at {', '.join(removed.kept_refs)}."
    report(removed, said + _build_output(removed.worktree), as_json)


# The other command groups call this `rm`.
worktrees.add_command(remove, "rm")


@worktrees.command(epilog=examples("blitz worktrees restore run-7"))
@_name_argument
@dir_option
@json_option
def restore(name: str, caller: Caller, as_json: bool) -> None:
    """Bring a removed worktree back, ready to merge."""
    client = connect()
    request = pb.RestoreWorktreeRequest(caller=caller, name=name)
    back = client.call(client.worktrees.RestoreWorktree, request).worktree
    report(back, f"Restored {back.name} at {back.path}: {_state(back)[0]}, {size_of(back)}.", as_json)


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


def _build_output(removed: pb.Worktree) -> str:
    return (
        f" Its ignored build output stays for 30 days at {removed.build_output_ref}."
        if removed.build_output_ref
        else ""
    )


def _print_worktrees(found: Sequence[pb.Worktree]) -> None:
    rows: list[list[Cell]] = [
        [each.name, _state(each), verdict_of(each.proof), each.run, size_of(each), each.branch, each.path]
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
