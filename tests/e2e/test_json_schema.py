import json

import pytest

from blitzctl import AsyncClient
from blitzd.agent.answers import valid_answer
from tests.support.model_server import say

SCHEMA = {
    "type": "object",
    "properties": {"bugs": {"$ref": "#/$defs/n"}},
    "required": ["bugs"],
    "$defs": {"n": {"type": "integer"}},
}


async def test_the_result_is_valid_json_once_the_model_has_mended_it(blitz, model):
    blitz.write("schema.json", "\ufeff" + json.dumps(SCHEMA, indent=2).replace("\n", "\r\n"))
    model.script(say("There are two."), say('{"bugs": "two"}'), say('Here:\n```json\n{\n "bugs": 2\n}\n```'))

    ran = await blitz.cli("--json-schema", "schema.json", "count")

    assert (ran.code, ran.out) == (0, '{\n "bugs": 2\n}\n')
    assert json.dumps(SCHEMA) in model.requests[0].text
    assert "bugs: 'two' is not of type 'integer'" in model.requests[2].messages[-1].text


async def test_an_answer_that_stays_invalid_fails_the_run_and_prints_no_result(blitz, model):
    blitz.write("schema.json", json.dumps(SCHEMA))
    model.respond(lambda _: say('{"bugs": 1, "ratio": NaN}'))

    ran = await blitz.cli("--json-schema", "schema.json", "count")

    assert (ran.code, ran.out, "failed: schema" in ran.err, len(model.requests)) == (1, "", True, 4)


async def test_the_python_client_takes_a_schema(blitz, model):
    model.script(say('{"bugs": 0}'))

    async with AsyncClient(home=blitz.home, env=blitz.env) as client:
        run = await client.run(
            "count", directory=blitz.workspace, json_schema=SCHEMA, fallback_models="test/b"
        )

    assert json.loads(run.result) == {"bugs": 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Expecting value"),
        ("[]", "must be a JSON object"),
        ('{"type": "int"}', "$.type"),
        ('{"items": {"$ref": "other.json"}}', "other.json leads nowhere"),
        ('{"$ref": "#"}', "leads to no other schema"),
        (" " * 300_000, "over 256 KiB"),
    ],
    ids=range(6),
)
async def test_a_bad_schema_starts_nothing(blitz, model, text, cause):
    blitz.write("schema.json", text)

    ran = await blitz.cli("--json-schema", "schema.json", "count")

    assert (ran.code, cause in ran.err, model.requests) == (2, True, [])


def test_numbers_are_judged_and_kept_as_they_are_written():
    prices = "[19.99, 12345678901234567.89]"
    assert valid_answer(prices, '{"items": {"multipleOf": 0.01}}') == (prices, "")
    assert valid_answer("2.0", '{"type": "integer"}') == ("2.0", "")
