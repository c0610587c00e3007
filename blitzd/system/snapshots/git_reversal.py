"""Working out what takes back changes to refs, the stash and the index. It blocks."""

from collections.abc import Mapping, Sequence

from blitzd.system.snapshots.changes import GitChange
from blitzd.system.snapshots.repository import INDEX, STASH, Repository

_KEPT = "refs/blitz/undone/"


def git_steps(
    history: Sequence[GitChange], repository: Repository, label: str, *, keeps_commits: bool
) -> tuple[list[GitChange], list[str]]:
    """The steps back, and warnings. What someone else has changed since stays as they left it."""
    if repository.roles.own is None:
        return [], ["The repository is gone, so its branches were not restored."]
    now = repository.refs()
    if any(change.name.startswith(INDEX) for change in history):
        now |= repository.index()
    by_name: dict[str, list[GitChange]] = {}
    for change in history:
        by_name.setdefault(change.name, []).append(change)
    steps, warnings, staying = [], [], set()
    for name, changes in by_name.items():
        present = now.get(name, "")
        earlier, is_whole = _back(name, changes, present)
        is_ref = name.startswith("refs/") and name != STASH
        if is_ref and not is_whole:
            staying.add(name)
            if (
                (old := changes[0].before)
                and not old.startswith("ref: ")
                and not repository.is_ancestor(old, present)
            ):
                kept = f"{_KEPT}{label}/{name.removeprefix('refs/')}"
                steps.append(GitChange(kept, now.get(kept, ""), old))
                warnings.append(f"{name} has moved since, so it stays. Its earlier commit is at {kept}.")
        elif is_ref and _stays(name, earlier, present, now, repository, keeps_commits):
            staying.add(name)
        elif earlier != present:
            steps.append(GitChange(name, present, earlier))
    if now.get("HEAD", "").removeprefix("ref: ") in staying:
        steps = [step for step in steps if step.name != "HEAD" and not step.name.startswith(INDEX)]
    return steps, warnings


def _back(name: str, changes: Sequence[GitChange], value: str) -> tuple[str, bool]:
    """Its value without these changes, and whether all could be taken out."""
    for change in reversed(changes):
        if name == STASH:
            old, new = change.before.splitlines(keepends=True), change.after.splitlines(keepends=True)
            entries = value.splitlines(keepends=True)
            later = [entry for entry in entries if entry not in old and entry not in new]
            value = "".join([*later, *(entry for entry in old if entry in entries or entry not in new)])
        elif value in (change.after, change.before):
            value = change.before
        else:
            return value, False
    return value, True


def _stays(
    name: str, earlier: str, present: str, now: Mapping[str, str], repository: Repository, keeps_commits: bool
) -> bool:
    """What was fetched stays, and so do commits that have been pushed or may have been merged."""
    if not present or present == earlier or present.startswith("ref: "):
        return False
    if name.startswith("refs/remotes/"):
        return True
    is_pushed = any(other.startswith("refs/remotes/") and now[other] == present for other in now)
    has_upstream = any(
        other.startswith("refs/remotes/") and other.endswith(name.removeprefix("refs/heads")) for other in now
    )
    is_shared = keeps_commits or (is_pushed and has_upstream)
    return is_shared and bool(earlier) and repository.is_ancestor(earlier, present)
