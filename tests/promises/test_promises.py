"""What a version has offered or stored, each later one must take. See docs/install.md."""

import asyncio
import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from blitz import __version__
from blitz.v1.events_pb2 import Event
from blitz.v1.session_service_pb2 import ForkSessionRequest
from blitzd.runs.saved import SavedRun
from blitzd.store import opening
from tests.promises.api import BUF, PROTO, breaks
from tests.promises.history import HOMES, report
from tests.promises.surface import RECORD, surface
from tests.support.blitz import Blitz, Installation


def losses(then, now, where=""):
    """Where `now` lacks or has changed something of `then`. It may have more fields, and longer lists."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [each for key in then for each in losses(then[key], now.get(key, ...), f"{where}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(now) >= len(then):
        return [each for n, item in enumerate(then) for each in losses(item, now[n], f"{where}[{n}]")]
    return [] if then == now else [where]


def test_commands_flags_fields_settings_and_tools_only_grow():
    recorded, present = set(RECORD.read_text().splitlines()), surface()

    assert recorded - present == set(), "Programs may depend on these."
    assert present - recorded == set(), "To promise these too, run `make promises`."


def test_the_api_does_not_break(require, tmp_path):
    require(str(BUF))
    changed = shutil.copytree(PROTO, tmp_path / "proto") / "blitz/v1/types.proto"
    changed.write_text(changed.read_text().replace("int32 turns = 11;", ""))

    assert breaks() == ""
    assert '"turns"' in breaks(tmp_path / "proto")


@pytest.mark.parametrize("version", sorted({__version__, *(each.name for each in HOMES.iterdir())}))
async def test_a_database_of_each_version_opens_whole(version, tmp_path):
    installation = Installation(tmp_path.resolve())
    blitz = Blitz(installation, installation.user_home, "http://unused.invalid")
    blitz.home.database.write_bytes(gzip.decompress((HOMES / version / "blitz.db.gz").read_bytes()))
    then = json.loads(gzip.decompress((HOMES / version / "reports.json.gz").read_bytes()))
    migrated = shutil.copy(blitz.home.database, tmp_path / "migrated.db")
    opening.prepare(migrated)
    with closing(sqlite3.connect(migrated)) as database:
        [(saved,)] = database.execute("SELECT saved FROM live_runs")
        rows = database.execute("SELECT event FROM events WHERE type = 'run_created'")
        specs = [Event.FromString(event).run_created.spec for (event,) in rows]
    assert {spec.kind for spec in specs} >= {"converse", "compact", "best_of"}
    assert all(spec.kind and spec.directory for spec in specs)
    assert SavedRun.model_validate_json(saved).env["BLITZ_MODEL"] == "test/m"

    installation.start()
    try:
        now = await asyncio.gather(*(report(blitz, command) for command in then))
        assert losses(then, dict(zip(then, now, strict=True))) == []
        assert [worker["schedule"] for worker in await report(blitz, "workers list")] == ["every 52w"]
        # A fork folds the whole log, as the session's next run would.
        with blitz.client:
            forked = await blitz.call(blitz.client.sessions.ForkSession, ForkSessionRequest(id="cart"))
        assert forked.session.forked_from == "s-1"
    finally:
        installation.stop()
