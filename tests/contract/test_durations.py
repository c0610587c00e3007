import pytest

from blitz.text import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("30m", 1800), ("30 min", 1800), ("1h30m", 5400), (" 1.5 Hours ", 5400)],
)
def test_durations_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5", "1h30", "5 parsecs", "1e9", "nan", "9" * 400])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(("seconds", "text"), [(0.5, "0.5s"), (120, "2m"), (5410, "1h30m"), (3605, "1h")])
def test_durations_show_their_two_largest_units(seconds, text):
    assert format_duration(seconds) == text
