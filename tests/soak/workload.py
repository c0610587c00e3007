"""What the soak's runs do. Each has a repository of its own, with a ledger of its side effects."""

import json
import subprocess

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Caller, Check

SETTINGS = "[blitz]\nmax_background_runs = 100\n"
ASKED = "touch approved"
_REPOSITORY = """git init -q; git config user.name Soak; git config user.email soak@example.invalid
    seq 50 > notes; git add .; git commit -qm first"""


def model_playing(blitz, name, replies):
    """The name of a model that gives these replies in turn."""
    path = blitz.workspace / f"{name}.json"
    path.write_text(json.dumps(replies))
    return f"script/{path}"


def add_agents(blitz):
    for name in ("awaited", "aside"):
        replies = [_reply(_effect(f"{name}-1", "sleep 0.3")), _reply(_effect(f"{name}-2")), "Did it."]
        blitz.agent(
            name,
            f"description: Helps.\ntools: [run_shell_command]\nmodel: {model_playing(blitz, name, replies)}",
        )


async def start_run(blitz, number, random, rounds):
    """Every other one has a worktree and a check."""
    folder = blitz.workspace / f"shop-{number}"
    folder.mkdir()
    subprocess.run(["sh", "-ec", _REPOSITORY], cwd=folder, env=blitz.env, check=True)
    apart = {"worktree": NewWorktree(), "check": Check(command="sleep 0.3; test -s notes")}
    return await blitz.start(
        f"Job {number}",
        model=model_playing(blitz, f"main-{number}", _replies(random, rounds)),
        rules={"ask": [f"shell({ASKED})"]},
        caller=Caller(directory=str(folder), env=blitz.env),
        background=True,
        **(apart if number % 2 else {}),
    )


def _replies(random, rounds):
    steps = [
        [_call("invoke_agent", agent_name="awaited", prompt="Help.", isolation="none")],
        [_call("invoke_agent", agent_name="aside", prompt="Help.", isolation="none", background=True)],
    ]
    for n in range(rounds):
        steps += [
            [_effect(f"quick-{n}"), _effect(f"next-{n}")],
            [_effect(f"long-{n}", f"sleep {random.uniform(0.2, 1.2):.2f}")],
            [_effect(f"parent-{n}", "sleep 999 & sleep 0.3")],
            [_call("read_file", path="notes", offset=3 * n + line) for line in (1, 2, 3)],
        ]
    random.shuffle(steps)
    # Late, so that a run is still live when nobody is there to answer, or to replace it.
    steps.insert(-1, [_effect("asked", ASKED)])
    # A task's report may ask for one more reply.
    return [*(_reply(*calls, delay=random.uniform(0, 0.2)) for calls in steps), *["Done."] * 3]


def _effect(tag, then="true"):
    return _call("run_shell_command", command=f"echo {tag} >> ledger; {then}")


def _call(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


def _reply(*calls, delay=0.05):
    return {"text": "On to the next step.", "calls": calls, "delay": delay}
