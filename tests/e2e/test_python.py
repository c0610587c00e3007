import asyncio
import re
import sys
import threading
from pathlib import Path

import pytest

import blitzctl
from blitz.v1.run_service_pb2 import WatchRunsRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitzctl import AsyncClient, Client, ConflictError, NotFoundError, UnavailableError, UsageError
from tests.support.blitz import finish
from tests.support.model_server import hang, say
from tests.support.scripts import scripted, using

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.S
)
WRITE = using("create_file", path="NOTES.md", content="Notes.\n")
QUESTION = using("ask_user_question", question="Which?", options=["Red", "Blue"])


@pytest.fixture
def connect(monkeypatch):
    def make(kind, blitz, **options):
        monkeypatch.setattr("blitzctl.connection.caller.own_environment", dict)
        return kind(home=blitz.home.root, directory=blitz.workspace, env=blitz.env, **options)

    return make


async def python(blitz, code):
    pipes = dict.fromkeys(["stdout", "stderr"], asyncio.subprocess.PIPE)
    started = asyncio.create_subprocess_exec(
        sys.executable, "-c", code, env=blitz.env, cwd=blitz.workspace, **pipes
    )
    return await finish(await started)


async def test_the_examples_in_the_docs_run(blitz):
    shop = [{"text": "A shop."}]
    cases = [
        (shop, "done A shop.\n"),
        ([WRITE, *shop], "  create_file {'path': 'NOTES.md', 'content': 'Notes.\\n'}: ok\nagent: A shop.\n"),
        (shop, "A shop.\n"),
        (shop, "{'description': 'Finds unchecked errors', 'tools': 'grep, read_file'}\n"),
        (shop, "'Write NOTES.md'"),
    ]
    for code, (replies, printed) in zip(EXAMPLES, cases, strict=True):
        scripted(blitz, replies)
        ran = await python(blitz, code)
        assert (ran.code, ran.err) == (0, "")
        assert printed in ran.out


async def test_the_package_loads_nothing_until_a_name_is_used(blitz):
    ran = await python(blitz, "import sys, blitzctl; print([m for m in sys.modules if 'blitz' in m])")

    assert ran.out == "['blitzctl']\n"
    assert [getattr(blitzctl, name).__name__ for name in blitzctl.__all__] == blitzctl.__all__
    assert {name for name in dir(Client) if name[0] != "_"} == {n for n in dir(AsyncClient) if n[0] != "_"}


async def test_a_run_is_limited_resumed_answered_steered_and_read(blitz, connect):
    scripted(blitz, [WRITE, QUESTION, {"text": "Blue it is."}])
    with connect(Client, blitz) as client:
        run = client.run("go", input="data", max_turns=1, timeout="1h30m", deny="shell(git push)")
        assert (run.state, run.needs_person, run.limits.timeout_seconds) == ("limited", True, 5400)

        client.resume(run, max_turns=9, no_input=False)
        assert client.wait(run, no_input=True).reason == "question"
        with pytest.raises(TimeoutError, match=f"{run.id} did not end"):
            client.wait(run.session, timeout=0.05)
        client.send(run, "be brief")
        [request] = client.list_requests(run)
        client.answer(request, 2)
        with pytest.raises(ConflictError):
            client.deny(request.id)

        assert list(client.events(run))[-1].run_ended.result == "Blue it is."
        assert client.list_runs(session=run.session) == [client.wait(run, timeout=0)]
        said = [message for message in client.messages(run) if message.sender != "blitz"]
        assert [message.sender for message in said] == ["user", "agent", "agent", "user", "agent"]
        refused, asked = (call for message in said for call in message.calls)
        assert (refused.status, asked.status, said[3].text) == ("refused", "ok", "be brief")
        assert "data" in said[0].text
        assert "Blue" in asked.output


async def test_options_reach_the_run_and_bad_ones_start_nothing(blitz, connect):
    scripted(blitz, [{"text": "Done."}])
    blitz.write("a.txt", "a")
    blitz.commit_all()
    with connect(Client, blitz) as client:
        run = client.run(
            "go @a.txt", worktree="fix", check="test -f a.txt", check_attempts=0, conversation="py"
        )
        assert (run.branch, run.check_passed, client.get_run("py").id) == ("blitz/fix", True, run.id)
        assert client.messages(run)[0].attachments == ["a.txt"]
        assert [hit.path for hit in client.search("a.txt", kinds="file", limit=1).hits] == ["a.txt"]

        for options, error, cause in [
            ({"max_turn": 1}, TypeError, "Did you mean max_turns"),
            ({"timeout": "soon"}, UsageError, "not a duration"),
            ({"base": "main"}, UsageError, "Add worktree"),
            ({"session": "py", "continue_latest": True}, UsageError, "only one"),
            ({"directory": "gone"}, UsageError, "not a folder"),
            ({"permission_mode": "lax"}, UsageError, "lax"),
            ({"session": "s-999999"}, NotFoundError, "s-999999"),
        ]:
            with pytest.raises(error, match=cause):
                client.start("go", **options)
        assert max(client.list_runs(), key=lambda each: each.created_at.ToNanoseconds()).id == run.id


async def test_updates_at_once_all_hold_and_a_stale_one_is_refused(blitz, connect):
    path = blitz.agent("auditor", "defaultModel: test/m # cheap\ntools: [grep]")
    async with connect(AsyncClient, blitz) as client:
        found = await client.get_agent("auditor")
        changes = [{"max_turns": 3}, {"background": True}, {"model": "test/n"}, {"instructions": "Audit."}]
        await asyncio.gather(*(client.update_agent("auditor", **change) for change in changes))
        with pytest.raises(ConflictError):
            await client.update_agent("auditor", tools=[], digest=found.digest)
        built_in = await client.get_agent("qa")

    assert (found.keys, found.instructions[:15]) == ({"model": "test/m", "tools": "grep"}, "You are auditor")
    lines = {"defaultModel: test/n # cheap", "tools: [grep]", "max_turns: 3", "background: true", "Audit."}
    assert set(path.read_text().splitlines()) == {"---", *lines}
    assert (built_in.digest, built_in.keys["description"]) == ("", built_in.agent.description)


@pytest.mark.long
async def test_async_waits_hold_no_threads_outlive_the_daemon_and_cancel_cleanly(fresh, connect, monkeypatch):
    scripted(fresh, [QUESTION, {"text": "Done."}])
    monkeypatch.setattr("blitzctl.connection.launcher.own_environment", lambda: fresh.installation.env)
    async with connect(AsyncClient, fresh) as client:
        run = await client.start("go")
        await client.wait(run, no_input=True)
        threads = threading.active_count()
        cancelled, *waits = [asyncio.create_task(client.wait(run)) for _ in range(30)]
        with pytest.raises(TimeoutError, match="did not end"):
            await client.wait(run, timeout="0.1s")
        assert threading.active_count() <= threads
        cancelled.cancel()

        seen = []
        async for event in client.events(run):
            seen += [event.seq] if event.seq else []
            if event.HasField("request_opened"):
                fresh.installation.daemon.kill()
            elif event.HasField("run_recovered"):
                await client.answer((await client.list_requests(run))[0], "Red")
        assert seen == list(range(1, len(seen) + 1))
        assert {ended.result for ended in await asyncio.gather(*waits)} == {"Done."}
        assert cancelled.cancelled()

        other = await client.start("go")
        stranded = asyncio.create_task(client.wait(other))
        working = asyncio.create_task(client.run("go", conversation="cut", no_input=False))
        async for change in client.api.stream(client.api.runs.WatchRuns, WatchRunsRequest()):
            if change.run.open_requests and not change.run.background:
                break
        working.cancel()
        with pytest.raises(asyncio.CancelledError):
            await working
        assert (await client.get_run("cut")).state == "stopped"
    with pytest.raises(UnavailableError, match="closed"):
        await stranded


async def test_a_stream_that_drops_in_mid_reply_repeats_none_of_it(blitz, model):
    model.script(hang("Half a reply"))
    run, client, calls = await blitz.start(), blitz.client, []

    def watch(request, **options):
        calls.append(client.sessions.WatchSession(request, **options))
        return calls[-1]

    def text_of(batch):
        return "".join(event.delta.text for event in batch.events)

    batches = client.stream(watch, WatchSessionRequest(id=run.id, follow=True, until_end=True))
    text = ""
    while text != "Half a reply":
        text += text_of(await asyncio.to_thread(next, batches))
    calls[0].cancel()
    while len(calls) < 2:
        text += text_of(await asyncio.to_thread(next, batches))
    await blitz.stop(run.id)

    assert text + "".join(map(text_of, batches)) == "Half a reply"


async def test_the_messages_of_a_prompt_that_names_an_agent_hold_its_answer(blitz, model, connect):
    blitz.agent("aide", "tools: []")
    model.script(say("Aided."))
    async with connect(AsyncClient, blitz) as client:
        messages = await client.messages(await client.run("@aide help"))

    assert (messages[0].text, "Aided." in str(messages[1:])) == ("@aide help", True)


@pytest.mark.parametrize("use", [lambda client: client.list_agents(), lambda client: client.list_runs()])
def test_a_close_by_another_thread_just_as_a_call_is_sent_is_unavailable(blitz, connect, monkeypatch, use):
    client = connect(Client, blitz)
    reach = client.api.link.reach
    monkeypatch.setattr(client.api.link, "reach", lambda outage: (reach(outage), client.close()))

    with pytest.raises(UnavailableError, match="is closed"):
        use(client)


@pytest.mark.parametrize("arrived", [True, False])
def test_ctrl_c_while_a_run_starts_leaves_none_going(blitz, model, connect, monkeypatch, arrived):
    model.respond(lambda _: hang())
    with connect(Client, blitz) as client:
        start = client.api.runs.StartRun

        def interrupted(request):
            monkeypatch.setattr(client.api.runs, "StartRun", start)
            if arrived:
                start(request)
            raise KeyboardInterrupt

        monkeypatch.setattr(client.api.runs, "StartRun", interrupted)
        with pytest.raises(KeyboardInterrupt):
            client.run("go")

        ours = [run.state for run in client.list_runs() if run.workspace == str(blitz.workspace)]
    assert ours == ["stopped"]
