"""`script/FILE` models, which answer by the number of the turn, whichever daemon asks."""

import json


def script(blitz, replies, name="replies"):
    text = replies if isinstance(replies, str) else json.dumps(replies)
    return f"script/{blitz.write(f'../{name}.yaml', text)}"


def scripted(blitz, replies):
    blitz.env["BLITZ_MODEL"] = script(blitz, replies)


def using(tool, **arguments):
    return {"calls": [{"tool": tool, "arguments": arguments}]}


def shell(command, **arguments):
    return using("run_shell_command", command=command, **arguments)
