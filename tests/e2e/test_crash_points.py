"""One rich run, crashed after each of its events in turn.

The cuts are harsher than a crash, which leaves all of a transaction or none. Where recovery depends on
that, the test checks that the events do share a transaction: a crash there leaves an earlier cut.
"""

import asyncio
import sqlite3
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress

import pytest

from blitz.v1.events_pb2 import Event
from blitz.v1.request_service_pb2 import ListRequestsRequest
from blitz.v1.run_service_pb2 import WatchRunsRequest
from blitz.v1.types_pb2 import Check
from blitzd.daemon.server import serve
from blitzd.store.database import Database
from blitzd.store.journal import Journal
from blitzd.store.schema import MIGRATIONS, add_functions
from tests.support.scripts import script, shell, using

pytestmark = pytest.mark.long

EFFECTS = {f"echo {name} >> effects": name for name in ("approved", "awaited", "background")}


@asynccontextmanager
async def daemon(home):
    """In this process, since starting Python anew for each cut would take most of the time."""
    home.prepare()
    ready = asyncio.Event()
    serving = asyncio.create_task(serve(home, on_demand=False, on_ready=ready.set))
    serving.add_done_callback(lambda _: ready.set())
    await ready.wait()
    try:
        yield
    finally:
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving


def arrange(blitz):
    blitz.write("a.txt", "a\n")
    blitz.write("b.txt", "b\n")
    # Each text fills the context, but is one word: a script streams word by word, and no delta is stored.
    reads = [using("read_file", path=name)["calls"][0] for name in ("a.txt", "b.txt")]
    main = script(
        blitz,
        [
            {"calls": reads, "text": "Reading.." * 2000},
            shell("echo approved >> effects") | {"text": "Writing.." * 2000},
            using("invoke_agent", agent_name="awaited", prompt="help") | {"text": "Asking.." * 1000},
            using("invoke_agent", agent_name="background", prompt="help", background=True),
            *["Done."] * 4,
        ],
    )
    for name in ("awaited", "background"):
        model = script(blitz, [shell(f"echo {name} >> effects"), f"Did {name}."], name)
        blitz.agent(name, f"model: {model}\ntools: [bash]\npermission_mode: bypass")
    blitz.env["BLITZ_MODEL"] = main
    blitz.configure(
        f'[blitz]\nsummarizer_model = "{script(blitz, ["Notes."], "summary")}"\n'
        "[daemon]\nkeep_awake = false\n[undo]\nenabled = false\n"
        f'[model_settings."{main}"]\ncontext_window = 17000\nmax_tokens = 1000'
    )
    blitz.env["BLITZ_SANDBOX"] = "off"


async def see_through(blitz):
    """Approve whatever run-1 asks, until it ends."""

    def watch():
        client = blitz.client
        for change in client.stream(client.runs.WatchRuns, WatchRunsRequest(ids=["run-1"])):
            if change.run.open_requests:
                for part in client.stream(client.requests.ListRequests, ListRequestsRequest()):
                    for request in part.requests:
                        asyncio.run_coroutine_threadsafe(blitz.answer(request.id), loop).result()
        return change.run

    loop = asyncio.get_running_loop()
    return await asyncio.to_thread(watch)


async def record(blitz, monkeypatch):
    """For each event: all that is written with it and before it, and whether a transaction can end there."""
    turns, write, append = [[]], Database.write, Journal.append

    def recording(database, *statements):
        if statements:
            if not turns[-1]:
                asyncio.get_running_loop().call_soon(turns.append, [])
            turns[-1].append(statements)
        return write(database, *statements)

    def one_by_one(journal, *bodies, run=None, idempotency_key=""):
        for number, body in enumerate(bodies):
            append(journal, body, run=run, idempotency_key="" if number else idempotency_key)
        return append(journal, run=run)

    with monkeypatch.context() as patch:
        patch.setattr(Database, "write", recording)
        patch.setattr(Journal, "append", one_by_one)
        async with daemon(blitz.home):
            fails_once = Check(command="test -e checked || { touch checked; false; }")
            await blitz.start(mode="default", background=True, check=fails_once)
            await see_through(blitz)
    return list(cuts_of(turns))


def cuts_of(turns):
    written = []
    for turn in turns:
        has_event = False
        for statements in turn:
            if any("INTO events" in sql for sql, _ in statements):
                if has_event:
                    yield list(written), False
                has_event = True
            written += statements
        if has_event:
            yield list(written), True


def is_indivisible(before, after):
    """A run's start, a task's end with its report, or an awaited result with that report's withdrawal."""
    started = {event.run for event, _ in of(before, "run_state_changed")}
    return (
        before[-1].HasField("session_created")
        or any(event.run not in started for event, _ in of(before, "run_created"))
        or any(event.WhichOneof("body") == "task_ended" for event in [before[-1], *after[:1]])
        or bool(of(after[:1], "messages_withdrawn"))
    )


def restore(blitz, statements):
    for path in [
        *blitz.home.root.glob("blitz.db*"),
        blitz.home.root / "blitz.ids",
        blitz.workspace / "checked",
    ]:
        path.unlink(missing_ok=True)
    blitz.write("effects", "")
    with closing(sqlite3.connect(blitz.home.database)) as database, database:
        add_functions(database)
        database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;")
        database.executescript(f"{''.join(MIGRATIONS)} PRAGMA user_version = {len(MIGRATIONS)};")
        for statement in statements:
            database.execute(*statement)


def query(blitz, sql):
    with closing(sqlite3.connect(blitz.home.database)) as database:
        return [value for (value,) in database.execute(sql)]


def stored(blitz):
    return [Event.FromString(data) for data in query(blitz, "SELECT event FROM events ORDER BY rowid")]


def of(events, kind):
    return [(event, getattr(event, kind)) for event in events if event.HasField(kind)]


def check_invariants(blitz, run, before, after):
    assert (run.state, run.error, run.result, run.check_passed) == ("done", "", "Done.", True)
    assert after[: len(before)] == before
    for session, count in Counter(event.session for event in after).items():
        assert [event.seq for event in after if event.session == session] == list(range(1, count + 1))

    made = Counter(
        (event.run, call.id) for event, reply in of(after, "model_replied") for call in reply.calls
    )
    assert Counter((event.run, result.call) for event, result in of(after, "tool_finished")) == made
    assert (len(made), set(made.values())) == (7, {1})

    begun = {started.summary for _, started in of(before, "tool_started")}
    assert sorted(blitz.read("effects").split()) == [
        name for line, name in EFFECTS.items() if line not in begun
    ]
    cut = begun.difference(result.summary for _, result in of(before, "tool_finished"))
    failed = {
        result.summary: result.output for _, result in of(after, "tool_finished") if result.status != "ok"
    }
    assert set(failed) == cut.intersection(EFFECTS)
    assert all("outcome is unknown" in output for output in failed.values())

    assert [closed.outcome for _, closed in of(after, "request_closed")] == ["approved"]
    assert sorted((end.task, end.state) for _, end in of(after, "task_ended")) == [
        ("task-1", "done"),
        ("task-2", "done"),
    ]
    own = [event for event in after if event.run == "run-1"]
    delivered = [seq for _, body in of(own, "messages_delivered") for seq in body.messages]
    reports = {event.seq: message.task for event, message in of(own, "message_queued") if message.task}
    assert [reports[seq] for seq in delivered if seq in reports] == ["task-2"]
    assert "summarize" in [how.method for _, how in of(own, "context_compacted")]
    assert query(blitz, "SELECT run FROM live_runs") == []


@pytest.mark.parametrize("half", [0, 1])
async def test_a_run_goes_on_from_a_crash_after_any_event(fresh, monkeypatch, half):
    arrange(fresh)
    cuts = await record(fresh, monkeypatch)
    whole = stored(fresh)
    assert len(cuts) == len(whole)
    assert sum(can_end for _, can_end in cuts) > 30

    for count, (statements, can_end) in list(enumerate(cuts, start=1))[half::2]:
        before = whole[:count]
        print(f"cut after {count} of {len(whole)} events: {before[-1].WhichOneof('body')}")
        if is_indivisible(before, whole[count:]):
            assert not can_end
            continue
        restore(fresh, statements)
        assert stored(fresh) == before
        async with daemon(fresh.home):
            run = await see_through(fresh)
        check_invariants(fresh, run, before, stored(fresh))
