"""The kinds of file that are not text, and that a model can be shown."""

from pathlib import PurePath

PDF = "application/pdf"
WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"

VIEWERS = {
    "image": "view_image",
    "pdf": "view_document",
    "word": "view_document",
    "audio": "view_media",
    "video": "view_media",
}
"""Kind of media -> the tool that views it."""

# Not the system's table, which differs between machines and takes TypeScript for video.
_TYPES = {
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "bmp", "tiff", "avif")},
    **{f".{name}": f"audio/{name}" for name in ("wav", "flac", "ogg", "opus", "aac", "aiff")},
    **{f".{name}": f"video/{name}" for name in ("mp4", "webm")},
    ".jpg": "image/jpeg",
    ".tif": "image/tiff",
    ".ico": "image/x-icon",
    ".pdf": PDF,
    ".docx": WORD,
    ".mp3": "audio/mpeg",
    ".m4a": "audio/mp4",
    ".m4v": "video/mp4",
    ".mov": "video/quicktime",
    ".mkv": "video/x-matroska",
    ".avi": "video/x-msvideo",
}
_ALIASES = {"audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav", "audio/wave": "audio/wav"}


def type_of(name: str, declared: str = "") -> str:
    """The media type of a file, or "" if a model can't be shown it."""
    declared = declared.partition(";")[0].strip().lower()
    if kind_of(declared):
        return _ALIASES.get(declared, declared)
    return _TYPES.get(PurePath(name).suffix.lower(), "")


def kind_of(media_type: str) -> str:
    """The key of VIEWERS for a media type, or ""."""
    family = media_type.partition("/")[0]
    if family in ("image", "audio", "video") and not media_type.endswith("+xml"):
        return family
    return {PDF: "pdf", WORD: "word"}.get(media_type, "")
