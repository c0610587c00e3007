"""An MCP server's results, as text and images."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from blitz.text import sendable
from blitz.v1.events_pb2 import Media

if TYPE_CHECKING:
    from mcp.types import BlobResourceContents, CallToolResult, TextResourceContents


@dataclass
class Content:
    texts: list[str] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.texts) or "(no content)"

    def add_result(self, result: "CallToolResult") -> None:
        for block in result.content:
            if block.type == "text":
                self.texts.append(block.text)
            elif block.type == "resource":
                self.texts.append(f"[Resource {block.resource.uri}]")
                self.add_resources([block.resource])
            elif block.type == "resource_link":
                self.texts.append(f"[Resource {block.uri}: {block.description or block.name}]")
            else:
                self._add_bytes(block.data, block.mime_type)
        structured = result.structured_content
        # Most servers repeat structured content as text: as JSON, or bare if the SDK wrapped a string.
        is_repeated = any(map(_looks_like_json, self.texts)) or structured == {
            "result": "\n".join(self.texts)
        }
        if structured is not None and not is_repeated:
            self.texts.append(json.dumps(structured, ensure_ascii=False))

    def add_resources(self, contents: Iterable["TextResourceContents | BlobResourceContents"]) -> None:
        for each in contents:
            if hasattr(each, "text"):
                self.texts.append(each.text)
            else:
                self._add_bytes(each.blob, each.mime_type or "application/octet-stream")

    def _add_bytes(self, encoded: str, media_type: str) -> None:
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            self.texts.append(f"[{media_type}, which is not valid base64]")
            return
        if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
            self.texts.append(data.decode(errors="replace"))
        elif media_type.startswith("image/"):
            self.texts.append(f"[{media_type}, {len(data):,} bytes]")
            self.media.append(Media(media_type=sendable(media_type), data=data))
        else:
            self.texts.append(f"[{media_type}, {len(data):,} bytes, which can't be shown]")


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[")) and text.rstrip().endswith(("}", "]")) and '"' in text
