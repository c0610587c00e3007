import pytest

from blitz.v1.session_service_pb2 import ForkSessionRequest
from tests.support.replies import call, say


@pytest.fixture
async def runs(fresh, model):
    """Three prompts of one session, each of which wrote its word to a file."""

    def respond(request):
        word = request.messages[-1].text.split()[-1]
        is_prompt = request.messages[-1].role == "user" and word in ("one", "two", "three")
        return call("run_shell_command", command=f"echo {word} > word") if is_prompt else say("Done.")

    model.respond(respond)
    await fresh.cli("daemon", "start")
    first = await fresh.run("Write one")
    return [first, *[await fresh.run(f"Write {word}", session=first.session) for word in ("two", "three")]]


async def heard(blitz, model, session):
    """Which of the prompts the model gets with the session's next."""
    await blitz.run("And now?", session=session)
    return [word for word in ("one", "two", "three") if f"Write {word}" in model.requests[-1].text]


async def test_a_rewind_outlasts_a_restart_and_can_be_taken_back_and_forth(fresh, model, runs):
    session = runs[0].session
    rewound = await fresh.cli("rewind", runs[1].id)
    assert f"Rewound the conversation and the files to before {runs[1].id}" in rewound.out
    assert fresh.read("word") == "one\n"
    assert [each["rewound"] for each in (await fresh.cli("rewind", "--json")).json] == [False, True, True]
    await fresh.cli("daemon", "restart")
    assert await heard(fresh, model, session) == ["one"]
    assert "undid" not in model.requests[-1].text

    assert (await fresh.cli("rewind", "--back")).code == 0
    assert (fresh.read("word"), await heard(fresh, model, session)) == ("three\n", ["one", "two", "three"])
    assert model.requests[-1].text.count("And now?") == 1

    hidden = [each["id"] for each in (await fresh.cli("rewind", "--json")).json if each["rewound"]]
    await fresh.cli("rewind", *hidden, "--back")
    copy = (await fresh.call(fresh.client.sessions.ForkSession, ForkSessionRequest(id=session))).session.id
    assert (fresh.read("word"), await heard(fresh, model, copy)) == ("one\n", ["one"])


async def test_the_conversation_and_the_files_go_back_apart_and_the_model_is_told(fresh, model, runs):
    await fresh.cli("rewind", runs[2].id, "--conversation")
    assert (fresh.read("word"), await heard(fresh, model, runs[0].session)) == ("three\n", ["one", "two"])
    assert "are not as it leaves them: word" in model.requests[-1].text

    await fresh.cli("rewind", runs[1].id, "--files")
    assert (fresh.read("word"), await heard(fresh, model, runs[0].session)) == ("one\n", ["one", "two"])
    assert f"undid the file changes of {runs[1].id}" in model.requests[-1].text


async def test_a_rewind_that_would_overwrite_an_edit_changes_nothing(fresh, model, runs):
    model.script(call("create_file", path="later", content="x"), say("Done."))
    await fresh.run("Add a file", session=runs[0].session)
    fresh.write("word", "mine")

    refused = await fresh.cli("rewind", runs[1].id)

    assert (refused.code, "would overwrite later edits to word" in refused.err) == (1, True)
    assert (fresh.read("word"), fresh.read("later")) == ("mine", "x")
    assert await heard(fresh, model, runs[0].session) == ["one", "two", "three"]


async def test_rewinds_are_taken_back_one_by_one_and_an_empty_one_does_not_count(fresh, runs):
    for more in ([runs[2].id], [runs[1].id], [runs[1].id, "--files"]):
        await fresh.cli("rewind", *more)
    for word in ("two", "three"):
        assert ((await fresh.cli("rewind", "--back")).code, fresh.read("word")) == (0, f"{word}\n")
    assert "no rewind to take back" in (await fresh.cli("rewind", "--back")).err


@pytest.mark.long
async def test_the_model_hears_again_of_an_undo_and_a_mode_that_the_rewind_hid(fresh, model, runs):
    session = runs[0].session
    await fresh.run("Think", session=session, mode="plan")
    last = await fresh.run("Chat", session=session)
    await fresh.cli("undo", runs[2].id)
    await fresh.cli("rewind", last.id)
    await heard(fresh, model, session)

    news = model.requests[-1].text.rpartition("You are in plan mode")[2]
    assert ("Plan mode is over" in news, "are not as it leaves them: word" in news) == (True, True)
