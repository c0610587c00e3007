"""Giving the model a subfolder's instructions, or a rule for some paths, once it touches a file there."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import MessageQueued
from blitz.words import Sender
from blitzd.library.instructions import Instruction, InstructionReader
from blitzd.runs.first_events import notices
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.session_hooks import note_loaded
from blitzd.sandbox.workdir import Workdir


@dataclass
class FolderInstructions:
    """A `Preparation`. Its fields only save reading again: the context says what the model has been given."""

    run: LiveRun
    workdir: Workdir
    _files_seen: int = 0
    _by_folder: dict[Path, Sequence[Instruction]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        config = self.run.config
        self._reader = InstructionReader(config.caller, config.policy.gate.is_private)
        self._by_folder = dict.fromkeys(self._reader.first_folders, ())
        self._by_folder[Path()] = [each for each in config.instructions if each.paths]

    @property
    def is_due(self) -> bool:
        return len(self.run.session.transcript.touched) > self._files_seen

    async def prepare(self) -> None:
        transcript = self.run.session.transcript
        files = [Path(name) for name in transcript.touched[self._files_seen :] if not name.startswith("/")]
        self._files_seen = len(transcript.touched)
        for folder in dict.fromkeys(above for file in files for above in reversed(file.parents)):
            if folder not in self._by_folder:
                worktree = self.workdir.root if self.run.record.worktree else None
                found = await asyncio.to_thread(self._reader.in_folder, folder, worktree)
                self._by_folder[folder] = found.found
                if found.warnings:
                    self.run.log.append(*notices(found.warnings))
        for each in (each for listed in self._by_folder.values() for each in listed):
            if any(map(each.covers, files)) and (message := self._message(each)):
                self.run.log.append(message)
                await note_loaded(self.run, each, "path_glob_match" if each.paths else "nested_traversal")

    def _message(self, instruction: Instruction) -> MessageQueued | None:
        """None if the model has these words for these files already."""
        transcript, words = self.run.session.transcript, instruction.key
        if any(each.key == words for each in self.run.config.instructions if not each.paths):
            return None
        held = [each.standing for each in transcript.context.entries]
        held += [each.standing for each in transcript.undelivered.values()]
        given = dict(each.partition("\n")[::2] for each in held if each)
        path, workspace = instruction.path, self.run.config.caller.workspace
        shown = path.relative_to(workspace) if path.is_relative_to(workspace) else self.workdir.relative(path)
        files = ", ".join(instruction.paths) or "the files"
        files += f" in {instruction.folder}/" if instruction.folder.parts else ""
        name = one_line(sendable(f"{shown}, for {files}"), 1000)
        if given.get(name) == words:
            return None
        if twin := next((other for other in given if given[other] == words), None):
            text = f"The user's instructions in {name}, are the same as those in {twin}."
        else:
            replaces = ", in place of the earlier ones" * (name in given)
            text = f"The user's instructions for {files}{replaces}:\n\n{instruction.tagged(shown)}"
        return MessageQueued(sender=Sender.BLITZ, text=sendable(text), standing=f"{name}\n{words}")
