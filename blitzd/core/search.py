"""What ranked search can find."""

from enum import StrEnum


class SearchKind(StrEnum):
    """Indexes store a kind as its position here, so a change needs a new index version."""

    FILE = "file"
    PDF = "pdf"
    NOTEBOOK = "notebook"
    SESSION = "session"
    NOTE = "note"
