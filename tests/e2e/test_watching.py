import asyncio
import json
import signal

import pytest

from blitz.v1.session_service_pb2 import WatchSessionRequest
from tests.support.blitz import finish
from tests.support.model_server import call, hang, held, say


async def test_watchers_that_join_at_any_moment_all_get_the_whole_log(blitz, model):
    model.script(*(call("glob", pattern=f"{n}") for n in range(30)), say("Done."))
    run = await blitz.start()

    def watch():
        request = WatchSessionRequest(id=run.id, follow=True, until_end=True)
        batches = blitz.client.stream(blitz.client.sessions.WatchSession, request)
        return [event for batch in batches for event in batch.events if event.HasField("seq")]

    watchers = []
    for step in range(0, 30, 8):
        await model.until_requests(step)
        watchers.append(asyncio.create_task(asyncio.to_thread(watch)))

    assert await asyncio.gather(*watchers) == [await blitz.events(run.id)] * 4


async def test_deltas_have_no_seq_are_not_stored_and_begin_the_reply(blitz, model):
    go = asyncio.Event()
    text = " ".join(map(str, range(500)))
    blitz.configure(provider="stall_timeout = 0.3")
    model.script(held(hang("Void"), go), say(text, chunks=300))
    client = await blitz.spawn("--output-format", "stream-json", "go")
    await client.stdout.readline()

    go.set()

    events = (await finish(client)).lines
    retry = [event["type"] for event in events].index("model_retried")
    void, kept = (
        [e["text"] for e in part if e["type"] == "delta"] for part in (events[:retry], events[retry:])
    )
    assert ("".join(void), text.startswith("".join(kept))) == ("Void", True)
    assert [event for event in events if event["type"] == "delta" and "seq" in event] == []
    assert await blitz.events(events[-1]["run"], "delta") == []


@pytest.mark.cold_start
@pytest.mark.long
async def test_a_client_that_never_reads_holds_up_nothing_and_costs_no_memory(fresh):
    words = " ".join(["word"] * 100_000)
    gate = {"calls": [{"tool": "ask_user_question", "arguments": {"question": "Ready?"}}]}
    steps = [{"text": words, "calls": [{"tool": "glob", "arguments": {"pattern": f"{n}"}}]} for n in range(4)]
    script = fresh.write("../replies.json", json.dumps([gate, steps[0], gate, *steps[1:], "Done."]))
    fresh.configure(f'[model_settings."script/{script}"]\ncontext_window = 100_000_000')
    await fresh.cli("--bg", "--model", f"script/{script}", "go")
    stalled = await fresh.spawn("attach", "run-1", "--json")
    await stalled.stdout.readline()
    stalled.send_signal(signal.SIGSTOP)
    await fresh.answer((await fresh.request("run-1")).id, "answered", text="Yes.")
    second = await fresh.request("run-1", 2)
    before = fresh.installation.daemon.memory_info().rss

    await fresh.answer(second.id, "answered", text="Yes.")
    run = await fresh.end("run-1")

    grown = fresh.installation.daemon.memory_info().rss - before
    stalled.send_signal(signal.SIGCONT)
    events = (await finish(stalled)).lines
    assert run.state == "done"
    assert grown < 20 * 2**20
    assert [event["seq"] for event in events if "seq" in event] == list(range(2, events[-1]["seq"] + 1))


@pytest.mark.long
async def test_a_20_mb_transcript_arrives_whole_and_in_order(fresh):
    script = fresh.write("../replies.yaml", "[One., Two., Three.]")
    fresh.configure(f'[model_settings."script/{script}"]\ncontext_window = 100_000_000')
    prompts = [letter * 7_000_000 for letter in "abc"]
    for prompt in prompts:
        sent = await fresh.cli("--model", f"script/{script}", "--conversation", "big", "-", input=prompt)
        assert sent.code == 0

    events = (await fresh.cli("attach", "big", "--json")).lines

    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [event["text"] for event in events if event["type"] == "message_queued"] == prompts
    assert [run["prompt"] for run in (await fresh.cli("agents", "--json")).json] == prompts[::-1]
