"""A command in a sandbox that was set up ahead of it behaves, and is guarded, as in a new one."""

import asyncio
import os
import random
import signal

import psutil
import pytest

from blitzd.process.command import Prestarted
from blitzd.sandbox import standby
from blitzd.sandbox.standby import Standbys

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="Only bubblewrap has standbys.")


@pytest.fixture
def used(monkeypatch):
    """For each command, whether it got a standby."""
    found, run = [], Standbys.run

    async def noting(*args, **more):
        started = await run(*args, **more)
        found.append(isinstance(started, Prestarted))
        return started

    monkeypatch.setattr(Standbys, "run", noting)
    return found


async def with_standby(box, *, read_only=False):
    await box.ok("true", read_only=read_only)
    return await box.sandbox_session.standbys._waiting[read_only]


async def test_it_gives_a_command_the_same_variables_streams_and_errors(box, used):
    box.env |= {"TMOUT": "1", "IFS": "x", "LC_ALL": "C.UTF-8"}
    line = "env | sed 's/^BLITZ_COMMAND_[^=]*/MARK/' | sort; ulimit -n; pwd; cat; echo $0 $#; no-such; exit 3"

    first, second = await box.fails(line), await box.fails(line)

    assert used == [False, True]
    assert first == second
    assert "MARK=1" in second
    assert second.endswith("no-such: command not found\n[exit 3]")


async def test_a_line_arrives_byte_for_byte(box, used):
    box.env["LC_ALL"] = "C.UTF-8"
    await with_standby(box)
    signs = [*' \t\n\r\\$`"*é字\x01\x7f', *map(os.fsdecode, (b"\xc3", b"\xff"))]
    texts = ["".join(random.Random(seed).choices(signs, k=200)) for seed in range(5)]

    for number, text in enumerate(texts):
        await box.ok(f"  printf %s '{text}' > {number}\n#{text[-1]}")

    assert used[1:] == [True] * 5
    assert [(box.root / str(n)).read_bytes() for n in range(5)] == list(map(os.fsencode, texts))


@pytest.mark.parametrize(
    "replacement",
    [
        "cp guarded new && mv new guarded",
        "mv guarded old && cp old guarded",
        "ln guarded same && rm guarded && mv same guarded",
    ],
)
async def test_a_guard_holds_on_a_file_that_the_user_replaced_meanwhile(box, replacement):
    box.set(frozen=[guarded := box.write("guarded", "kept")])
    await with_standby(box)

    box.outside(replacement)

    await box.fails("echo changed > guarded")
    assert guarded.read_text() == "kept"


async def test_a_secret_that_appeared_meanwhile_is_hidden(box):
    await with_standby(box)

    box.write("../.ssh/id_ed25519", "private")

    assert "private" not in await box.fails("cat ~/.ssh/id_ed25519")


async def test_a_workspace_that_was_replaced_meanwhile_is_the_one_written(box):
    await with_standby(box)

    box.root.rename(box.home / "old")
    box.root.mkdir()

    await box.ok("touch made")
    assert (box.root / "made").exists()


async def test_neither_the_right_to_write_nor_the_network_is_passed_on(box):
    network = "readlink /proc/self/ns/net"
    await with_standby(box)
    await box.fails("touch made", read_only=True)

    online = await box.ok(network, access="network")

    assert await box.ok(network) != online


async def test_one_that_was_killed_is_passed_over(box, used):
    process = (await with_standby(box)).process
    os.killpg(process.pid, signal.SIGKILL)
    await process.wait()

    assert await box.ok("echo ran") == "ran"
    assert await box.ok("echo again") == "again"
    assert used == [False, False, True]


async def test_what_its_command_leaves_running_is_ended(box, used):
    await with_standby(box)

    said = await box.ok("setsid env -i sleep 60 &")
    await box.sandbox_session.close()

    assert used[-1]
    assert "left running were ended" in said
    assert not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(box.root)]


async def test_none_is_set_up_where_it_could_bring_a_deleted_file_back(box, used):
    box.set(hidden=[box.write("secret.txt")])

    await box.ok("true")
    await box.ok("true")

    assert used == [False, False]


async def test_a_session_that_closes_while_a_command_starts_keeps_none(box, monkeypatch):
    loop, plan = asyncio.get_running_loop(), standby._Plan.of

    def closing(*args):
        asyncio.run_coroutine_threadsafe(box.sandbox_session.close(), loop).result()
        return plan(*args)

    monkeypatch.setattr(standby._Plan, "of", closing)

    await box.ok("true", access="network")

    assert not box.sandbox_session.standbys._waiting


async def test_one_that_is_not_needed_leaves(box, monkeypatch):
    monkeypatch.setattr(standby, "_IDLE_SECONDS", 0)

    await box.ok("true")
    await box.sandbox_session.standbys._idle

    assert not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(box.root)]
