"""Two terminals and an editor on one session."""

from tests.support.editor import open_editor
from tests.support.model_server import call, say


async def test_each_client_sees_the_others_messages_and_answers(blitz, model, terminal):
    for name in ("one", "two", "three"):
        model.script(call("run_shell_command", command=f"touch {name}"), say(f"Made {name}."))
    first = terminal()
    await first.shows("% context")
    first.type("from the first\r")
    await first.shows("Approve req-")
    [request] = (await blitz.cli("inbox", "--json")).json
    second = terminal("attach", request["session"])

    async with open_editor(blitz) as editor:

        async def all_see(*texts):
            for each in (first, second):
                await each.shows(*texts)
            await editor.sees(texts[-1])

        await editor.load(request["session"])
        (await editor.dialog()).choose("once")
        await all_see("from the first", f"{request['id']} approved", "Made one.")

        turn = editor.prompt("from the editor")
        await second.shows("from the editor", "touch two", "Approve req-")
        await editor.dialog()
        second.type("y\r")
        await all_see("from the editor", "Made two.")
        assert (await turn, editor.withdrawn) == ("end_turn", 1)

        second.type("from the second\r")
        await first.shows("from the second", "touch three", "Approve req-")
        first.type("n\r")
        await all_see("denied", "Made three.")
        assert editor.heard == ["from the first", "from the second"]

    assert sorted(path.name for path in blitz.workspace.glob("[a-z]*")) == ["one", "two"]
