"""A language server that pushes diagnostics, and that dies or falls silent when a file tells it to."""

import json
import os
import sys


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    sys.stdout.buffer.flush()


def receive():
    length = int(sys.stdin.buffer.readline().partition(b":")[2] or sys.exit())
    while sys.stdin.buffer.readline().strip():
        pass
    return json.loads(sys.stdin.buffer.read(length))


def check(document, text):
    if "DIE" in text:
        sys.exit("out of cheese")
    lines = [number for number, line in enumerate(text.split("\n")) if "bad" in line]
    found = [{"message": "it is bad", "range": {"start": {"line": line, "character": 0}}} for line in lines]
    if "HANG" not in text:
        params = {"uri": document["uri"], "version": document["version"], "diagnostics": found}
        send(method="textDocument/publishDiagnostics", params=params)


def facts():
    network = os.readlink("/proc/self/ns/net") if sys.platform == "linux" else ""  # noqa: PTH115
    return json.dumps({"life": LIFE, "writes": os.access(".", os.W_OK), "network": network})


LIFE = os.urandom(8).hex()
while True:
    message = receive()
    method, params = message.get("method"), message.get("params")
    if method == "initialize":
        send(id="mine", method="no/such/method")
        assert receive()["error"]["code"] == -32601
        send(id=message["id"], result={"capabilities": {}})
    elif method == "textDocument/didOpen":
        check(params["textDocument"], params["textDocument"]["text"])
    elif method == "textDocument/didChange":
        check(params["textDocument"], params["contentChanges"][0]["text"])
    elif "id" in message:
        send(id=message["id"], result={"contents": facts()} if method == "textDocument/hover" else None)
