"""Pictures, in a form and a size that every provider takes."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from blitz.text import one_line
from blitz.v1.events_pb2 import Media

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "ICO", "AVIF")
# Providers scale down what is larger, or refuse it.
MAX_SIDE = 1568
_MAX_BYTES = 2**20
MAX_PIXELS = 80_000_000
MAX_PICTURES = 10


def picture(content: bytes) -> Media:
    """Convert an image for a model. Blocks. Raises ValueError, with a cause that can follow a colon."""
    # Slow to import, and most sessions hold no picture.
    from PIL import Image, ImageFile

    # Accept truncated files, as browsers do, and bad checksums on metadata, which real files have.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            opened.draft(None, (MAX_SIDE, MAX_SIDE))
            is_photo = opened.format == "JPEG"
            image = upright_rgb(opened)
    except Image.DecompressionBombError:
        raise ValueError(f"it has more than {MAX_PIXELS // 10**6} million pixels") from None
    except (OSError, SyntaxError, ValueError):
        raise ValueError(f"it is damaged, or none of {', '.join(_FORMATS)}") from None
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    if not is_photo:
        image.save(lossless := io.BytesIO(), "PNG")
        if lossless.tell() <= _MAX_BYTES:
            return Media(
                media_type="image/png", data=lossless.getvalue(), width=image.width, height=image.height
            )
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    flat.convert("RGB").save(lossy := io.BytesIO(), "JPEG", quality=85)
    return Media(media_type="image/jpeg", data=lossy.getvalue(), width=image.width, height=image.height)


def upright_rgb(image: "Image") -> "Image":
    """The image turned upright, in 8-bit RGB or RGBA."""
    from PIL import ImageOps

    # Pillow turns the image first, and only then fails on an EXIF tag of the wrong type.
    with suppress(TypeError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    # Converting alone would clip 16- or 32-bit grey, as in a scan or a depth map, to white or black.
    if image.mode.startswith(("I", "F")):
        deep = image.convert("F")
        low, high = cast(tuple[float, float], deep.getextrema())
        if high > low:
            image = deep.point(lambda value: (value - low) * 255 / (high - low))
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def prepare_media(media: Sequence[Media]) -> tuple[list[Media], list[str]]:
    """The media that a model can be shown, and a note on each of the rest. Call it in a thread."""
    kept, notes = [], []
    for each in media[:MAX_PICTURES]:
        try:
            # Media that has a width, pages or a length was already converted.
            kept.append(each if each.width or each.pages or each.seconds else picture(each.data))
        except ValueError as error:
            notes.append(f"[Something of type {one_line(each.media_type, 60)} is not shown: {error}.]")
    if len(media) > MAX_PICTURES:
        notes.append(f"[Only the first {MAX_PICTURES} of {len(media)} pictures are shown.]")
    return kept, notes
