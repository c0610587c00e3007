"""A streamed reply, and a call of a shell tool, in each of the three APIs that the agents speak."""

import json
import uuid

_USAGE = {"input_tokens": 1000, "output_tokens": 10}


def _arguments(tool, line):
    return json.dumps({"cmd" if tool == "exec_command" else "command": line})


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


class ChatCompletions:
    def reply(self, words):
        return self._frames(({"content": word} for word in words), "stop")

    def call(self, call_id, tool, line):
        function = {"name": tool, "arguments": _arguments(tool, line)}
        made = {"index": 0, "id": call_id, "type": "function", "function": function}
        return self._frames([{"role": "assistant", "tool_calls": [made]}], "tool_calls")

    def _frames(self, deltas, finish):
        def frame(choice, **more):
            chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", **more}
            return f"data: {json.dumps(chunk | {'choices': [{'index': 0, **choice}]})}\n\n".encode()

        yield from (frame({"delta": delta, "finish_reason": None}) for delta in deltas)
        usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
        yield frame({"delta": {}, "finish_reason": finish}, usage=usage) + b"data: [DONE]\n\n"


class Messages:
    def reply(self, words):
        deltas = ({"type": "text_delta", "text": word} for word in words)
        return self._frames({"type": "text", "text": ""}, deltas, "end_turn")

    def call(self, call_id, tool, line):
        delta = {"type": "input_json_delta", "partial_json": _arguments(tool, line)}
        return self._frames(
            {"type": "tool_use", "id": call_id, "name": tool, "input": {}}, [delta], "tool_use"
        )

    def _frames(self, block, deltas, finish):
        head = {"id": uuid.uuid4().hex, "type": "message", "role": "assistant", "model": "m", "content": []}
        yield _event("message_start", message=head | {"usage": _USAGE})
        yield _event("content_block_start", index=0, content_block=block)
        yield from (_event("content_block_delta", index=0, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=0)
        yield _event("message_delta", delta={"stop_reason": finish}, usage=_USAGE) + _event("message_stop")


class Responses:
    """With whole items and no deltas."""

    def reply(self, words):
        content = [{"type": "output_text", "text": "".join(words)}]
        return self._frames({"type": "message", "role": "assistant", "content": content})

    def call(self, call_id, tool, line):
        made = {"call_id": call_id, "name": tool, "arguments": _arguments(tool, line)}
        return self._frames({"type": "function_call", **made})

    def _frames(self, item):
        response = {"id": uuid.uuid4().hex}
        yield _event("response.created", response=response)
        yield _event("response.output_item.done", output_index=0, item=item | response)
        yield _event("response.completed", response=response | {"usage": _USAGE | {"total_tokens": 1010}})


WIRES = {"chat/completions": ChatCompletions(), "messages": Messages(), "responses": Responses()}
