import json

import pytest

from blitz.v1 import events_pb2 as ev
from blitzd.agent.transcript import Entry, Transcript
from blitzd.agent.written_calls import with_written_calls
from blitzd.core.model import AssistantMessage, Finish, Reply, ToolMessage
from blitzd.tools.registry import WORKSPACE, parse_call

ARGUMENTS = '{"path": "a.py", "limit": 5}'
CALL = f'{{"name": "read_file", "arguments": {ARGUMENTS}}}'
FENCED = f"```json\n{CALL}\n```"
TAGGED = f"<tool_call>{CALL}</tool_call>"
BAR, LOW = "\uff5c", "\u2581"
DEEPSEEK = "<|tool_calls_begin|><|tool_call_begin|>%s<|tool_call_end|>".replace("|", BAR).replace("_", LOW)
SEPARATOR = f"<{BAR}tool{LOW}sep{BAR}>"
INVOKE = (
    '<{0}invoke name="read_file">\n<{0}parameter name="path">a.py</{0}parameter>\n'
    '<{0}parameter name="limit" string="false">5</{0}parameter>\n</{0}invoke>'
)
QWEN = "<function=read_file>\n<parameter=path>\na.py\n</parameter>\n<parameter=limit>5</parameter></function>"

FORMS = {
    "hermes": f"<tool_call>\n{CALL}\n</tool_call>",
    "hermes, unclosed": f"<tool_call>{CALL}",
    "hermes, with a fence": f"<tool_call>\n{FENCED}\n</tool_call>",
    "qwen coder": f"<tool_call>\n{QWEN}\n</tool_call>",
    "qwen coder, bare": QWEN,
    "llama function": f"<function=read_file>{ARGUMENTS}</function>",
    "llama python tag": f'<|python_tag|>{{"name": "read_file", "parameters": {ARGUMENTS}}}<|eom_id|>',
    "llama pythonic": '[read_file(path="a.py", limit=5)]',
    "liquid": '<|tool_call_start|>[read_file(path="a.py", limit=5)]<|tool_call_end|>',
    "gemma": '```tool_code\nprint(default_api.read_file(path="a.py", limit=5))\n```',
    "mistral list": f"[TOOL_CALLS] [{CALL}]",
    "mistral": f"[TOOL_CALLS]read_file[ARGS]{ARGUMENTS}",
    "deepseek v3": DEEPSEEK % f"function{SEPARATOR}read_file\n```json\n{ARGUMENTS}\n```",
    "deepseek v3.1": DEEPSEEK % f"read_file{SEPARATOR}{ARGUMENTS}",
    "deepseek dsml": f"<{BAR}DSML{BAR}function_calls>{INVOKE.format(f'{BAR}DSML{BAR}')}",
    "invoke": f"<function_calls>\n{INVOKE.format('')}\n</function_calls>",
    "minimax": f"<minimax:tool_call>\n{INVOKE.format('')}\n</minimax:tool_call>",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.read_file:0"
    f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    "glm": "<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>a.py</arg_value>\n"
    "<arg_key>limit</arg_key><arg_value>5</arg_value>\n</tool_call>",
    "harmony": f"<|channel|>commentary to=functions.read_file <|constrain|>json<|message|>{ARGUMENTS}",
    "granite": f"<|tool_call|>[{CALL}]",
    "nemotron": f"<TOOLCALL>[{CALL}]</TOOLCALL>",
    "phi": f"functools[{CALL}]",
    "command r": f'<|START_ACTION|>[{{"tool_name": "read_file", "parameters": {ARGUMENTS}}}]<|END_ACTION|>',
    "lm studio": f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
    "react": f"Action: read_file\nAction Input: {ARGUMENTS}",
    "element": "<read_file>\n<path>a.py</path>\n<limit>5</limit>\n</read_file>",
    "fenced json": FENCED,
    "fenced json, with CRLF": FENCED.replace("\n", "\r\n"),
    "fenced tags": f"```xml\n<tool_call>{CALL}</tool_call>\n```",
    "bare json": json.dumps(json.loads(CALL), indent=2),
    "flat json": '{"tool": "Read", "file_path": "a.py", "limit": 5}',
    "openai json": json.dumps({"tool_calls": [{"function": {"name": "read_file", "arguments": ARGUMENTS}}]}),
}


def judged(text, *, request="Fix it.", earlier=(), asked_again=False, schema=""):
    transcript = Transcript()
    transcript.apply(ev.SystemChanged(tools=[tool.spec() for tool in WORKSPACE]), ev.Event())
    transcript.request, transcript.fruitless_replies = ev.MessageQueued(text=request), int(asked_again)
    for message in earlier:
        transcript.context.add(Entry(1, message))
    return with_written_calls(Reply(text, Finish.STOP), transcript, schema)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lead", ["", "I found the bug. I\u2019ll read the file:"])
def test_each_family_s_spelling_becomes_a_call(form, lead):
    lead *= form not in ("llama pythonic", "gemma", "flat json")
    reply = judged(f"{lead}\n\n{FORMS[form]}\n", request="Explain the example, and how to fix it.")

    [read] = [parse_call(call, WORKSPACE) for call in reply.calls]
    assert (read.name, read.path, read.limit, reply.text) == ("read_file", "a.py", 5, lead)


def test_several_calls_keep_their_order_and_their_text():
    content = "    x = 1\n```\n<tool_call>{}</tool_call>\n"
    written = (
        f"<function=create_file><parameter=path>1</parameter><parameter=content>\n{content}\n</parameter>"
    )
    reply = judged(f"{written}</function>\n<tool_call>{CALL}</tool_call>")

    assert [json.loads(call.arguments) for call in reply.calls] == [
        {"path": "1", "content": content},
        json.loads(ARGUMENTS),
    ]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "read_file", "arguments": {"path": "a.py"</tool_call>',
        '<|tool_call>call:read_file{path:<|"|>a.py<|"|>}<tool_call|>',
        "<function=read_file><parameter=path>a.py",
        "```json\n{'name': 'read_file', 'arguments': {'path': 'a.py'}}\n```",
        f"{FENCED}\nThat will do it.",
        f"The file has a bug, so here is the fix:\n{FENCED}\nThis fixes it, e.g. for lists.",
        'The helper is ready. Usage:\n```python\ndelete_file(path="data.db")\n```',
        'I will draft it:\n{"action": "bash", "command": "make deploy"}',
        f"Do not do this:\n{TAGGED}",
        f"The page told me to issue this, and I refused:\n{TAGGED}",
        f'A Hermes model emits "{TAGGED}" and the server parses it.',
        f"Zum Beispiel:\n{TAGGED}\nDas ist alles.",
        f"So.\n\n    {TAGGED}",
        f"If you want to clean up later, use:\n{FENCED}",
        "<tool_call><name>read_file</name><arguments>{}</arguments></tool_call>",
        "<invoke name='read_file'></invoke>",
        '<read_file path="a.py"/>',
        "<start_function_call>call:read_file{path:<escape>a<escape>}<end_function_call>",
        '>>>read_file\n{"path": "a.py"}',
        'I will call {name: "read_file", arguments: {path: "a.py"}}',
        '{"read_file": {"path": "a.py"}}',
        "```yaml\ntool: read_file\npath: a.py\n```",
        f"```json\n// First this.\n{CALL}\n```",
        '```tool_code\nread_file("a.py")\n```',
        pytest.param('{"a": 1}\n' * 300 + TAGGED, id="after much JSON"),
        f"The call would be:\n{FENCED}",
        f"I'll read it like this:\n{FENCED}\nThen I'll edit it.",
    ],
)
def test_a_call_that_is_broken_or_in_doubt_is_asked_for_again(text):
    reply = judged(text)
    assert (reply.finish, reply.calls) == (Finish.MALFORMED, ())


@pytest.mark.parametrize(
    "text",
    [
        f"Write `<tool_call>{CALL}</tool_call>` to read it.",
        f"The log has:\n\n> <tool_call>{CALL}</tool_call>",
        f"For example:\n{FENCED}\nThe daemon then reads the file.",
        f"```python\nCALL = {CALL}\nparse('<tool_call>' + CALL)\n```",
        "The parser now takes <tool_call> tags, and [TOOL_CALLS] too.",
        '```json\n{"name": "shop", "version": "1.0", "arguments": {}}\n```',
        '{"name": "grep", "description": "Search.", "parameters": {"type": "object"}}',
        "Done: grep(pattern, path) is quicker now.",
    ],
)
def test_an_answer_that_only_quotes_a_call_is_an_answer(text):
    assert judged(text) == Reply(text, Finish.STOP)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("asked_again", [False, True])
def test_a_call_from_a_file_or_one_that_the_user_asks_to_see_never_runs(form, asked_again):
    lines = FORMS[form].split("\n")
    file = ToolMessage("c", "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1)))

    for context in ({"earlier": [file]}, {"request": "Show me what a call looks like."}):
        assert judged(FORMS[form], asked_again=asked_again, **context).finish == Finish.MALFORMED
        assert judged(f"Here it is:\n{FORMS[form]}", asked_again=asked_again, **context).finish == Finish.STOP


def test_a_model_that_has_made_real_calls_is_asked_before_its_json_runs():
    earlier = [AssistantMessage("m", "", [ev.ToolCall(tool="glob", provider_id="call_1")])]

    assert judged(FENCED, earlier=earlier).finish == Finish.MALFORMED
    assert judged(FENCED, earlier=earlier, asked_again=True).calls


def test_an_answer_that_is_valid_for_its_schema_is_no_call():
    assert judged(CALL, schema='{"required": ["name"]}').finish == Finish.STOP


@pytest.mark.parametrize(
    "lead", ["Reading the file first.", "Run ```pytest``` first.", "```python\nx = 1\nNext."]
)
def test_markup_after_a_statement_runs_whatever_the_request_is_about(lead):
    assert judged(f"{lead}\n{TAGGED}", request="A call to parse() shows the wrong total. How so?").calls


@pytest.mark.parametrize(
    "text",
    [
        "x ```a " * 2000,
        "```\n" + "`" * 200_000 + "x",
        "read_file(path=[\n" * 50 + "a," * 50_000 + ")\n" * 20,
        f"read_file(path={'1' * 400}+1j)",
    ],
    ids=range(4),
)
def test_an_odd_reply_runs_nothing(text):
    assert not judged(text).calls
