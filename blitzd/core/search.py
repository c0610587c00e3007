"""What ranked search can find."""

from enum import StrEnum


class SearchKind(StrEnum):
    """Indexes hold each by its position, so a change here takes a new version of them."""

    FILE = "file"
    PDF = "pdf"
    NOTEBOOK = "notebook"
    SESSION = "session"
    NOTE = "note"
