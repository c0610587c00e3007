"""Images, converted to a form that both the PDF and the Word writer take."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from blitzd.formats.export.manuscript import Span
from blitzd.formats.pictures import MAX_PIXELS, upright_rgb

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
# 300 pixels to the inch, for the height of a page.
_MAX_SIDE = 2800
_POINTS_PER_PIXEL = 0.75
_SVG_ZOOM = 3
_SVG_PAGE = b"""#set page(width: auto, height: auto, margin: 0pt, fill: none)
#context {
  let (width, height) = measure(image("drawing.svg"))
  image("drawing.svg", width: width * calc.min(1, 700pt / calc.max(width, height)))
}"""


@dataclass(frozen=True)
class Figure:
    content: bytes
    width: float
    """In points."""
    height: float

    def width_within(self, width: float, height: float) -> float:
        return self.width * min(1, width / self.width, height / self.height)


def figures_of(images: Mapping[str, bytes]) -> tuple[dict[str, Figure], dict[str, str]]:
    """The figures that can be drawn, and the error of each other image, both by source."""
    from PIL import Image

    figures, faults = {}, {}
    for source, content in images.items():
        try:
            is_svg = content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
            figures[source] = _figure(_rasterize(content), _SVG_ZOOM) if is_svg else _figure(content, 1)
        except Image.DecompressionBombError:
            faults[source] = f"it has more than {MAX_PIXELS // 10**6} million pixels"
        except _LinkedError:
            faults[source] = "the SVG draws on other files"
        except (OSError, SyntaxError, ValueError, RuntimeError, LookupError):
            faults[source] = f"it is damaged, or none of SVG, {', '.join(_FORMATS)}"
    return figures, faults


def placeholder(image: Span) -> Span:
    return Span(f"[{image.text or 'image'}]", image.marks | {"em"}, image.link)


def _figure(content: bytes, zoom: int) -> Figure:
    from PIL import Image

    with Image.open(io.BytesIO(content), formats=_FORMATS) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        kind = "JPEG" if opened.format in ("JPEG", "MPO") else "PNG"
        image = upright_rgb(opened)
    width, height = (side * _POINTS_PER_PIXEL / zoom for side in image.size)
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    image.save(saved := io.BytesIO(), kind, quality=90, icc_profile=None)
    return Figure(saved.getvalue(), width, height)


class _LinkedError(Exception):
    pass


def _rasterize(svg: bytes) -> bytes:
    import typst

    for element in ElementTree.fromstring(svg).iter():
        targets = (value for key, value in element.items() if key.endswith("href"))
        if element.tag.lower().endswith("image") and not all(t.startswith(("data:", "#")) for t in targets):
            raise _LinkedError
    with TemporaryDirectory() as root:
        Path(root, "drawing.svg").write_bytes(svg)
        drawn = typst.Compiler(root=root).compile(_SVG_PAGE, format="png", ppi=72 * _SVG_ZOOM)
    assert isinstance(drawn, bytes)
    return drawn
