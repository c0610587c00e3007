import os
from pathlib import Path

from blitzd.search import shelf
from blitzd.search.changes import EVERYTHING, Changes


def test_indexes_of_checkouts_that_are_gone_or_long_unused_are_swept(tmp_path):
    for name in ("kept", "gone", "old"):
        (tmp_path / name).mkdir()
        shelf.claim(tmp_path / "shelf" / name, tmp_path / name).touch()
    (tmp_path / "gone").rmdir()
    os.utime(tmp_path / "shelf/old/root", (0, 0))

    shelf.sweep(tmp_path / "shelf")

    assert [path.name for path in (tmp_path / "shelf").iterdir()] == ["kept"]


def test_more_changes_than_the_kernel_queues_make_everything_suspect(tmp_path):
    changes, setting = Changes(tmp_path), Path("/proc/sys/fs/inotify/max_queued_events")
    changes.watch("")
    changes.take()

    # In turns, since the kernel merges an event with an equal one before it.
    with (tmp_path / "a").open("wb", 0) as first, (tmp_path / "b").open("wb", 0) as second:
        for _ in range(int(setting.read_text()) // 2 if setting.exists() else 1):
            first.write(b"x")
            second.write(b"x")

    assert changes.take() == {EVERYTHING}
