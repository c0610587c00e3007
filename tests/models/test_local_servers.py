"""What Blitz asks of a local server, and how it holds a weak model's replies to a schema."""

import json
from dataclasses import replace

import jsonschema
import pytest

from blitz.v1.events_pb2 import ToolCall
from blitzd.core.model import AssistantMessage, Finish, Prompt, Reply, ToolMessage, UserMessage
from blitzd.models.constrained.replies import from_json_reply, to_json_prompt
from blitzd.tools.deferred import offered_tools
from blitzd.tools.registry import TOOLS
from tests.support.model_server import error, say
from tests.support.prompts import ask, failure

pytestmark = pytest.mark.asyncio(loop_scope="session")

READS = '{"thought": "Look.", "done": false, "tool": "read_file", "arguments": {"path": "a.py"}}'
SERVERS = {
    "llama.cpp": {"/v1/models": {"data": [{"id": "x", "owned_by": "llamacpp", "meta": {"n_ctx": 8192}}]}},
    "older llama.cpp": {
        "/v1/models": {"data": [{"id": "x", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131072}}]},
        "/props": {"default_generation_settings": {"n_ctx": 8192}},
    },
    "vllm": {"/v1/models": {"data": [{"id": "x"}, {"id": "m", "max_model_len": 8192}]}},
    "lm studio": {
        "/api/v0/models": {"data": [{"id": "m", "max_context_length": 131072, "loaded_context_length": 8192}]}
    },
    "ollama": {
        "/api/ps": {"models": [{"name": "m:latest", "context_length": 8192}]},
        "/api/show": {"model_info": {"general.architecture": "q", "q.context_length": 131072}},
    },
}
SMALL = {
    "/v1/models": {
        "data": [{"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx": 8192, "n_params": 3 * 10**9}}]
    }
}


@pytest.fixture
def protocol():
    return "openai"


@pytest.mark.parametrize("route", ["auto"])
@pytest.mark.parametrize("kind", SERVERS)
async def test_a_server_tells_its_window_and_constrains_a_model_that_turns_out_to_need_it(
    local, server, kind
):
    server.pages = SERVERS[kind]
    server.script(say("ok"), say(READS))
    model = await local()

    await ask(model)
    model.constrain()
    reply = await ask(model)

    assert (model.info.context_window, model.info.window_is_known) == (8192, True)
    assert [("tools" in r.body, "response_format" in r.body) for r in server.requests] == [
        (True, False),
        (False, True),
    ]
    assert (reply.text, reply.calls) == ("Look.", [ToolCall(tool="read_file", arguments='{"path": "a.py"}')])
    windows = [(await local(tuning={"context_window": size})).info.context_window for size in (4096, 99_999)]
    assert windows == [4096, 8192]


@pytest.mark.parametrize("pages", [{}, {"/v1/models": [], "/props": 3, "/api/ps": {"models": [1]}}])
async def test_a_server_of_another_kind_is_left_as_it_is(local, server, pages):
    server.pages = pages
    server.script(say("ok"))
    model = await local("tiny-1b")

    model.constrain()
    await ask(model)

    assert (model.info.window_is_known, server.requests[0].tools) == (False, ["read_file"])


async def test_a_small_model_is_constrained_from_the_start(local, server):
    server.pages = SMALL
    server.script(say(READS))

    assert (await ask(await local())).finish == Finish.TOOL_CALLS

    jsonschema.validate(
        json.loads(READS), server.requests[0].body["response_format"]["json_schema"]["schema"]
    )


@pytest.mark.parametrize("route", ["auto"])
@pytest.mark.parametrize("refuses_meanwhile", [True, False])
async def test_a_server_that_was_still_loading_is_asked_again(local, server, refuses_meanwhile):
    server.pages, server.is_loading = SMALL, True
    server.script(error(503, message="Loading model") if refuses_meanwhile else say("ok"), say(READS))
    model = await local()
    await (failure if refuses_meanwhile else ask)(model)
    server.is_loading = False

    reply = await ask(model)

    assert (model.info.context_window, reply.calls[0].tool) == (8192, "read_file")
    assert "response_format" in server.requests[1].body


async def test_a_server_with_neither_tools_nor_schemas_still_gets_calls_made(local, server):
    def rule(request):
        if "tools" in request.body:
            return error(400, message="gemma3 does not support tools")
        return "response_format" in request.body and error(400, message="response_format is unavailable")

    server.rule = rule
    server.script(say(READS))

    assert (await ask(await local())).calls[0].tool == "read_file"
    assert "read_file(path)" in server.requests[-1].system


class Conversation:
    def __init__(self, request):
        specs = [tool.spec() for tool in TOOLS]
        self.offered = offered_tools(specs)
        self.deferred = [spec for spec in specs if spec not in self.offered]
        self.messages = [UserMessage(request)]

    @property
    def prompt(self):
        return Prompt("", list(self.messages), self.offered, 100, deferred=self.deferred)

    def did(self, tool, result, **arguments):
        made = ToolCall(id=f"c{len(self.messages)}", tool=tool, arguments=json.dumps(arguments))
        self.messages += [
            AssistantMessage("m", "", [made]),
            ToolMessage(made.id, result, result.startswith("Error")),
        ]

    def may(self, tool, **arguments):
        return self._allows({"done": False, "tool": tool, "arguments": arguments})

    @property
    def may_finish(self):
        return self._allows({"done": True, "answer": "So."})

    def _allows(self, step):
        schema = json.loads(to_json_prompt(self.prompt).reply_schema)
        return jsonschema.Draft202012Validator(schema).is_valid({"thought": "", **step})


async def test_each_step_is_offered_only_what_is_of_use():
    talk = Conversation("Fix the total.\n\n<blitz>The workspace has:\na.py\nb.py</blitz>")
    edit = {"path": "a.py", "old_text": "x = '1'", "new_text": "x = 2"}
    assert not any(
        [talk.may_finish, talk.may("replace_in_file", **edit), talk.may("read_file", path="a", offset=2)]
    )

    talk.did("read_file", '1\tx = "1"\n[Go on with offset=2.]', path="a.py")
    assert talk.may("replace_in_file", **edit)
    assert talk.may("read_file", path="a.py", offset=2)
    assert not talk.may("create_file", path="a.py", content="")

    talk.did("read_file", '1\tx = "1"\n[Go on with offset=2.]', path="a.py")
    assert (talk.may("read_file", path="a.py"), talk.may("read_file", path="b.py")) == (False, True)

    talk.did("replace_in_file", 'Error: The nearest text is:\n1\tx = "1"', **edit)
    assert not talk.may("replace_in_file", **edit)
    assert talk.may("replace_in_file", **edit | {"old_text": 'x = "1"'})

    talk.did("replace_in_file", "Edited a.py at line 1.\na.py now has a syntax error: no.\n1\tx = (", **edit)
    assert not talk.may_finish
    talk.did("replace_in_file", "Edited a.py at line 1.", **edit)
    assert talk.may_finish


async def test_a_question_may_be_answered_at_once_and_a_loaded_tool_called_by_its_name():
    talk = Conversation("How should I fix this?")
    assert (talk.may_finish, talk.may("delete_file", path="a")) == (True, False)

    before = to_json_prompt(talk.prompt)
    talk.did("load_tools", "# delete_file\nDelete one file.", names=["delete"])
    after = to_json_prompt(talk.prompt)

    assert talk.may("delete_file", path="a")
    assert (after.system, after.messages[:1]) == (before.system, before.messages)


async def test_a_report_of_work_that_was_not_done_is_sent_back():
    talk = Conversation("Version 2, please.")
    report = Reply('{"thought": "", "done": true, "answer": "The version has been updated."}', Finish.STOP)

    assert from_json_reply(report, talk.prompt).finish == Finish.MALFORMED
    talk.did("run_shell_command", "[exit 0]", command="bump")
    assert from_json_reply(report, talk.prompt).text == "The version has been updated."
    assert (
        from_json_reply(replace(report, text='{"tho', finish=Finish.LENGTH), talk.prompt).finish
        == Finish.MALFORMED
    )


async def test_a_failing_test_is_not_to_be_edited_a_function_is_written_whole_and_a_rename_misses_nothing():
    attached = (
        '\n\n<attachment path="test_a.py">\n1\n</attachment>\n<attachment path="a.py">\n2\n</attachment>'
    )
    edit = {"old_text": "1", "new_text": "2"}

    failing, adding = (Conversation(request + attached) for request in ("The tests fail.", "Add a function."))

    assert [failing.may("replace_in_file", path=path, **edit) for path in ("test_a.py", "a.py")] == [
        False,
        True,
    ]
    assert adding.may("write_function", path="a.py", content="3")
    assert not adding.may("replace_in_file", path="a.py", **edit)
    renaming = Conversation(f"Rename the constant A to B.{attached}".replace("\n2\n", "\nA + A\n"))
    rename = {"path": "a.py", "old_text": "A", "new_text": "B"}
    assert [renaming.may("replace_in_file", **rename, replace_all=every) for every in (True, False)] == [
        True,
        False,
    ]


async def test_a_model_that_makes_its_edit_again_can_only_finish():
    talk, edit = Conversation("Fix it."), {"path": "a.py", "old_text": "1", "new_text": "2"}
    talk.did("read_file", "1\t1", path="a.py")
    talk.did("replace_in_file", "Edited a.py at line 1.", **edit)
    assert talk.may("run_shell_command", command="make")

    talk.did("replace_in_file", "Error: The text is not in the file.", **edit)

    assert (talk.may_finish, talk.may("run_shell_command", command="make")) == (True, False)
