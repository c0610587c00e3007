"""Files that a message names as @path."""

import re
from itertools import islice
from pathlib import Path

from blitz.media import type_of
from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import Attachment
from blitzd.core.files import digest, is_binary, open_regular
from blitzd.formats.media_file import MediaFile
from blitzd.system.masking.secrets import Secrets
from blitzd.system.workspace import Shell

_MAX_BYTES = 256 * 1024
_MAX_FILES = 50
_MAX_LISTED = 500

_MENTION = re.compile(r"""(?<![^\s(\[])@(?:"([^"\n]{1,1024})"|([^\s"]{1,1024}))""")
_PUNCTUATION = ".,;:!?)]'"


def attach_mentions(text: str, shell: Shell) -> tuple[list[Attachment | MediaFile], list[str]]:
    """The attachments, those still to be made of media, and a warning for each that was cut or not found."""
    attachments: dict[Path, Attachment | MediaFile] = {}
    warnings = []
    for name in islice(dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(text)), 1000):
        try:
            path = _find(name, shell)
            if path is None:
                # Without a slash or such an ending it is more likely a decorator or a person's handle.
                if "/" in name or type_of(name.rstrip(_PUNCTUATION)):
                    warnings.append(f"@{one_line(name, 80)} was not attached: there is no such file.")
            elif len(attachments) == _MAX_FILES:
                warnings.append(f"Only the first {_MAX_FILES} @paths were attached.")
                break
            elif path not in attachments:
                attachments[path], warning = _attach(path, shell.workspace)
                warnings += [f"@{name} {warning}."] if warning else []
        except OSError as error:
            warnings.append(f"@{one_line(name, 80)} was not attached: {error.strerror}.")
    secrets = Secrets([shell.workspace], shell.env, workspace=shell.workspace)
    for path, attachment in attachments.items():
        if isinstance(attachment, Attachment):
            secrets.refresh([path])
            attachment.text = secrets.for_model(attachment.text)
    return list(attachments.values()), warnings


def _find(name: str, shell: Shell) -> Path | None:
    for spelling in filter(None, (name, name.rstrip(_PUNCTUATION))):
        for path in (shell.path(spelling), shell.workspace / spelling):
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
