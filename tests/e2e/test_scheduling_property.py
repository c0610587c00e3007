"""Random trees of starts, stops, failures and limits, against the real daemon."""

import asyncio
import random
from collections import Counter

import pytest

from blitz.words import ENDED
from tests.support.model_server import call, calls, cut, delegate, error, say

DAEMON_SLOTS, SESSION_SLOTS = 3, 2
SETTINGS = f"""
[blitz]
max_background_runs = {DAEMON_SLOTS}
max_retries = 0
[tools]
max_background_agents = {SESSION_SLOTS}
background_agent_max_turns = 3
background_agent_max_cost_usd = 0.4
[pricing."test/m"]
input_per_mtok = 1.0
output_per_mtok = 100.0
[model_settings."test/m"]
max_tokens = 1000
"""


def reply_to(request, seed, is_retry):
    """Depends on the conversation's place in its tree and its step, and not on the order of arrival."""
    name, step = request.text.split()[0], len(request.results)
    chance = random.Random(f"{seed} {name} {step}")
    roll, at_top = chance.random(), "exit_plan_mode" in request.tools
    if "invoke_agent" in request.tools and step < 3 and roll < (0.9 if at_top else 0.4):
        children = range(chance.randint(1, 3 if at_top else 2))
        reply = calls(
            *(
                delegate(f"{name}.{step}{n} ", "blitz", background=at_top and chance.random() < 0.7)
                for n in children
            )
        )
    elif not at_top and roll > 0.85 and not is_retry:
        reply = chance.choice([error(400), cut("Half"), error(429, retry_after=0)])
    else:
        reply = call("glob", pattern=f"{step}") if roll < 0.6 and step < 5 else say("Done.")
    allowed = request.body.get("max_tokens") or request.body["max_completion_tokens"]
    return reply.with_usage(request.tokens, chance.randint(1, allowed))


def most_at_once(logs, counts):
    """Replays every run's changes of state in the order in which they were logged."""
    changes = sorted(
        (
            event.time.ToNanoseconds(),
            event.run,
            (event.run_state_changed.state or event.run_ended.state) == "running",
        )
        for events in logs.values()
        for event in events
        if counts(event.run) and event.WhichOneof("body") in ("run_state_changed", "run_ended")
    )
    running, most = set(), 0
    for _, run, is_running in changes:
        (running.add if is_running else running.discard)(run)
        most = max(most, len(running))
    return most


@pytest.mark.parametrize("seed", range(4))
async def test_limits_hold_nothing_deadlocks_and_each_end_is_told_once(blitz, model, seed):
    blitz.configure(SETTINGS)
    chance = random.Random(seed)
    billed = Counter()

    def respond(request):
        reply = reply_to(
            request,
            seed,
            [each.body["messages"] for each in model.requests].count(request.body["messages"]) > 1,
        )
        if reply.status == 200:
            billed[request.text[:4]] += (reply.usage[0] * 1 + reply.usage[1] * 100) / 1e6
        return reply

    model.respond(respond)
    limits = [
        {"max_cost_usd": chance.choice([0.3, 0.8, 5]), "max_turns": chance.choice([2, 9])} for _ in range(4)
    ]
    tops = [await blitz.start(f"top{n} ", background=True, limits=each) for n, each in enumerate(limits)]

    all_ended = asyncio.gather(*(blitz.end(top.id) for top in tops))
    for count in (6, 10, 14, 18):
        busy = asyncio.create_task(model.until_requests(count))
        await asyncio.wait([busy, all_ended], return_when=asyncio.FIRST_COMPLETED)
        busy.cancel()
        top = await blitz.get(chance.choice(tops).id)
        await blitz.stop(chance.choice([*top.tasks, top.id]))
    tops = await all_ended

    runs = {run.id: run for top in tops for run in (top, *await blitz.tasks(top.id))}
    logs = {run: await blitz.events(run) for run in runs}
    assert len(runs) > len(tops)
    assert {run.state for run in runs.values()} <= ENDED
    assert "internal" not in {run.reason for run in runs.values()}
    assert most_at_once(logs, lambda run: True) <= DAEMON_SLOTS
    for top in tops:
        assert billed[top.prompt.strip()] <= top.limits.max_cost_usd
        in_background = {task for task in top.tasks if runs[task].background}
        assert most_at_once(logs, in_background.__contains__) <= SESSION_SLOTS
    for run in runs.values():
        log = logs[run.id]
        reports = {event.seq: event.message_queued.task for event in log if event.message_queued.task}
        assert sorted(reports.values()) == sorted(task for task in run.tasks if runs[task].parent == run.id)
        # A report is withdrawn when a call's result tells the same. After an early end it waits.
        told = Counter(
            seq
            for event in log
            for seq in (*event.messages_delivered.messages, *event.messages_withdrawn.messages)
        )
        assert {told[seq] for seq in reports} <= ({1} if run.state == "done" else {0, 1})
        own = (event.usage_recorded for each in (run.id, *run.tasks) for event in logs[each])
        spent = sum(usage.cost_usd + usage.unconfirmed_usd for usage in own if not usage.task)
        assert run.charged_usd == pytest.approx(spent)
        assert spent <= (run.limits.max_cost_usd or float("inf")) + 1e-9
