import asyncio
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from blitz.v1.types_pb2 import Caller
from tests.support.scripts import scripted, shell


def holdings(daemon):
    names = []
    for path in Path(f"/proc/{daemon.pid}/task").glob("*/comm"):
        with suppress(OSError):
            names.append(path.read_text())
    # gRPC sizes its own pool.
    threads = [name for name in names if not name.startswith("event_engine")]
    return {"threads": len(threads), "descriptors": daemon.num_fds(), "children": len(daemon.children())}


def sessions_at_rest(blitz):
    """How many stayed in memory at the last rest, of which only the log tells."""
    counts = re.findall(r"at rest, with (\d+) sessions", blitz.home.log.read_text())
    return int(counts[-1]) if counts else None


async def until(gauge, wanted):
    """Any call would put off the rest, so there is no event to wait on."""
    with suppress(TimeoutError):
        async with asyncio.timeout(30):
            while gauge() != wanted:
                await asyncio.sleep(0.05)
    assert gauge() == wanted


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names another process's threads")
@pytest.mark.long
async def test_short_runs_in_many_folders_leave_nothing_behind_but_a_conversation(fresh, tmp_path):
    async def visit(name, **options):
        subprocess.run(["git", "init", "-q", tmp_path / name], env=fresh.env, check=True)
        run = await fresh.run(caller=Caller(directory=str(tmp_path / name), env=fresh.env), **options)
        [result] = await fresh.events(run.id, "tool_finished")
        assert (run.state, result.status) == ("done", "ok")

    scripted(fresh, [shell("echo here > note"), {"text": "Done."}])
    fresh.installation.start()
    daemon = fresh.installation.daemon
    await visit("first")
    await until(lambda: sessions_at_rest(fresh), 0)
    before = holdings(daemon)

    await asyncio.gather(*(visit(f"folder{number}") for number in range(16)))
    await visit("conversation", interactive=True)

    await until(lambda: sessions_at_rest(fresh), 1)
    await until(lambda: {name: count for name, count in holdings(daemon).items() if count > before[name]}, {})
