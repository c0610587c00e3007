import pytest

from blitzd.process.output import RESULT_BYTES, Outputs, PlainText


async def test_short_text_passes_and_makes_no_folder(tmp_path):
    text = "x" * RESULT_BYTES
    assert await Outputs(tmp_path / "out").fit(text) == text
    assert not (tmp_path / "out").exists()


async def test_long_text_keeps_its_ends_and_names_a_file(tmp_path):
    outputs, text = Outputs(tmp_path / "out"), "start" + "€" * 200_000 + "end"
    fitted = await outputs.fit(text)
    (file,) = outputs.folder.iterdir()
    head, note, tail = fitted.split("\n")
    assert text.startswith(head)
    assert text.endswith(tail)
    assert str(file) in note
    assert file.read_bytes() == text.encode()
    assert await outputs.fit(fitted) == fitted


async def test_the_ends_survive_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    fitted = await Outputs(tmp_path / "file/out").fit("x" * 100_000 + "end")
    assert "could not be saved" in fitted
    assert fitted.endswith("end")


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
def test_plain_text_is_the_same_however_the_stream_is_cut(size):
    data = (
        "\x1b[1;31mé\x1b(B\x1b[m\r\n\x1b]8;;url\x1b\\link\x1b]0;title\x07\n1%\r2%\x1b[1G3%\r\nend\r".encode()
    )
    plain = PlainText()
    text = "".join(plain.feed(data[at : at + size]) for at in range(0, len(data), size))
    assert text + plain.flush() == "é\nlink\n3%\nend"
