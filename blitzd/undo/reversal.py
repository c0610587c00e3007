"""Working out what takes changes back, and doing it all or not at all."""

import re
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from blitzd.undo.archive import Archive, FileStates
from blitzd.undo.changes import (
    NO_FOLDER,
    Change,
    GitChange,
    GoneError,
    Role,
    Roles,
    Snapshot,
    State,
    folders_above,
    in_git_dir,
    is_built,
    is_object,
    joined_by_name,
)
from blitzd.undo.refs import INDEX, STASH, TIMEOUT_SECONDS, Repository, git_program
from blitzd.undo.tree import Tree, is_file

_KEPT = "refs/blitz/undone/"
_NESTED_OBJECT = re.compile(r"(.*\.git(/modules/.+?)?)/objects/")
_NESTED_HEAD = re.compile(r"(.+\.git|.*\.git/modules/.+)/HEAD")


def git_steps(
    history: Sequence[GitChange], repository: Repository, label: str, *, keeps_commits: bool
) -> tuple[list[GitChange], list[str]]:
    """The steps that take back changes to refs and the index, and warnings. Others' later changes stay."""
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
        earlier, is_whole = _value_without(name, changes, present)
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


def _value_without(name: str, changes: Sequence[GitChange], value: str) -> tuple[str, bool]:
    """A ref's or index entry's value without these changes, and whether all could be taken out."""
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
    """Whether a ref is left alone: it was fetched, or its new commits were pushed or may have been merged."""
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


class EditedError(Exception):
    """Going back would overwrite what someone else did to these paths."""

    def __init__(self, *paths: str) -> None:
        self.paths = paths


@dataclass
class Reversal:
    """One undo in one checkout: `plan`, `prepare`, then `apply`. Every method may block."""

    root: Path
    archive: Archive
    env: Mapping[str, str]
    label: str = "undo"
    """Goes into the name of the backup of a file or a branch that can't be put back in place."""
    keeps_commits: bool = False
    """A branch that has only gained commits stays as it is."""
    warnings: list[str] = field(default_factory=list)
    _packs: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._tree, self._roles = Tree(self.root), Roles.of(self.root)
        self._states = FileStates(self._tree, self.archive)

    @cached_property
    def _repository(self) -> Repository:
        return Repository(self._roles, self.env)

    def plan(self, history: Sequence[Snapshot]) -> Snapshot:
        """The steps back, each from the present state. Changes nothing. Raises EditedError or GoneError."""
        with self._tree.made_readable({name for each in history for name in each.folders}) as unreadable:
            return self._plan(history, unreadable)

    def _plan(self, history: Sequence[Snapshot], unreadable: Mapping[str, int]) -> Snapshot:
        if any(name.startswith(".git/") and mode for each in history for name, mode in each.folders.items()):
            self._roles = Roles.of(self.root, had_git_folder=True)
        steps: list[Change] = []
        edited: list[str] = []
        for _, changes in sorted(joined_by_name(change for each in history for change in each.files).items()):
            try:
                steps += self._steps_for(changes)
            except EditedError as error:
                edited += error.paths
        steps = [step for step in steps if step.before != step.after]
        in_use = self._repositories_in_use(steps)
        if next((each.folders[".git"] for each in history if ".git" in each.folders), None) == NO_FOLDER:
            self.warnings.append("The run made this folder a git repository, and it stays one.")
            in_use += (".git/",)
        steps = self._restorable(
            _sparing_objects([step for step in steps if not step.path.startswith(in_use)])
        )
        removed = {step.path for step in steps if step.after is None}
        for step in (step for step in steps if step.after):
            edited += (path for path in self._in_the_way(step.path) if path not in removed)
        if edited:
            raise EditedError(*sorted(set(edited)))
        folders, present = self._folders_for(history, steps, in_use, unreadable)
        self._packs = [each.pack for each in history if each.pack]
        git: list[GitChange] = []
        if changes_to_git := [change for each in history for change in each.git]:
            git, warnings = git_steps(
                changes_to_git, self._repository, self.label, keeps_commits=self.keeps_commits
            )
            self.warnings += warnings
        return Snapshot(steps, folders, git, present_folders=present)

    def prepare(self, plan: Snapshot) -> Snapshot:
        """Archive the content that the steps will replace, so that the undo can be redone."""
        with self._tree.made_readable(plan.folders):
            steps = [self._prepared(step) for step in plan.files]
        if plan.git and self._roles.own:
            self._repository.repair(self._readable_packs())
        return replace(plan, files=steps)

    def apply(self, prepared: Snapshot) -> None:
        """If a step fails, the others are taken back."""
        done: list[Change] = []
        try:
            for step in self._in_order(prepared):
                self._states.put(step.path, step.after)
                done.append(step)
            self._restore_rest(prepared)
        except Exception:
            self._unlock(prepared)
            for step in reversed(done):
                self._states.put(step.path, step.before)
            self._put_folders(prepared.present_folders, prepared.folders)
            with suppress(Exception):
                self._repository.put([step._replace(after=step.before) for step in prepared.git])
            raise

    def resume(self, prepared: Snapshot) -> None:
        """Finish what a dead daemon had begun. A file that someone has edited since stays."""
        for step in self._in_order(prepared):
            with suppress(OSError, GoneError):
                if self._states.is_now(step.path, step.before):
                    self._states.put(step.path, step.after)
        self._restore_rest(prepared)

    def _prepared(self, step: Change) -> Change:
        if not self._states.is_now(step.path, step.before):
            raise EditedError(step.path)
        if step.before and (info := self._tree.stat(step.path)):
            is_spare = is_built(step.path)
            kept, _ = self._states.keep(step.path, info, link=True, spare=is_spare, sync=not is_spare)
            return step._replace(before=kept)
        return step

    def _in_order(self, prepared: Snapshot) -> Iterator[Change]:
        self._unlock(prepared)
        # Deletions first, since a file may be taking a folder's place, or the other way round.
        return iter(sorted(prepared.files, key=lambda step: step.after is not None))

    def _folders_for(
        self,
        history: Sequence[Snapshot],
        steps: Sequence[Change],
        in_use: tuple[str, ...],
        unreadable: Mapping[str, int],
    ) -> tuple[dict[str, int], dict[str, int]]:
        """The folders' final modes and their present ones, where they differ or a step needs write access."""
        earlier = {name: mode for each in reversed(history) for name, mode in each.folders.items()}
        parents = {step.path.rpartition("/")[0] for step in steps} - {""}
        folders, present = {}, {}
        for name in sorted({*earlier, *parents}):
            now = unreadable.get(name) or self._tree.folder_mode(name)
            mode = earlier.get(name, now)
            # Git may rely on an empty folder among those that undo leaves to it.
            is_left = name.startswith(in_use) or self._roles.role(f"{name}/") is not Role.FILE
            if mode == NO_FOLDER and is_left:
                continue
            if mode != now or (name in parents and now and now & stat.S_IRWXU != stat.S_IRWXU):
                folders[name], present[name] = mode, now
        return folders, present

    def _unlock(self, prepared: Snapshot) -> None:
        for name in sorted(prepared.folders):
            with suppress(OSError):
                if (mode := self._tree.folder_mode(name)) and mode & stat.S_IRWXU != stat.S_IRWXU:
                    self._tree.make_folder(name, mode | stat.S_IRWXU)

    def _put_folders(self, modes: Mapping[str, int], replaced: Mapping[str, int]) -> None:
        """Set folder modes. A folder that should go stays as it was if it holds someone else's files."""
        for name, mode in sorted(modes.items(), reverse=True):
            if mode == NO_FOLDER:
                with suppress(OSError):
                    self._tree.remove_folder(name)
            if mode or (mode := self._tree.folder_mode(name) and replaced.get(name, NO_FOLDER)):
                with suppress(OSError):
                    self._tree.make_folder(name, mode)

    def _restore_rest(self, prepared: Snapshot) -> None:
        self._put_folders(prepared.folders, prepared.present_folders)
        if prepared.git and self._roles.own:
            self._repository.repair([])
            self._repository.put(prepared.git)

    def _readable_packs(self) -> Iterator[bytes]:
        for pack in self._packs:
            with suppress(GoneError):
                yield self.archive.read(pack)

    def _repositories_in_use(self, steps: Sequence[Change]) -> tuple[str, ...]:
        """The git directories that these steps would delete, and that someone has since stored objects in."""
        removed = {step.path for step in steps if step.after is None}
        folders = sorted(match[1] for path in removed if (match := _NESTED_HEAD.fullmatch(path)))
        in_use = [
            folder
            for folder in folders
            if any(
                is_object(name) and is_file(info) and name not in removed
                for name, info in self._tree.walk(f"{folder}/objects")
            )
        ]
        self.warnings += (f"{folder} has gained commits since, so it stays." for folder in in_use)
        return tuple(f"{folder}/" for folder in in_use)

    def _steps_for(self, changes: Sequence[Change]) -> list[Change]:
        first, last = changes[0], changes[-1]
        if self._roles.role(last.path) is Role.STORE:
            was_there = next(filter(None, (change.before for change in changes)), None)
            is_log = "/logs/" in last.path and last.after is not None
            is_free = not is_log and not self._in_the_way(last.path)
            is_damaged = is_free and self._states.is_now(last.path, last.after)
            return [Change(last.path, last.after, was_there, True)] if was_there and is_damaged else []
        try:
            return [self._step_back(changes)]
        except EditedError:
            if not last.is_ignored:
                raise
        if first.before is None or is_built(first.path) or in_git_dir(first.path):
            return []
        aside = f"{first.path}.before-{self.label}"
        self.warnings.append(f"{first.path} has changed since, so its earlier content is in {aside}.")
        return [] if self._tree.stat(aside) else [Change(aside, None, first.before, True)]

    def _step_back(self, changes: Sequence[Change]) -> Change:
        last = changes[-1]
        try:
            known = [each for each in (last.after, last.before) if self._states.is_now(last.path, each)]
            state = now = known[0] if known else self._states.now(last.path, self._tree.stat(last.path))
        except OSError:
            raise EditedError(last.path) from None
        for change in reversed(changes):
            if state in (change.after, change.before):
                state = change.before
            elif change is last and not change.is_shared:
                raise EditedError(last.path)
            else:
                state = self._without(change, state)
        return Change(last.path, now, state, last.is_ignored)

    def _without(self, change: Change, state: State | None) -> State:
        """Take a change out of a file that someone else went on to edit."""
        before, after = change.before, change.after
        if not (state and before and after):
            raise EditedError(change.path)
        sides = {"now": state, "after": after, "before": before}
        if any(stat.S_ISLNK(side.mode) or not side.is_hashed for side in sides.values()):
            raise EditedError(change.path)
        with tempfile.TemporaryDirectory() as folder:
            for name, side in sides.items():
                Path(folder, name).write_bytes(self.archive.content_of(side))
            command = [git_program(self.env, self.root), "merge-file", "-p", *sides]
            merge = subprocess.run(command, cwd=folder, env={}, capture_output=True, timeout=TIMEOUT_SECONDS)
        if merge.returncode:
            raise EditedError(change.path)
        return State(before.mode if state.mode == after.mode else state.mode, self.archive.keep(merge.stdout))

    def _restorable(self, steps: Sequence[Change]) -> list[Change]:
        """The steps whose content is still kept. Only a missing small source file raises GoneError."""
        can_restore = self._states.can_restore
        gone = {step.path: step for step in steps if step.after and not can_restore(step.path, step.after)}
        if any(step.after and step.after.is_hashed and not is_built(path) for path, step in gone.items()):
            raise GoneError
        if lost := [path for path in gone if not is_built(path)]:
            self.warnings.append(f"These can't be brought back: {', '.join(lost[:20])}.")
        if built := len(gone) - len(lost):
            self.warnings.append(
                f"{built:,} files of builds or installed packages were not kept. Build or install again."
            )
        return [step for step in steps if step.path not in gone]

    def _in_the_way(self, path: str) -> list[str]:
        """What would have to go for a file to be written here."""
        for above in reversed(folders_above(path)):
            if (info := self._tree.stat(above)) and not stat.S_ISDIR(info.st_mode):
                return [above]
        info = self._tree.stat(path)
        if info is None or is_file(info):
            return []
        if not stat.S_ISDIR(info.st_mode):
            return [path]
        return [name for name, inner in self._tree.walk(path) if not stat.S_ISDIR(inner.st_mode)]


def _sparing_objects(steps: Sequence[Change]) -> list[Change]:
    """Keep a nested repository's new objects, which later commits may need, unless all of it goes."""
    removed = {step.path for step in steps if step.after is None}
    return [
        step
        for step in steps
        if step.after or not (match := _NESTED_OBJECT.match(step.path)) or f"{match[1]}/HEAD" in removed
    ]
