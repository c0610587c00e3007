"""Worker files, and the times that they name."""

import asyncio
from datetime import datetime

import pytest

from blitz.errors import UsageError
from blitzd.library.workers.schedules import Schedule, zone_named
from blitzd.library.workers.worker import read_worker
from blitzd.workers import timer

BERLIN = zone_named("Europe/Berlin")


@pytest.mark.parametrize(
    ("schedule", "start", "expected"),
    [
        # 02:00 to 03:00 is skipped.
        ("30 2 * * *", "03-28 12:00+01", ["03-29 03:00+02", "03-30 02:30+02"]),
        ("0,30 2 * * *", "03-28 12:00+01", ["03-29 03:00+02", "03-30 02:00+02"]),
        ("@hourly", "03-29 00:30+01", ["03-29 01:00+01", "03-29 03:00+02", "03-29 04:00+02"]),
        ("every 2h", "03-29 01:00+01", ["03-29 04:00+02"]),
        ("0 9 * * *", "03-28 08:00+01", ["03-28 09:00+01", "03-29 09:00+02"]),
        # 02:00 to 03:00 comes twice.
        ("30 2 * * *", "10-24 12:00+02", ["10-25 02:30+02", "10-26 02:30+01"]),
        ("30 2 * * *", "10-25 02:10+01", ["10-26 02:30+01"]),
        ("30 * * * *", "10-25 02:00+02", ["10-25 02:30+02", "10-25 02:30+01", "10-25 03:30+01"]),
        ("Every 2 hours", "10-25 01:30+02", ["10-25 02:30+01"]),
        ("@DAILY", "10-24 12:00+02", ["10-25 00:00+02", "10-26 00:00+01"]),
    ],
)
def test_schedules_hold_when_the_clocks_change(schedule, start, expected):
    moment = datetime.fromisoformat(f"2026-{start}").timestamp()
    for each in expected:
        moment = Schedule.parse(schedule).after(moment, BERLIN)
        assert datetime.fromtimestamp(moment, BERLIN).strftime("%m-%d %H:%M%z")[:-2] == each


@pytest.mark.parametrize(
    ("readings", "came"), [([0, 50_000], 7200), ([0, -90_000, -82_800], -82_800)], ids=["sleep", "set back"]
)
async def test_the_alarm_follows_the_wall_clock(readings, came, monkeypatch):
    monkeypatch.setattr(timer, "_MAX_SLEEP_SECONDS", 0)
    waiting = timer.until_due(7200, lambda now: now + 7200, iter(readings).__next__)
    assert await asyncio.wait_for(waiting, 10) == came


def read(folder, content):
    path = folder / ".agents/workers/Nightly.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_worker(folder, "nightly")


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    text = (
        "---\nschedule: */5 * * * *  # often\nTimezone: europe/berlin\npermissionMode: dontAsk\n"
        "allow: shell(make *) offline\ndeny: shell(rm *), write(src/**)\n---\nCafé.\nschedule: @never\n"
    )
    clean = read(tmp_path, text)
    keys = clean.keys
    assert (keys.schedule, keys.timezone, keys.permission_mode) == (
        "*/5 * * * *",
        "Europe/Berlin",
        "dont-ask",
    )
    assert (keys.allow, keys.deny) == (("shell(make *) offline",), ("shell(rm *)", "write(src/**)"))
    assert clean.prompt == "Café.\nschedule: @never"
    for saved in (text.replace("\n", " \r\n").encode("utf-8-sig"), f"\n{text}\n\n"):
        assert read(tmp_path, saved) == clean
    assert read(tmp_path, text.replace("(rm", "(mv")).version != clean.version


def test_a_prompt_that_looks_like_a_schedule_is_kept_whole(tmp_path):
    prompt = "Check the plan.\nSchedule:\n\n* Monday"

    assert read(tmp_path, f"---\nschedule: every 2h\n---\n{prompt}").prompt == prompt


def test_a_rule_keeps_the_word_that_narrows_it(tmp_path):
    rules = ("web(a.example) public", "web(b.example) public", "shell(make) offline", "shell(npm *) offline")

    assert read(tmp_path, f"---\nschedule: every 2h\nallow: {', '.join(rules)}\n---\nGo.").keys.allow == rules


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ("schedule: @daily\ndenny: [web]", ":3: unknown key denny. Write deny"),
        ("schedule: @daily\ndescription: a: b\nmax_cost: 1", ":4: unknown key max_cost. Write max_cost_usd"),
        ("schedule: @daily\ndeny: [web]\nDeny: []", ":4: deny is already set on line 3"),
        ("schedule: @daily\ntimezone: Mars", ":3: bad timezone"),
        ("schedule: @daily\nbase: main", ":3: base is for a worktree"),
        ("schedule: 0 25 * * *", ":2: bad schedule: bad hour"),
        ("schedule: * * * * * *", ":2: bad schedule"),
        ("schedule: 0 0 30 2 *", ":2: bad schedule"),
        ("schedule: every 5", ":2: bad schedule: it has no unit"),
        ("schedule: every day at 9", ":2: bad schedule: 'every day at 9' is not one. Write five cron"),
        ("schedule: every 0s", ":2: bad schedule"),
        ("agent: qa", ":1: it has no schedule"),
    ],
)
def test_a_bad_file_is_refused_by_path_and_line(tmp_path, lines, error):
    with pytest.raises(UsageError, match=f"Nightly.md{error}"):
        read(tmp_path, f"---\n{lines}\n---\nGo.")
