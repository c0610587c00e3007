import asyncio
import os
import random
from pathlib import Path

import pytest

from blitz.v1.session_service_pb2 import DeleteSessionRequest
from blitzctl import AsyncClient, BlitzError, Client, ConflictError, NotFoundError
from tests.support.replies import call, calls, delegate, say


@pytest.fixture
def client(blitz):
    with Client(home=blitz.home, directory=blitz.workspace, autostart=False) as client:
        yield client
        for artifact in client.list_artifacts():
            client.delete_artifact(artifact)
    assert list(blitz.home.root.glob("artifacts/*")) == []


def publish(*paths):
    return call("publish_artifacts", paths=paths)


async def test_artifacts_outlive_the_worktree_and_the_session(blitz, model, client):
    big = random.randbytes(4_500_000)
    blitz.write("out/big.bin", big)
    blitz.write("empty", "")
    blitz.commit_all()
    blitz.agent("packer", "tools: [publish_artifacts]")
    model.script(publish("out/big.bin"), delegate("pack", "packer"), publish("empty"), say("Ok."), say("Ok."))
    run = await blitz.run(worktree={})

    own, tasks = client.list_artifacts(run)
    assert (own.name, own.path, own.size, own.run) == ("big.bin", "out/big.bin", len(big), run.id)
    assert client.list_artifacts(run.tasks[0]) == [tasks]
    assert (await blitz.cli("worktrees", "remove", run.id)).err == ""
    assert not Path(run.worktree).exists()
    await blitz.call(blitz.client.sessions.DeleteSession, DeleteSessionRequest(id=run.session))

    async with AsyncClient(home=blitz.home, directory=blitz.workspace) as awaited:
        assert await awaited.list_artifacts(run) == [own, tasks]
        assert await awaited.read_artifact(tasks) == b""
        saved = await awaited.save_artifact(own.id)
    assert saved.read_bytes() == big
    assert saved == blitz.workspace / "big.bin"
    with pytest.raises(ConflictError):
        client.save_artifact(tasks, saved)

    next(blitz.home.root.glob("artifacts/*big.bin")).write_bytes(big[:3_000_000])
    with pytest.raises(BlitzError, match="damaged"):
        client.save_artifact(own, overwrite=True)
    assert saved.read_bytes() == big
    assert not list(blitz.workspace.glob(".blitz-*"))
    client.delete_artifact(own)
    with pytest.raises(NotFoundError):
        client.read_artifact(own)


async def test_one_bad_path_publishes_nothing(blitz, model, client):
    blitz.write("good", "good")
    blitz.write("denied", "no")
    (blitz.workspace / "link").symlink_to(blitz.write("../outside", "no"))
    os.mkfifo(blitz.workspace / "pipe")
    os.truncate(blitz.write("huge", ""), 10**8 + 1)
    faults = {
        "missing": "missing: No such file",
        ".": "Is a folder",
        "pipe": "Not a regular file",
        "huge": "huge: Over the limit of 100 MB",
        "link": "outside the workspace",
        "denied": "read(denied)",
    }
    model.script(
        calls(*(publish("good", path) for path in faults), publish(), publish(*["good"] * 11)), say("No.")
    )
    run = await blitz.run(rules={"deny": ["read(denied)"]})

    for result, fault in zip(
        model.requests[1].results, [*faults.values(), "least 1", "most 10"], strict=True
    ):
        assert fault in result
    assert client.list_artifacts(run) == []


async def test_get_spares_files_and_terminals(blitz, model, client, terminal):
    text = "Hello \x1b]0;title\x07\r\n"
    blitz.write("out/a\x1b.txt", text)
    blitz.write("raw", b"\0\1")
    (blitz.home.root / "artifacts").mkdir(exist_ok=True)
    (left_by_a_kill := blitz.home.root / "artifacts/draft-0-half").touch()
    model.script(publish("out/a\x1b.txt", "raw"), say("Done."))
    run = await blitz.run(mode="plan")
    words, raw = client.list_artifacts(run)
    assert not left_by_a_kill.exists()
    blitz.write("raw", "mine")

    screen = terminal("artifacts", "get", words.id, "-o", "-")
    saved, piped, refused, listed = await asyncio.gather(
        blitz.cli("artifacts", "get", words.id),
        blitz.cli("artifacts", "get", words.id, "-o", "-"),
        blitz.cli("artifacts", "get", raw.id),
        blitz.cli("artifacts", "list", run.id),
    )

    await screen.expect("Hello ␛]0;title␇")
    assert (saved.out, piped.out) == ("Saved a_.txt (18 B).\n", text)
    assert (blitz.workspace / "a_.txt").read_bytes() == text.encode()
    assert (refused.code, blitz.read("raw")) == (1, "mine")
    assert "--force" in refused.err
    assert "out/a␛.txt" in listed.out
