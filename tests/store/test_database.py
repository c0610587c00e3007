import asyncio

import pytest

from blitzd.store import database as module
from blitzd.store.database import Database


@pytest.fixture
async def database(tmp_path):
    database = await Database.open(tmp_path / "blitz.db")
    await database.write(("CREATE TABLE marks (name)", ()))
    yield database
    await database.close()


def mark(name):
    return "INSERT INTO marks VALUES (?)", (name,)


def marks(database):
    return [name for (name,) in database.peek("SELECT name FROM marks")]


async def test_a_write_that_nobody_awaits_is_stored_even_if_its_future_is_cancelled(database):
    database.write(mark("a")).cancel()
    # `wait` takes a callback, and so does not hurry it.
    await asyncio.wait([database.write(mark("b"))])

    assert marks(database) == ["a", "b"]


async def test_a_write_lingers_only_until_another_is_awaited(database, monkeypatch):
    monkeypatch.setattr(module, "_LINGER_SECONDS", 3600)
    first = database.write(mark("a"))
    assert await database.read("SELECT name FROM marks") == []

    await database.write(mark("b"))

    assert first.done()
    assert marks(database) == ["a", "b"]


async def test_closing_stores_what_lingers(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_LINGER_SECONDS", 3600)
    database = await Database.open(tmp_path / "blitz.db")
    database.write(("CREATE TABLE marks (name)", ()), mark("a"))
    await database.close()

    database = await Database.open(tmp_path / "blitz.db")
    assert marks(database) == ["a"]
    await database.close()


async def test_a_transaction_raises_if_its_block_awaits(database):
    with database.transaction():
        database.write(mark("a"))
        database.write(mark("b"))
    await database.flush()
    assert marks(database) == ["a", "b"]

    with pytest.raises(RuntimeError, match="a transaction awaited"), database.transaction():
        await asyncio.sleep(0)
