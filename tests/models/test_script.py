import json

import pytest

from blitz.errors import UsageError
from blitzd.core.model import Failure, Finish, ModelError
from tests.support.prompts import ask, prompt, settings

pytestmark = pytest.mark.asyncio(loop_scope="session")

SCRIPT = """\
- text: |
    Let me löok.
    Now.
  calls:
    - tool: read_file
      arguments: {path: 2024-01-02, limit: 5}
    - tool: list_files
  delay: 0.001
- No
"""


@pytest.fixture
def scripted(models, tmp_path):
    async def open_script(content):
        (tmp_path / "replies.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return await models.open("script/replies.yaml", settings(), {}, tmp_path)

    return open_script


@pytest.mark.parametrize(
    "content", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n")], ids=["plain", "windows"]
)
async def test_the_turn_picks_the_reply(scripted, content):
    model, deltas = await scripted(content), []

    last = await ask(model, turn=1)
    first = await model.complete(prompt(), deltas.append)

    assert (last.text, last.finish) == ("No", Finish.STOP)
    assert first.text == "".join(delta.text for delta in deltas) == "Let me löok.\nNow.\n"
    assert [(each.tool, json.loads(each.arguments)) for each in first.calls] == [
        ("read_file", {"path": "2024-01-02", "limit": 5}),
        ("list_files", {}),
    ]


@pytest.mark.parametrize("indent", [None, "\t"])
async def test_json_is_read_as_json(scripted, indent):
    arguments = {"text": "🙂", "size": 1e30}
    model = await scripted(
        json.dumps([{"calls": [{"tool": "t", "arguments": arguments}]}, "🙂"], indent=indent)
    )

    assert json.loads((await ask(model)).calls[0].arguments) == arguments
    assert (await ask(model, turn=1)).text == "🙂"


async def test_its_name_opens_it_from_anywhere(scripted, models, tmp_path):
    info = (await scripted(SCRIPT)).info

    assert (info.name, info.scripted, info.price.output) == (f"script/{tmp_path}/replies.yaml", True, 0)
    assert (await models.open(info.name, settings(), {}, tmp_path / "elsewhere")).info == info


async def test_running_past_the_end_is_fatal(scripted):
    with pytest.raises(ModelError, match="ends after reply 2") as raised:
        await ask(await scripted(SCRIPT), turn=2)
    assert raised.value.failure == Failure.FATAL


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must be a list of replies"),
        ("text: hi", "must be a list of replies"),
        ("- one\n- [two\n", "line 3, is not valid YAML"),
        ("- one\n- Done: all pass\n", "line 2, reply 2: Done is not a known key"),
        ("- one\n\n- calls: [{arguments: {}}]\n", "line 3, reply 2: calls.1.tool is missing"),
        ("- {delay: -1}", "delay should be greater than or equal to 0"),
        ("- one\n- t\0wo", "line 2, holds a control character"),
        (b"- caf\xe9", "not UTF-8"),
    ],
)
async def test_a_bad_script_names_the_place(scripted, content, message):
    with pytest.raises(UsageError, match=r"replies\.yaml") as raised:
        await scripted(content)
    assert message in str(raised.value)


async def test_a_missing_script_is_a_usage_error(models, tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        await models.open("script/nothing.yaml", settings(), {}, tmp_path)
