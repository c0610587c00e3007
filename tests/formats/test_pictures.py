import io
import random

from PIL import Image

from blitz.v1.events_pb2 import Media
from blitzd.formats.pictures import picture, prepare_media


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_a_picture_is_turned_upright_and_scaled():
    exif = Image.Exif()
    exif[0x0112] = 6
    shown = picture(saved(Image.new("RGB", (3136, 200)), "JPEG", exif=exif))

    assert (shown.media_type, Image.open(io.BytesIO(shown.data)).size) == ("image/jpeg", (100, 1568))


def test_a_drawing_stays_lossless_unless_that_is_too_large():
    drawing = picture(saved(Image.new("1", (30, 30)), "BMP"))
    noise = picture(saved(Image.frombytes("RGBA", (600, 600), random.Random(1).randbytes(1_440_000)), "TIFF"))

    assert (drawing.media_type, noise.media_type) == ("image/png", "image/jpeg")


def test_what_cannot_be_shown_is_named():
    good = Media(media_type="image/gif", data=saved(Image.new("P", (2, 2)), "GIF"))
    cut = Media(media_type="image/png", data=saved(Image.linear_gradient("L"), "PNG")[:20])

    kept, notes = prepare_media([cut, *[good] * 10])

    assert len(kept) == 9
    assert "damaged" in notes[0]
    assert "first 10 of 11" in notes[1]
