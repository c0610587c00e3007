"""Providers with a protocol or a set-up of their own."""

import json
import struct
import zlib
from pathlib import Path

import pytest

from blitz.words import Effort
from blitzd.core.model import Failure, Finish, Usage
from tests.support.canned import canned, events, lines
from tests.support.model_server import say
from tests.support.prompts import GO, ask, failure, settings, step

pytestmark = pytest.mark.asyncio(loop_scope="session")

ROOT = Path("/")


def ollama_says(message, **ending):
    return {"model": "qwen3", "message": {"role": "assistant", **message}, "done": bool(ending), **ending}


@pytest.mark.parametrize("variable", ["OLLAMA_HOST", "OLLAMA_API_BASE"])
async def test_ollama_gets_the_chat_api_and_a_window(models, variable):
    called = {"content": "", "tool_calls": [{"function": {"name": "read_file", "arguments": {"path": "a"}}}]}
    done = ollama_says({"content": ""}, done_reason="stop", prompt_eval_count=30, eval_count=4)
    async with canned(lines(ollama_says(called), ollama_says(called), done)) as ollama:
        model = await models.open(
            "ollama/qwen3", settings(), {variable: ollama.url.removeprefix("http://")}, ROOT
        )
        history = [GO]
        reply = await step(model, history)
        await step(model, history)
        ollama.answer = lines(ollama_says({"content": "half"}))
        assert (await failure(model)).failure == Failure.CUT

    assert [json.loads(each.arguments) for each in reply.calls] == [{"path": "a"}] * 2
    assert (reply.usage, model.info.price.cost(reply.usage)) == (Usage(30, 4), 0)
    assert {each.url for each in ollama.received} == {f"{ollama.url}/api/chat"}
    sent = ollama.received[1]
    assert sent.body["options"] == {"num_ctx": 32_768, "num_predict": 4000}
    assert sent.body["tools"][0]["function"]["name"] == "read_file"
    assert "Authorization" not in sent.headers


async def test_gemini_gets_its_signature_back(models):
    def part(part, **ending):
        usage = {
            "promptTokenCount": 30,
            "candidatesTokenCount": 4,
            "totalTokenCount": 34,
            "cachedContentTokenCount": 5,
        }
        usage["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 20}]
        usage["cacheTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 5}]
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, **ending}],
            "usageMetadata": usage,
        }

    called = {"functionCall": {"name": "read_file", "args": {"path": "a"}}, "thoughtSignature": "c2ln+/8="}
    async with canned(events(part(called), part({"text": ""}, finishReason="STOP"))) as gemini:
        env = {"GOOGLE_API_KEY": "google-key-1", "GEMINI_API_BASE": gemini.url}
        model = await models.open(None, settings(), env, ROOT, Effort.MAX)
        history = [GO]
        reply = await step(model, history)
        await step(model, history)
        gemini.answer = events(part({"text": "half"}))
        assert (await failure(model)).failure == Failure.CUT
        gemini.answer = events(part({"text": "I will"}, finishReason="MALFORMED_FUNCTION_CALL"))
        assert (await ask(model)).finish == Finish.MALFORMED
        gemini.answer, gemini.status = json.dumps({"error": {"code": 429, "message": "Slow down."}}), 429
        refused = await failure(model)

    assert (reply.finish, reply.usage) == (
        Finish.TOOL_CALLS,
        Usage(30, 4, 5, audio_tokens=20, cached_audio_tokens=5),
    )
    assert gemini.received[1].body["contents"][1]["parts"][-1]["thoughtSignature"] == "c2ln+/8="
    assert gemini.received[0].body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "high"
    assert (refused.failure, "(HTTP 429): Slow down." in str(refused)) == (Failure.TEMPORARY, True)


async def test_openai_s_responses_api_gets_its_reasoning_back(models):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    called = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "call_1",
        "name": "read_file",
        "arguments": "",
    }
    said = {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": []}
    whole = {**called, "arguments": '{"path":"a"}', "status": "completed"}
    usage = {
        "input_tokens": 30,
        "input_tokens_details": {"cached_tokens": 10},
        "output_tokens": 4,
        "total_tokens": 34,
    }
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-6.2-sol", "output": []}
    start = [
        {"type": "response.created", "response": {**response, "status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": thought},
        {"type": "response.output_item.done", "output_index": 0, "item": thought},
        {"type": "response.output_item.added", "output_index": 1, "item": called},
        {
            "type": "response.function_call_arguments.delta",
            "output_index": 1,
            "item_id": "fc_1",
            "delta": '{"path":"a"}',
        },
        {"type": "response.output_item.done", "output_index": 1, "item": whole},
        {"type": "response.output_item.added", "output_index": 2, "item": said},
        {"type": "response.output_text.delta", "output_index": 2, "item_id": "msg_1", "delta": "Reading."},
    ]
    end = {**response, "status": "completed", "output": [thought, whole], "usage": usage}
    async with canned(events(*start, {"type": "response.completed", "response": end})) as openai:
        env = {"OPENAI_API_KEY": "openai-key-1", "OPENAI_BASE_URL": f"{openai.url}/v1"}
        model = await models.open(None, settings(), env, ROOT, Effort.HIGH)
        history = [GO]
        reply = await step(model, history)
        await step(model, history)
        openai.answer = events(*start)
        assert (await failure(model)).failure == Failure.CUT
        openai.answer, openai.status = (
            json.dumps({"error": {"message": "No.", "code": "insufficient_quota"}}),
            429,
        )
        assert (await failure(model)).failure == Failure.NO_CREDIT

    assert ([each.arguments for each in reply.calls], reply.usage) == (['{"path":"a"}'], Usage(30, 4, 10))
    assert openai.received[1].url == f"{openai.url}/v1/responses"
    assert [item.get("encrypted_content") for item in openai.received[1].body["input"]].count("sealed") == 1
    assert [tool["strict"] for tool in openai.received[0].body["tools"]] == [False]
    assert [item["phase"] for item in openai.received[1].body["input"] if "phase" in item] == ["commentary"]


async def test_gpt_oss_gets_the_nearest_effort_that_it_takes(models):
    async with canned("{}", 400) as groq:
        env = {"GROQ_API_KEY": "groq-key-1", "GROQ_API_BASE": groq.url}
        for effort in (Effort.MINIMAL, Effort.MEDIUM, Effort.MAX):
            await failure(await models.open(None, settings(), env, ROOT, effort))

    assert [each.body["reasoning_effort"] for each in groq.received] == ["low", "medium", "high"]


async def test_a_current_claude_takes_an_effort_and_no_budget(models, server):
    server.script(say("ok"))
    env = {"ANTHROPIC_API_KEY": "anthropic-key-1", "ANTHROPIC_BASE_URL": server.url}

    await ask(await models.open(None, settings(), env, ROOT, Effort.HIGH))

    body = server.requests[0].body
    assert (body["thinking"]["type"], body["output_config"]) == ("adaptive", {"effort": "high"})


def bedrock_event(kind, name, payload):
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    for part in (b"", headers + body):
        frame += part
        frame += struct.pack(">I", zlib.crc32(frame))
    return frame


@pytest.mark.long
async def test_bedrock_signs_as_the_caller_uses_its_proxy_and_may_fail_before_any_output(models):
    """One test, because each environment gets a model process of its own."""
    cases = {
        "modelStreamErrorException": Failure.CUT,
        "internalServerException": Failure.CUT,
        "serviceUnavailableException": Failure.CUT,
        "throttlingException": Failure.TEMPORARY,
        "validationException": Failure.FATAL,
    }
    start, found = bedrock_event("event", "messageStart", {"role": "assistant"}), {}
    async with canned("{}") as bedrock, canned(json.dumps({"message": "Unknown AKIDEXAMPLE."}), 403) as proxy:
        env = {
            "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
            "AWS_SECRET_ACCESS_KEY": "made-up-secret",
            "AWS_REGION": "eu-west-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_BEDROCK_RUNTIME_ENDPOINT": bedrock.url,
            "http_proxy": proxy.url,
        }
        model = await models.open("bedrock/eu.anthropic.claude-sonnet-5", settings(), env, ROOT)
        refused = await failure(model)
        (sent,) = proxy.received

        proxy.status = 200
        for name in cases:
            proxy.answer = start + bedrock_event("exception", name, {"message": "No."})
            found[name] = (await failure(model)).failure

    assert sent.url.startswith(f"{bedrock.url}/model/eu.anthropic.claude-sonnet-5/converse-stream")
    assert "Credential=AKIDEXAMPLE/" in sent.headers["Authorization"]
    assert "/eu-west-1/bedrock/" in sent.headers["Authorization"]
    assert "cachePoint" in sent.body["system"][-1]
    assert "refused the credentials in your environment (HTTP 403): Unknown [key]." in str(refused)
    assert found == cases
