"""A database that is old, new, locked, damaged or on a full disk."""

import asyncio
import json
import os
import resource
import sqlite3
import sys
from contextlib import closing, contextmanager

import pytest

from blitz.errors import BlitzError
from blitz.v1.daemon_service_pb2 import DiagnoseRequest
from blitz.v1.run_service_pb2 import ListRunsRequest
from blitzd.store import opening
from blitzd.store.database import Database
from blitzd.store.schema import MIGRATIONS
from blitzd.workers.starting import Record
from tests.support.blitz import finish, read_until

ASKS = [{"calls": [{"tool": "run_shell_command", "arguments": {"command": "echo x >> count"}}]}, "Done."]


def script(blitz, replies):
    return f"script/{blitz.write('script.json', json.dumps(replies))}"


def query(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(sql).fetchall()


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def no_room(daemon):
    before = daemon.rlimit(resource.RLIMIT_FSIZE)
    daemon.rlimit(resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield
    finally:
        daemon.rlimit(resource.RLIMIT_FSIZE, before)


async def database_finding(blitz):
    response = await blitz.call(blitz.client.daemon.Diagnose, DiagnoseRequest(caller=blitz.caller))
    return next(finding for finding in response.findings if finding.name == "database")


async def waiting_run(blitz):
    await asyncio.to_thread(blitz.installation.start)
    run = await blitz.start(model=script(blitz, ASKS), mode="default", rules={"ask": ["run_shell_command"]})
    return run.id, (await blitz.request(run.id)).id


async def test_a_migration_is_backed_up_first_and_is_all_or_nothing(tmp_path, monkeypatch):
    path, backup = tmp_path / "blitz.db", tmp_path / f"backups/blitz-v{len(MIGRATIONS)}.db"
    opening.prepare(path)
    query(path, "INSERT INTO counters VALUES ('run', 7)")
    before, wipe = path.read_bytes(), "DELETE FROM counters;"

    monkeypatch.setattr(opening, "MIGRATIONS", [*MIGRATIONS, wipe, "DROP TABLE absent;"])
    backup.parent.touch()
    with pytest.raises(BlitzError, match="can't back up"):
        await Database.open(path)
    backup.parent.unlink()
    with pytest.raises(BlitzError, match="no such table"):
        await Database.open(path)
    monkeypatch.setattr(opening, "PATIENCE_SECONDS", 0)
    with locked(path), pytest.raises(BlitzError, match="another program has locked"):
        await Database.open(path)
    assert path.read_bytes() == before

    monkeypatch.setattr(opening, "MIGRATIONS", [*MIGRATIONS, wipe])
    await (await Database.open(path)).close()
    assert [query(each, "SELECT * FROM counters") for each in (path, backup)] == [[], [("run", 7)]]


def test_the_fourth_migration_keeps_workers_as_they_were(tmp_path, monkeypatch):
    path = tmp_path / "blitz.db"
    enabled = {"source": "a.md", "version": "1", "schedule": "daily", "timezone": None, "due": 1.5}
    with monkeypatch.context() as earlier:
        earlier.setattr(opening, "MIGRATIONS", MIGRATIONS[:3])
        opening.prepare(path)
    for name, enrolment in {"off": None, "on": {**enabled, "papers": {"env": {"A": "1"}}}}.items():
        record = json.dumps({"workspace": "/shop", "name": name, "enrolment": enrolment})
        query(path, f"INSERT INTO workers VALUES ('/shop', '{name}', '{record}')")

    opening.prepare(path)

    rows = query(path, "SELECT record FROM workers ORDER BY name")
    off, on = (Record.model_validate_json(record) for (record,) in rows)
    assert (off.enabled, on.enabled.due, on.enabled.environment.env) == (None, 1.5, {"A": "1"})


async def test_a_newer_database_is_refused_untouched_and_garbage_is_set_aside(fresh, tmp_path):
    path, wal = fresh.home.database, fresh.home.root / "blitz.db-wal"
    with closing(sqlite3.connect(tmp_path / "newer")) as newer:
        newer.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 999;")
        before = [(tmp_path / name).read_bytes() for name in ("newer", "newer-wal")]
    path.write_bytes(before[0])
    wal.write_bytes(before[1])

    refused = await fresh.cli("agents")
    assert (refused.code, "newer Blitz" in refused.err) == (1, True)
    assert [path.read_bytes(), wal.read_bytes()] == before

    path.write_bytes(b"not a database" * 100)
    wal.write_bytes(b"nor a log" * 100)
    fresh.home.session("s-41").mkdir(parents=True)
    (backup := fresh.home.root / "backups/blitz-v1.db").parent.mkdir()
    backup.touch()

    told = await fresh.cli("agents")
    [aside, aside_wal] = sorted(fresh.home.root.glob("blitz-damaged-*[bl]"))
    assert (aside.read_bytes(), aside_wal.read_bytes()) == (b"not a database" * 100, b"nor a log" * 100)
    assert (told.code, [str(each) in told.err for each in (aside, backup, ".clone")]) == (1, [True] * 3)
    run = await fresh.run(model=script(fresh, ["Hello."]))
    assert (run.state, run.session) == ("done", "s-42")
    assert str(aside) in (await database_finding(fresh)).detail

    await asyncio.to_thread(fresh.installation.stop)
    path.write_bytes(b"not a database" * 100)
    await fresh.cli("agents")
    assert (await fresh.cli("--json", "--model", run.model, "go")).json["id"] == "run-2"


@pytest.mark.parametrize("reads", [True, False])
async def test_damage_that_is_met_later_sets_the_file_aside(tmp_path, reads):
    path = tmp_path / "blitz.db"
    opening.prepare(path)
    [(page,)] = query(path, "SELECT rootpage FROM sqlite_master WHERE name = 'spend'")
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"\xff" * 4096, (page - 1) * 4096)
    database = await Database.open(path)
    await database.write(("INSERT INTO counters VALUES ('run', 7)", ()))

    with pytest.raises(BlitzError, match="set aside as"):
        await (database.read("SELECT * FROM spend") if reads else database.write(("DELETE FROM spend", ())))
    assert database.broken.done()
    await database.close()

    [aside] = tmp_path.glob("blitz-damaged-*.db")
    assert (path.exists(), aside.with_suffix(".untold").exists()) == (False, True)
    assert query(aside, "SELECT * FROM counters") == [("run", 7)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
@pytest.mark.long
async def test_runs_outwait_a_full_disk_and_people_are_told(fresh):
    run, request = await waiting_run(fresh)

    waiter = await fresh.spawn("wait", run)
    await waiter.stderr.readline()

    with no_room(fresh.installation.daemon):
        with pytest.raises(BlitzError, match="still under way"):
            await fresh.answer(request)
        await read_until(waiter.stderr, "stand still")
        with pytest.raises(BlitzError, match=r"Free some space.*did nothing"):
            await fresh.start(model=script(fresh, ASKS))
        assert "did nothing" in (await fresh.cli("memory", "add", "a note")).err
        with pytest.raises(BlitzError, match="stand still"):
            list(fresh.client.stream(fresh.client.runs.ListRuns, ListRunsRequest()))
        assert (await database_finding(fresh)).status == "problem"
        assert "Free some space" in (await fresh.cli("status")).out
        assert not (fresh.workspace / "count").exists()

    assert ((await finish(waiter)).code, fresh.read("count")) == (0, "x\n")
    assert query(fresh.home.database, "SELECT id FROM runs") == [(run,)]


@pytest.mark.long
async def test_a_daemon_whose_database_is_locked_says_so_and_can_be_stopped(fresh):
    _, request = await waiting_run(fresh)
    fresh.write(".agents/workers/tidy.md", "---\nschedule: daily\n---\nTidy up.\n")

    with locked(fresh.home.database):
        with pytest.raises(BlitzError, match="another program has locked"):
            await fresh.answer(request)
        for verb in ("run", "enable"):
            assert "another program has locked" in (await fresh.cli("workers", verb, "tidy")).err
        assert (await fresh.cli("daemon", "stop")).code == 0
        assert not fresh.client.is_up()

    assert query(fresh.home.database, "SELECT outcome FROM requests") == [(None,)]
