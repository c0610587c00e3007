"""What the tests of both exports read."""

import io
from pathlib import Path

from PIL import Image

SAMPLE = Path(__file__).with_name("export_sample.markdown").read_text()
MARKUP = '#import "@preview/evil:1.0.0": * $x^2$ @ref \\ "); panic("x // =a'


def png(width, height):
    Image.new("RGB", (width, height), "navy").save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()
