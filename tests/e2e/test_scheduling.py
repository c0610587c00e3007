"""Queues, stops and limits across a tree of runs."""

import asyncio
import json
import os

import pytest

from blitz.errors import UsageError
from tests.support.model_server import call, calls, delegate, error, hang, held, say
from tests.support.processes import Lifeline

# A call costs at most ten cents.
PRICED = """
[pricing."test/m"]
input_per_mtok = 0.0
output_per_mtok = 100.0
[model_settings."test/m"]
max_tokens = 1000
"""


async def test_stopping_a_run_closes_its_grandchilds_stream_and_nothing_wakes_it(blitz, model):
    model.script_by_prompt(
        {
            "go": [delegate("child", "planning-agent", background=True), say("Waiting.")],
            "child": [delegate("grandchild")],
            "grandchild": [hang("Half")],
        }
    )
    run = await blitz.start()
    await model.until_asked("grandchild")
    await blitz.until(run.id, "waiting", "tasks")

    stopped = await blitz.stop(run.id)

    assert [(task.state, task.reason) for task in await blitz.tasks(run.id)] == [("stopped", "parent")] * 2
    await model.until_closed()
    assert (stopped.state, len(model.requests)) == ("stopped", 4)
    assert (await blitz.events(run.id))[-1].HasField("run_ended")


async def test_one_task_is_stopped_by_its_id_with_its_processes_and_its_parent_is_told(blitz, model):
    lifeline = Lifeline(blitz.workspace)
    model.script_by_prompt(
        {
            "go": [delegate("job", background=True), say("Waiting."), say("I see.")],
            "job": [call("run_shell_command", command=lifeline.command)],
        }
    )
    run = await blitz.start()
    await lifeline.held()
    await blitz.until(run.id, "waiting", "tasks")
    task = await blitz.task(run.id)
    assert task in [
        each["id"] for each in (await blitz.cli("tasks", "list", "--state", "live", "--json")).json
    ]

    stopped = await blitz.cli("tasks", "stop", task, "--json", program="blitzctl")

    assert (stopped.json["state"], stopped.json["reason"], lifeline.is_released()) == (
        "stopped",
        "user",
        True,
    )
    assert (await blitz.end(run.id)).result == "I see."
    assert "stopped: user" in model.asked("go")[2].text
    assert f"{task} qa, stopped: user" in (await blitz.cli("show", run.id)).out


async def test_an_agent_stops_its_own_tasks_and_no_others(blitz, model):
    model.script_by_prompt({"other": [delegate("job", background=True), say("Waiting.")], "job": [hang()]})
    other = await blitz.start("other")
    strangers = await blitz.task(other.id)
    await blitz.until(other.id, "waiting", "tasks")
    await model.until_asked("job")

    def parent(request):
        if len(request.results) != 1:
            return say("Done.") if request.results else delegate("job", background=True)
        own = request.results[0].split()[1].rstrip(".")
        return calls(call("stop_task", task_id=strangers), call("stop_task", task_id=own), call("list_tasks"))

    model.respond(lambda request: parent(request) if request.text.startswith("go") else hang())
    run = await blitz.run()

    assert [task.state for task in (await blitz.get(strangers), *await blitz.tasks(run.id))] == [
        "running",
        "stopped",
    ]
    assert model.asked("go")[-1].text.count("ended stopped") == 1


@pytest.mark.parametrize("background", [False, True])
async def test_with_one_slot_a_parent_that_waits_for_its_child_does_not_deadlock(blitz, model, background):
    blitz.configure("[blitz]\nmax_background_runs = 1\n[tools]\nmax_background_agents = 1")
    model.script_by_prompt(
        {
            "go": [delegate("child", "planning-agent", background=background), say("One."), say("Two.")],
            "child": [delegate("grandchild"), say("Child.")],
            "grandchild": [say("Grandchild.")],
        }
    )

    run = await blitz.run(background=True)

    assert [each.state for each in (run, *await blitz.tasks(run.id))] == ["done"] * 3


async def test_a_sessions_tasks_queue_in_order(blitz, model):
    blitz.configure("[tools]\nmax_background_agents = 2")
    started = calls(*(delegate(f"job {n}", background=True) for n in range(4)))
    model.script_by_prompt({"go": [started, hang()], "job": [hang()] * 3})
    run = await blitz.start()
    await model.until_asked("go", 2)
    tasks = await blitz.tasks(run.id)
    assert [task.state for task in tasks] == ["running", "running", "queued", "queued"]

    await blitz.stop(tasks[0].id)

    await model.until_asked("job 2")
    assert (await blitz.get(tasks[3].id)).state == "queued"


@pytest.mark.parametrize(
    ("first_reply", "state", "reason"), [(say("Ok."), "done", ""), (error(400), "failed", "dependency")]
)
async def test_a_run_after_another_waits_for_it_to_be_done(blitz, model, first_reply, state, reason):
    go = asyncio.Event()
    model.script(held(first_reply, go), say("Second."))
    first = await blitz.start()

    second = (await blitz.cli("--bg", "--json", "--after", first.id, "then")).json
    go.set()

    ended = await blitz.end(second["id"])
    assert (second["state"], ended.state, ended.reason) == ("queued", state, reason)
    assert len(model.asked("then")) == (state == "done")


async def test_a_parents_timeout_ends_its_tasks(blitz, model):
    model.script(say("Warm."))
    await blitz.run()
    model.respond(
        lambda request: (
            hang() if request.results or request.text == "job" else delegate("job", background=True)
        )
    )
    run = await blitz.run(limits={"timeout_seconds": 2})

    assert (run.state, run.reason) == ("limited", "timeout")
    assert {task.state for task in await blitz.tasks(run.id)} <= {"stopped"}
    await model.until_closed()


async def test_a_task_has_its_own_timeout(blitz, model):
    blitz.configure("[tools]\nbackground_agent_timeout = 0.2")
    model.respond(
        lambda r: hang() if r.text == "job" else say("Ok.") if r.results else delegate("job", background=True)
    )

    run = await blitz.run()

    assert [(task.state, task.reason) for task in await blitz.tasks(run.id)] == [("limited", "timeout")]


async def test_ten_queued_runs_share_one_cool_down(blitz, model):
    blitz.configure("[blitz]\nmax_background_runs = 1")
    go = asyncio.Event()
    model.script(held(error(429, retry_after=900), go))
    runs = [await blitz.start(background=True) for _ in range(10)]

    go.set()

    for run in runs:
        await blitz.until(run.id, "waiting", "provider")
    assert len(model.requests) == 1


async def test_after_a_cool_down_all_go_on_and_none_has_failed(blitz, model):
    blitz.configure("[blitz]\nmax_background_runs = 2\nmax_retries = 1")
    model.script(error(429, retry_after=1))
    model.respond(lambda _: say("Ok."))

    runs = [await blitz.start(background=True) for _ in range(10)]

    assert [(await blitz.end(run.id)).state for run in runs] == ["done"] * 10


def fan_out(request):
    if "invoke_agent" not in request.tools:
        return say("A leaf.", usage=(1, 500))
    in_background = "exit_plan_mode" in request.tools
    return calls(*[delegate("more", "blitz", background=in_background)] * 5).with_usage(1, 500)


@pytest.mark.long
async def test_a_model_that_always_starts_five_more_is_bound_by_depth_queue_and_one_budget(blitz, model):
    blitz.configure(PRICED)
    model.respond(fan_out)

    run = await blitz.run(limits={"max_cost_usd": 1.5})

    tasks = {task.id: task for task in await blitz.tasks(run.id)}

    def depth(task):
        return 1 + depth(tasks[task.parent]) if task.parent in tasks else 1

    assert (run.state, run.reason) == ("limited", "max_cost")
    assert run.cost_usd == pytest.approx(len(model.requests) * 0.05)
    assert 1.3 < run.cost_usd <= 1.5
    assert max(map(depth, tasks.values())) <= 3
    assert {task.state for task in tasks.values()} <= {"done", "limited"}


async def test_tasks_nest_three_deep_and_only_the_top_starts_background_ones(blitz, model):
    def respond(request):
        if "invoke_agent" not in request.tools or len(request.results) > 1:
            return say("Done.")
        in_task = request.text.startswith("deeper")
        return calls(
            delegate("deeper", "blitz"), delegate("never", background=True) if in_task else call("list_files")
        )

    model.respond(respond)

    run = await blitz.run()

    assert [task.prompt for task in await blitz.tasks(run.id)] == ["deeper"] * 3
    assert "Only the top-level agent" in model.asked("deeper")[-1].results[1]


async def test_a_call_waits_for_anothers_reservation_in_place_of_being_cut_short(blitz, model):
    blitz.configure(PRICED)
    go = asyncio.Event()
    free = {"usage": (1, 0)}
    started = calls(*(delegate("job", background=True) for _ in range(2))).with_usage(1, 0)
    parent = [started, *[say("Ok.", **free)] * 3]
    model.script_by_prompt({"go": parent, "job": [held(say("Ok.", **free), go)] * 2})
    run = await blitz.start(limits={"max_cost_usd": 0.15})

    await blitz.until(await blitz.task(run.id, 2), "waiting", "budget")
    go.set()

    assert (await blitz.end(run.id)).state == "done"
    assert {r.body.get("max_tokens") or r.body["max_completion_tokens"] for r in model.requests} == {1000}


async def test_a_tasks_own_cap_ends_it_and_not_its_parent(blitz, model):
    blitz.configure(PRICED + "[tools]\nbackground_agent_max_cost_usd = 0.11")

    def respond(request):
        if request.text.startswith("job"):
            return call("glob", pattern=f"{len(model.requests)}").with_usage(1, 500)
        return say("Ok.") if request.results else delegate("job", background=True)

    model.respond(respond)

    run = await blitz.run()

    [task] = await blitz.tasks(run.id)
    assert (run.state, task.state, task.reason, task.cost_usd) == ("done", "limited", "max_cost", 0.1)


async def test_under_a_cap_a_delegate_with_no_price_is_refused(blitz, model):
    blitz.configure(PRICED)
    blitz.agent("unpriced", "model: test/other")
    model.script(delegate("job", "unpriced"), say("Oh."))

    await blitz.run(limits={"max_cost_usd": 1})

    assert '[pricing."test/other"]' in model.requests[1].results[0]


async def test_the_days_cap_binds_all_runs_and_outlasts_deletion_and_a_kill(fresh, model):
    fresh.configure("[blitz]\nmax_daily_cost_usd = 0.21\n" + PRICED)
    model.script(say("One.").with_usage(1000, 1000, 250), hang())
    await fresh.cli("one")
    await fresh.cli("sessions", "rm", "s-1")
    await fresh.cli("--bg", "two")
    await model.until_requests(2)
    daemon = fresh.installation.daemon
    daemon.kill()
    # Not for its lock, which the supervisor's next daemon may take first.
    await asyncio.to_thread(daemon.wait)

    third = await fresh.cli("three")

    assert (third.code, "max_daily_cost_usd" in third.err, len(model.requests)) == (3, True, 2)
    with pytest.raises(UsageError, match="pricing"):
        await fresh.start(model="test/unpriced")
    [row] = (await fresh.cli("cost", "--json", "--by", "model")).json
    assert (row["model"], row["cost_usd"], row["cache_hit_rate"]) == ("test/m", 0.1, 0.25)
    cost = await fresh.cli("cost")
    shown = cost.out + cost.err
    assert [
        text for text in ("DAY", "WORKSPACE", "AGENT", "MODEL", "25%", "$0.10 more") if text not in shown
    ] == []


async def test_the_notify_command_hears_of_requests_and_of_background_ends(blitz, model, tmp_path):
    os.mkfifo(pipe := tmp_path / "notifications")
    blitz.configure(f"[blitz]\nnotify = 'cat > {pipe}'")
    model.script(call("ask_user_question", question="$(touch x) Well?"), say("Finished."))
    run = await blitz.start(background=True)

    asked = json.loads(await asyncio.to_thread(pipe.read_text))
    await blitz.answer(asked["request"], "answered", text="Yes.")
    ended = json.loads(await asyncio.to_thread(pipe.read_text))

    assert (asked["event"], asked["message"]) == ("request", f"blitz · {run.id} asks: $(touch x) Well?")
    assert (ended["event"], ended["state"], ended["message"]) == (
        "ended",
        "done",
        f"{run.id} done: Finished.",
    )


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="macOS has no notify-send")
async def test_with_a_desktop_and_no_command_the_desktop_is_told(blitz, model, tmp_path):
    os.mkfifo(pipe := tmp_path / "notifications")
    program = blitz.write("../bin/notify-send", f'#!/bin/sh\necho "$@" > {pipe}')
    program.chmod(0o755)
    model.script(say("Finished."))

    await blitz.cli("--bg", "go", env={"DISPLAY": ":9", "PATH": f"{program.parent}:{blitz.env['PATH']}"})

    assert (await asyncio.to_thread(pipe.read_text)).endswith("done: Finished.\n")


async def test_a_message_to_an_ended_task_stays_under_its_trees_cap(blitz, model):
    blitz.configure(PRICED)
    model.script(delegate("job").with_usage(1, 0), say("Task.", usage=(1, 0)), say("Parent.", usage=(1, 0)))
    model.respond(lambda _: call("glob", pattern=f"{len(model.requests)}").with_usage(1, 500))
    run = await blitz.run(limits={"max_cost_usd": 0.21})

    again = await blitz.end((await blitz.send(run.tasks[0], "go on")).id)

    assert (again.id.startswith("task-"), again.parent, again.reason) == (True, run.id, "max_cost")
    assert (await blitz.get(run.id)).cost_usd == pytest.approx(0.2)


async def test_a_resumed_parent_hears_how_the_task_that_it_was_awaiting_ended(blitz, model):
    model.script(delegate("job"), hang("PARTIAL"), say("I see."))
    run = await blitz.start()
    await blitz.until_event(await blitz.task(run.id), "delta")
    await blitz.stop(run.id)

    await blitz.resume(run.id)

    assert model.requests[2].text.count("PARTIAL") == 1


async def test_a_cool_down_that_another_run_caused_is_not_working_time(blitz, model):
    model.script(error(429, retry_after=900))
    await blitz.until((await blitz.start()).id, "waiting", "provider")
    second = await blitz.start()
    waiting = await blitz.until(second.id, "waiting", "provider")

    assert (await blitz.stop(second.id)).worked_seconds == waiting.worked_seconds


async def test_a_stop_and_a_resume_do_not_get_a_run_past_its_dependency(blitz, model):
    model.script(hang(), say("Listed."))
    first = await blitz.start()
    await model.until_requests(1)
    second = await blitz.start("@qa DEPLOY", after=first.id)
    for run in (second, first):
        await blitz.stop(run.id)

    assert (await blitz.resume(second.id)).reason == "dependency"
    await blitz.run("list the files", session=second.session)
    assert "DEPLOY" not in model.requests[1].text
