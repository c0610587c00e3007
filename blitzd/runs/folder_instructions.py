"""Giving the model a subfolder's instructions, or a rule for some paths, once it touches a file there."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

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
            if any(map(each.covers, files)) and not self._is_given(each):
                self.run.log.append(
                    MessageQueued(sender=Sender.BLITZ, text=self._text(each), standing=each.key)
                )
                await note_loaded(self.run, each, "path_glob_match" if each.paths else "nested_traversal")

    def _is_given(self, instruction: Instruction) -> bool:
        transcript, key = self.run.session.transcript, instruction.key
        return (
            any(entry.standing == key for entry in transcript.context.entries)
            or any(message.standing == key for message in transcript.undelivered.values())
            or any(each.key == key for each in self.run.config.instructions if not each.paths)
        )

    def _text(self, instruction: Instruction) -> str:
        path, workspace = instruction.path, self.run.config.caller.workspace
        shown = path.relative_to(workspace) if path.is_relative_to(workspace) else self.workdir.relative(path)
        files = ", ".join(instruction.paths) or "the files"
        where = f" in {instruction.folder}/" if instruction.folder.parts else ""
        return f"The user's instructions for {files}{where}:\n\n{instruction.tagged(shown)}"
