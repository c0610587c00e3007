"""Modes, approvals and questions."""

import asyncio

import pytest

from blitz.errors import ConflictError, UsageError
from tests.support.blitz import finish, read_until
from tests.support.model_server import call, say

WRITE = call("create_file", path="new.txt", content="hello\n")
COMMAND = call("run_shell_command", command="touch ran")


async def test_an_approval_raised_before_two_clients_attach_is_shown_and_resolved_in_both(blitz, model):
    model.script(WRITE, say("Done."))
    run = await blitz.start(mode="default", background=True)
    request = await blitz.request(run.id)
    clients = [await blitz.spawn("attach", run.id) for _ in range(2)]
    for client in clients:
        assert "+hello" in await read_until(client.stdout, f"blitz approve {request.id}")
    [listed] = (await blitz.cli("inbox", "--json")).json
    assert not (blitz.workspace / "new.txt").exists()
    assert f"{request.id} is a request of {run.id}" in (await blitz.cli("show", request.id)).err

    first = await blitz.cli("approve", request.id)
    late = await blitz.cli("deny", request.id)

    assert (first.code, late.code) == (0, 1)
    assert "already answered" in late.err
    assert (listed["id"], listed["run"], listed["agent"]) == (request.id, run.id, "blitz")
    assert (listed["kind"], listed["tool"], listed["summary"]) == ("approval", "create_file", "new.txt")
    for finished in [await finish(client) for client in clients]:
        assert (finished.code, f"{request.id} approved" in finished.out) == (0, True)
    assert blitz.read("new.txt") == "hello\n"


async def test_of_many_answers_at_once_exactly_one_wins(blitz, model):
    model.script(COMMAND, say("Done."))
    run = await blitz.start(mode="default")
    request = await blitz.request(run.id)

    outcomes = ["approved", "denied"] * 3
    answers = await asyncio.gather(
        *(blitz.answer(request.id, each) for each in outcomes), return_exceptions=True
    )

    [winner] = [answer for answer in answers if not isinstance(answer, ConflictError)]
    await blitz.end(run.id)
    assert (blitz.workspace / "ran").exists() == (winner.outcome == "approved")


async def test_a_denial_tells_the_model_why(blitz, model):
    model.script(COMMAND, say("Understood."))
    run = await blitz.start(mode="default")

    await blitz.cli("deny", (await blitz.request(run.id)).id, "--reason", "use make")

    assert (await blitz.cli("wait", run.id)).code == 0
    assert "use make" in model.requests[1].results[0]
    assert "touch ran" in (await blitz.cli("show", run.id)).out
    assert not (blitz.workspace / "ran").exists()


async def test_a_question_takes_an_options_number_and_no_approval(blitz, model):
    model.script(call("ask_user_question", question="Which store?", options=["SQLite", "Redis"]), say("Ok."))
    run = await blitz.start()
    request = await blitz.request(run.id)
    assert (await blitz.get(run.id)).reason == "question"
    assert "2. Redis" in (await blitz.cli("inbox")).out
    with pytest.raises(UsageError, match="is a question"):
        await blitz.answer(request.id)

    await blitz.cli("answer", request.id, "2")

    await blitz.end(run.id)
    assert model.requests[1].results == ["The user answered: Redis"]


async def test_stopping_a_run_withdraws_its_request(blitz, model):
    model.script(COMMAND)
    run = await blitz.start(mode="default")
    request = await blitz.request(run.id)

    await blitz.stop(run.id)

    assert (await blitz.cli("inbox", "--json")).json == []
    with pytest.raises(ConflictError, match="withdrawn"):
        await blitz.answer(request.id)


async def test_a_call_that_is_bound_to_fail_asks_nobody(blitz, model):
    model.script(call("replace_in_file", path="gone", old_text="a", new_text="b"), say("Oh."))

    run = await blitz.run(mode="default")

    assert await blitz.events(run.id, "request_opened") == []


async def test_an_accepted_plan_ends_plan_mode_for_the_session(blitz, model):
    plan = call("exit_plan_mode", plan="1. Write new.txt")
    model.script(plan, WRITE, plan, WRITE, say("Done."), say("Again."))
    run = await blitz.start(mode="plan")

    await blitz.answer((await blitz.request(run.id)).id, "denied")
    second = await blitz.request(run.id, 2)
    assert not (blitz.workspace / "new.txt").exists()
    await blitz.answer(second.id)

    assert second.detail == "1. Write new.txt"
    assert "plan mode" in model.requests[0].text
    assert (await blitz.end(run.id)).changed_files == ["new.txt"]
    assert (await blitz.run(mode=None, session=run.session)).permission_mode == "accept-edits"


async def test_with_no_terminal_what_would_ask_is_refused_and_the_exit_is_4(blitz, model):
    model.script(WRITE, say("I could not."))

    finished = await blitz.cli("go")

    assert (finished.code, finished.out) == (4, "I could not.\n")
    assert "refused" in finished.err
    assert not (blitz.workspace / "new.txt").exists()


async def test_wait_with_no_input_exits_4_and_leaves_the_request_open(blitz, model):
    model.script(COMMAND, say("Done."))
    run = await blitz.start(mode="default", background=True)

    assert (await blitz.cli("wait", "--no-input", run.id)).code == 4

    await blitz.answer((await blitz.request(run.id)).id)
    assert (await blitz.cli("wait", "--no-input", run.id)).code == 0


async def test_commands_do_not_see_secrets(blitz, model):
    blitz.configure(provider='api_key_env = "SHOP_LLM"')
    model.script(call("run_shell_command", command="env"), say("Done."))
    env = {"SHOP_LLM": "hidden-1", "GITHUB_TOKEN": "hidden-2", "DB": "pg://u:hidden-3@h/d", "COLOUR": "teal"}

    await blitz.cli("--permission-mode", "bypass", "go", env=env)

    [seen] = model.requests[1].results
    assert "COLOUR=teal" in seen
    assert "hidden-" not in seen
    assert "GRPC_" not in seen


async def test_what_is_written_is_what_was_approved(blitz, model):
    model.script(WRITE, say("Oh."))
    run = await blitz.start(mode="default")
    request = await blitz.request(run.id)
    blitz.write("new.txt", "the user's own")

    await blitz.answer(request.id)

    await blitz.end(run.id)
    assert blitz.read("new.txt") == "the user's own"
