"""What a model would spend its first turns on: a map of the repository, and the files in the prompt."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from blitz.text import sendable
from blitz.v1.events_pb2 import Attachment, MessageQueued
from blitz.words import Sender
from blitzd.fs.files import digest, is_binary, open_regular
from blitzd.fs.repository_map import draw_map, list_shallowest
from blitzd.fs.walking import walk
from blitzd.masking.files import is_secret_file
from blitzd.runs.checkouts import OpenCheckout
from blitzd.runs.lifecycle import LiveRun
from blitzd.tools.read_file import ReadFile

_MAP_BYTES = 1200
_MAX_FILES = 5
_MAX_FILE_BYTES = 8 * 1024
_MAX_BYTES = 16 * 1024
_MAX_WORDS = 200
_WORD = re.compile(r"[\w./@+-]+")
_MAX_NAME_BYTES = 255
_FILE_LIKE = re.compile(r".*[./].*\w|[A-Z]{4,}|[A-Z]\w+file")
# A file with one of these could pass its text off as the user's. The model can still read it.
_OUR_TAGS = re.compile(rb"</?(attachment|blitz)\b", re.IGNORECASE)
_MAP = "The workspace has:\n"
_FILES = "The files that the request names follow, whole, so you need not read them."


async def give_head_start(run: LiveRun, checkout: OpenCheckout) -> None:
    """Queue it with the prompt. A session gets the map once, and a file again only if it has changed."""
    transcript = run.session.transcript
    waiting = transcript.undelivered.values()
    prompt = " ".join(message.text for message in waiting if message.sender == Sender.USER)
    is_given = any(each.sender == Sender.BLITZ and each.text.startswith((_MAP, _FILES)) for each in waiting)
    if not prompt or is_given or ReadFile not in run.config.tools:
        return
    start = _HeadStart(checkout, min(_MAX_BYTES, run.config.model.info.context_window // 2))
    folder = run.config.caller.directory.relative_to(run.config.caller.workspace)
    message = await asyncio.to_thread(start.message, prompt, folder, with_map=not transcript.context.entries)
    if message.text:
        run.log.append(message)


@dataclass(frozen=True)
class _HeadStart:
    checkout: OpenCheckout
    max_bytes: int

    @property
    def _root(self) -> Path:
        return self.checkout.workdir.root

    def message(self, prompt: str, folder: Path, *, with_map: bool) -> MessageQueued:
        words = (word.rstrip(".") for word in _WORD.findall(prompt) if len(word.encode()) <= _MAX_NAME_BYTES)
        names = list(islice(filter(_FILE_LIKE.fullmatch, dict.fromkeys(words)), _MAX_WORDS))
        paths = list_shallowest(self._root, self._is_private) if with_map or names else []
        drawn = draw_map(self._root, paths, _MAP_BYTES) if with_map else ""
        named = dict.fromkeys(filter(None, (self._find(name, folder, paths) for name in names)))
        attachments = list(islice(self._attachments(list(named)), _MAX_FILES))
        parts = [_MAP + drawn.replace("<", "\\<")] * bool(drawn) + [_FILES] * bool(attachments)
        return MessageQueued(sender=Sender.BLITZ, text="\n\n".join(parts), attachments=attachments)

    def _is_private(self, path: str) -> bool:
        return self.checkout.gate.is_private(self._root / path)

    def _find(self, name: str, folder: Path, paths: Sequence[str]) -> str | None:
        """The file at that path, or else the only one with that name. README is README.md too."""
        for root in (self._root, self.checkout.workdir.origin):
            name = name.removeprefix(f"{root}/")
        for path in (str(folder / name), str(Path(name))):
            with suppress(OSError):
                if (self._root / path).is_file() and self._is_listed(path):
                    return path
        name = name.removeprefix("./")
        alike = [path for path in paths if f"/{path}".endswith(f"/{name}") or path.rpartition(".")[0] == name]
        return alike[0] if len(alike) == 1 else None

    def _is_listed(self, path: str) -> bool:
        """Inside the workspace, not ignored by git, and behind no link."""
        return any(
            each.path == path and not each.is_link for each in walk(self._root, self._root, path.startswith)
        )

    def _attachments(self, paths: Sequence[str]) -> Iterator[Attachment]:
        workdir, room = self.checkout.workdir, self.max_bytes
        for path in paths:
            if is_secret_file(path) or self._is_private(path):
                continue
            with suppress(OSError, UnicodeDecodeError), open_regular(self._root / path) as file:
                content = file.read(_MAX_FILE_BYTES + 1)
                fits = 0 < len(content) <= min(_MAX_FILE_BYTES, room) and not _OUR_TAGS.search(content)
                if fits and not is_binary(content) and workdir.seen.get(path) != digest(content):
                    workdir.secrets.refresh([self._root / path])
                    text = workdir.secrets.for_model(content.decode("utf-8-sig").replace("\r\n", "\n"))
                    room -= len(content)
                    yield Attachment(
                        path=sendable(path), text=text.removesuffix("\n"), digest=digest(content)
                    )
