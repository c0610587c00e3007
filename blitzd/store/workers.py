"""What is kept of the workers that are enabled, or have run."""

from blitzd.store.database import Database


async def read_workers(database: Database) -> list[str]:
    return [record for (record,) in await database.read("SELECT record FROM workers")]


async def write_worker(database: Database, workspace: str, name: str, record: str) -> None:
    await database.write(("INSERT OR REPLACE INTO workers VALUES (?, ?, ?)", (workspace, name, record)))
