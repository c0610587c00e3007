import asyncio
import os
import socket
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from blitzd.core.search import SearchKind
from blitzd.search import folders
from blitzd.search.changes import EVERYTHING, Changes
from blitzd.search.indexer import Indexer
from blitzd.search.messages import RankRequest, receive, send
from blitzd.search.updater import Coverage, Updater
from blitzd.store.code_terms import Query
from blitzd.store.search_history import SearchHistory
from blitzd.store.search_index import SearchIndex


def test_indexes_of_checkouts_that_are_gone_or_long_unused_are_swept(tmp_path):
    for name in ("kept", "gone", "old"):
        (tmp_path / name).mkdir()
        folders.claim(tmp_path / "indexes" / name, tmp_path / name).touch()
    (tmp_path / "gone").rmdir()
    os.utime(tmp_path / "indexes/old/root", (0, 0))

    folders.sweep(tmp_path / "indexes")

    assert [path.name for path in (tmp_path / "indexes").iterdir()] == ["kept"]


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


@pytest.mark.parametrize("is_watched", [True, False])
async def test_only_what_changed_is_read_again(blitz, monkeypatch, tmp_path, is_watched):
    if not is_watched:
        monkeypatch.setattr("blitzd.search.changes._LOCAL", set())
    # A file that was written a moment ago is never taken for unchanged.
    monkeypatch.setattr("blitzd.search.passages.time", Mock(time_ns=lambda: 0))
    for name in ("same.txt", "edited.txt", "sub/gone.txt"):
        blitz.write(name, "old")
    with closing(SearchIndex(tmp_path / "index.db")) as index:
        history = SearchHistory(blitz.home.database, str(blitz.workspace))
        updater = Updater(index, Coverage(blitz.workspace, history, frozenset()))
        updater.notice()
        await updater.catch_up()
        blitz.write("edited.txt", "newer")
        (blitz.workspace / "sub/gone.txt").unlink()
        index.put = Mock(wraps=index.put)

        updater.notice()
        await updater.catch_up()

        assert [made.args[0] for made in index.put.call_args_list] == ["edited.txt"]
        assert [match.name for match in index.ranked(Query.of("old"), [SearchKind.FILE], 9)] == ["same.txt"]


async def test_a_search_that_may_have_missed_a_pdf_says_how_to_read_them(blitz, monkeypatch, tmp_path):
    for module in ("indexer", "passages"):
        monkeypatch.setattr(f"blitzd.search.{module}.reads_pdfs", lambda: False)
    coverage = Coverage(blitz.workspace, SearchHistory(blitz.home.database, ""), frozenset())
    (reader, writer), theirs = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]

    async def warnings(most):
        send(writer, RankRequest("okapi", list(SearchKind), most, time.monotonic() + 60))
        return (await receive(reader)).warnings

    with closing(SearchIndex(tmp_path / "index.db")) as index, closing(writer), closing(theirs[1]):
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(Indexer(index, coverage, tasks).serve(*theirs, idle=60))
            blitz.write("a.txt", "okapi")
            assert await warnings(9) == []
            blitz.write("guide.pdf", "%PDF")
            assert await warnings(1) == []
            assert "extra `documents`" in str(await warnings(9))
            serving.cancel()
            # The indexer's wait for the next request must not hold up the group.
            send(writer, None)
