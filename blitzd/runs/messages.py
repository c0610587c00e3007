"""From what a person writes, names as @path and attaches, to the message that is logged."""

import asyncio
import re
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from blitz.errors import UsageError
from blitz.media import kind_of, type_of
from blitz.text import one_line, sendable
from blitz.transport import MAX_PROMPT_BYTES
from blitz.v1.events_pb2 import Attachment, Media, MessageQueued
from blitz.v1.run_service_pb2 import Upload
from blitz.words import Sender
from blitzd.core.caller import Caller
from blitzd.core.errors import ToolError
from blitzd.core.model import (
    MEDIA_NOUNS,
    REQUEST_BYTES,
    ModelInfo,
    UserMessage,
    media_room,
    media_size,
    without_media,
)
from blitzd.formats.media_file import MediaFile
from blitzd.fs.files import digest, is_binary, open_regular
from blitzd.library.invocations import Expansion
from blitzd.library.names import resolve
from blitzd.masking.secrets import Secrets

MAX_MEDIA_FILES = 10

_USUAL_ROOM = 240_000


_MAX_BYTES = 256 * 1024
_MAX_FILES = 50
_MAX_LISTED = 500

_MENTION = re.compile(r"""(?<![^\s(\[])@(?:"([^"\n]{1,1024})"|([^\s"]{1,1024}))""")
# Where an @ more likely starts a decorator: in a fence, between backticks, or alone on a line above code.
_CODE = re.compile(
    r"^ *```(?s:.*?)(?:^ *```|\Z)|`[^`\n]+`|^[ \t]*@[\w.]+\n(?=[ \t]*(?:@|\w+ ))", re.MULTILINE
)
_PUNCTUATION = ".,;:!?)]'"


_ADDRESS = re.compile(r"\s*@([\w.:-]*\w)[,:]?(?:\s+|\Z)")


async def attach_media(media_file: MediaFile, reader: ModelInfo | None) -> tuple[Attachment, list[str]]:
    """With any warning. Raises ToolError or OSError."""
    match kind_of(media_file.media_type):
        case "image":
            shown = await media_file.picture()
        case "pdf" | "word":
            input_media, room = (
                (reader.input_media, media_room(reader)) if reader else (frozenset(MEDIA_NOUNS), _USUAL_ROOM)
            )
            shown = await media_file.document(input_media, room)
        case "audio" | "video":
            shown = await media_file.recording()
        case _:
            raise ToolError("It is no picture, PDF, Word file, audio or video.")
    cut = f"Of {media_file.name}, the model is given {shown.brief}, and told how to go on."
    return Attachment(path=media_file.name, text=shown.text, media=shown.media), [
        cut
    ] if shown.is_partial else []


def fit_media(attachments: list[Attachment], model: ModelInfo) -> tuple[list[Attachment], list[str]]:
    """Without the media that this model can't be given, and with a warning for each that is lost."""
    warnings = []
    room, request_room = media_room(model), REQUEST_BYTES

    def why_not(media: Media) -> str | None:
        nonlocal room, request_room
        if (kind := kind_of(media.media_type)) not in model.input_media:
            cause = f"it takes no {MEDIA_NOUNS[kind]}"
            remedy = "Choose another model, or if this one does, set `input_media` in [model_settings]."
        elif media_size([media]) > max(room, 0) or len(media.data) > request_room:
            cause, remedy = "it has no room for so much", "Attach less at a time."
        else:
            room, request_room = room - media_size([media]), request_room - len(media.data)
            return None
        if not media.text:
            warnings.append(f"{model.name} is not given {media.name}: {cause}. {remedy}")
        return f"[It is left out, and you should say so. This model can't be given it: {cause}.]"

    fitted = []
    for each in attachments:
        left = without_media(UserMessage(each.text, each.media), why_not)
        fitted.append(Attachment(path=each.path, text=left.text, digest=each.digest, media=left.media))
    return fitted, warnings


def attach_mentions(
    text: str, caller: Caller, may_attach: Callable[[Path], bool] = lambda _: True
) -> tuple[list[Attachment | MediaFile], list[str]]:
    """The attachments, those still to be made of media, and a warning for each that was cut or not found."""
    attachments: dict[Path, Attachment | MediaFile] = {}
    warnings = []
    prose = {quoted or bare for quoted, bare in _MENTION.findall(_CODE.sub(" ", text))}
    for name in islice(dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(text)), 1000):
        try:
            path = _find(name, caller)
            if path is None:
                if name in prose and "(" not in name:
                    warnings.append(f"@{one_line(name, 80)} was not attached: there is no such file.")
            elif len(attachments) == _MAX_FILES:
                warnings.append(f"Only the first {_MAX_FILES} @paths were attached.")
                break
            elif not may_attach(path):
                warnings.append(f"@{one_line(name, 80)} was not attached: the model may not read it.")
            elif path not in attachments:
                attachments[path], warning = _attach(path, caller.workspace)
                warnings += [f"@{name} {warning}."] if warning else []
        except OSError as error:
            warnings.append(f"@{one_line(name, 80)} was not attached: {error.strerror}.")
    secrets = Secrets([caller.workspace], caller.env, workspace=caller.workspace)
    for path, attachment in attachments.items():
        if isinstance(attachment, Attachment):
            secrets.refresh([path])
            attachment.text = secrets.for_model(attachment.text)
    return list(attachments.values()), warnings


def _find(name: str, caller: Caller) -> Path | None:
    for spelling in filter(None, (name, name.rstrip(_PUNCTUATION))):
        for path in (caller.path(spelling), caller.workspace / spelling):
            if path.is_file() or path.is_dir():
                return path.resolve()
    return None


def _attach(path: Path, workspace: Path) -> tuple[Attachment | MediaFile, str]:
    shown = sendable(str(path.relative_to(workspace) if path.is_relative_to(workspace) else path))
    if path.is_dir():
        children = islice(path.iterdir(), _MAX_LISTED)
        names = sorted(f"{child.name}/" if child.is_dir() else child.name for child in children)
        return Attachment(path=f"{shown}/", text=sendable("\n".join(names))), ""
    if media_type := type_of(path.name):
        return MediaFile(shown, media_type, path), ""
    with open_regular(path) as file:
        content = file.read(_MAX_BYTES + 1)
    if is_binary(content):
        return Attachment(path=shown, text="[Not shown: it is not text.]"), "was not attached: it is not text"
    text = content[:_MAX_BYTES].decode("utf-8-sig", "replace")
    if len(content) > _MAX_BYTES:
        return Attachment(path=shown, text=f"{text}\n[Cut here, at 256 KiB.]"), "was cut to its first 256 KiB"
    return Attachment(path=shown, text=text, digest=digest(content)), ""


@dataclass(frozen=True)
class PreparedMessage:
    """A message, and the warnings about what it attaches."""

    message: MessageQueued
    warnings: Sequence[str] = ()

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def whole(self) -> str:
        return self.message.text

    def invoking(self, expansion: Expansion | None) -> "PreparedMessage":
        """With what its /NAME stands for."""
        if expansion is None:
            return self
        message = MessageQueued(invocation=expansion.invocation, standing=expansion.standing)
        message.MergeFrom(self.message)
        return PreparedMessage(message, [*self.warnings, *expansion.warnings])

    def for_model(self, model: ModelInfo | None) -> "PreparedMessage":
        """With only the media that the model can be given, if that is known."""
        if not model or self.message.agent or not any(each.media for each in self.message.attachments):
            return self
        attachments, warnings = fit_media(list(self.message.attachments), model)
        message = deepcopy(self.message)
        del message.attachments[:]
        message.attachments.extend(attachments)
        return PreparedMessage(message, [*self.warnings, *warnings])


@dataclass(frozen=True)
class UserInput:
    """A person's text, and data after it in which an @ means nothing."""

    text: str
    data: str = ""
    uploads: Sequence[Upload] = ()

    def __post_init__(self) -> None:
        if len(self.whole.encode()) > MAX_PROMPT_BYTES:
            raise UsageError("the prompt is over 8 MiB. Put the text in a file, and name the file.")
        if not self.whole.strip():
            raise UsageError("the prompt is empty. Say what to do.")
        if len(self.uploads) > MAX_MEDIA_FILES:
            raise UsageError(
                f"a message takes {MAX_MEDIA_FILES} pictures, documents or recordings. Send fewer."
            )

    @property
    def whole(self) -> str:
        return f"{self.text}\n\n{self.data}" if self.data else self.text

    def addressed(self, agents: Callable[[], Collection[str]]) -> str | None:
        """The agent that it names with a leading @, if that is one of `agents`."""
        address = _ADDRESS.match(self.text)
        names = agents() if address else ()
        name = resolve(address[1].lower(), names) if address else ""
        return name if name in names else None

    async def prepare(
        self, caller: Caller, reader: ModelInfo | None, agent: str | None = None
    ) -> PreparedMessage:
        """`reader` is the model that will read it, if that is known. `agent` is the one that it addresses."""
        if agent and not without_address(self.whole).strip():
            raise UsageError(f"say what {agent} should do, after its name.")
        text = sendable(without_address(self.text) if agent else self.text)
        mentioned, warnings = await asyncio.to_thread(attach_mentions, text, caller)
        files = [*(_media_file(each, caller) for each in self.uploads), *mentioned]
        attachments, more = await attached(files, None if agent else reader)
        message = MessageQueued(
            sender=Sender.USER, text=sendable(self.whole), attachments=attachments, agent=agent
        )
        return PreparedMessage(message, [*warnings, *more])


def _media_file(upload: Upload, caller: Caller) -> MediaFile:
    source = caller.path(upload.path) if upload.HasField("path") else upload.data
    name = one_line(sendable(upload.name or upload.path or "upload"), 1024)
    return MediaFile(name, type_of(upload.path or name, upload.media_type), source)


async def attached(
    files: Sequence[Attachment | MediaFile], reader: ModelInfo | None
) -> tuple[list[Attachment], list[str]]:
    attachments, warnings, media_files = [], [], 0
    for file in files:
        if isinstance(file, Attachment):
            attachments.append(file)
            continue
        try:
            media_files += 1
            if media_files > MAX_MEDIA_FILES:
                raise ToolError(f"A message takes {MAX_MEDIA_FILES} pictures, documents or recordings.")
            attachment, cuts = await attach_media(file, reader)
        except (ToolError, OSError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            if isinstance(file.source, bytes):
                # The model could never come by it later, as it can by a file.
                raise UsageError(f"{file.name} can't be attached. {cause}") from None
            attachment = Attachment(path=file.name, text=f"[Not shown. {cause}]")
            cuts = [f"{file.name} was not attached. {cause}"]
        attachments.append(attachment)
        warnings += cuts
    return attachments, warnings


def without_address(text: str) -> str:
    address = _ADDRESS.match(text)
    return text[address.end() :] if address else text
