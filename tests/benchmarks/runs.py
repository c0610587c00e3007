"""What one run costs."""

import sys
from itertools import pairwise
from statistics import median

from tests.benchmarks.model import Plan
from tests.benchmarks.rig import rig
from tests.benchmarks.table import row

_BYPASS = ("--permission-mode", "bypass")
_IMPORTS = "import click, grpc, google.protobuf.timestamp_pb2"


def _steps(blitz, plan):
    """The milliseconds from each request to the next as the model saw them, and the CPU of a step."""
    cpu = blitz.cpu()
    run = blitz.run(plan)
    cpu = (blitz.cpu() - cpu) / plan.steps
    results = [event.tool_finished for event in blitz.events(run) if event.HasField("tool_finished")]
    assert [result.status for result in results] == ["ok"] * plan.steps, results[-1]
    times = [arrival for arrival, _ in blitz.model(f"calls/{plan.name}")]
    return [(later - earlier) * 1000 for earlier, later in pairwise(times)], cpu * 1000


def steps():
    for sandbox in (True, False):
        with rig(sandbox=sandbox) as blitz:
            blitz.run(Plan("warm", steps=2, command="write"))
            for command, label in (("read", "read-only"), ("write", "that writes")):
                name = f"Shell step {label}, sandbox {'on' if sandbox else 'off'}"
                long = sandbox and command == "read"
                times, cpu = _steps(blitz, Plan(command, steps=200 if long else 50, command=command))
                row(name, median(times[:50]), "ms")
                row("  its CPU, daemon and children", cpu, "ms")
                if long:
                    early, late = median(times[:50]), median(times[150:])
                    row("  steps 151-200, against 1-50", late, "ms", against=early, at_most=1.3)


def launch():
    with rig() as blitz:
        blitz.run(Plan("warm", steps=2))
        prompt = Plan("twenty", steps=20).prompt
        warm = [blitz.cli(*_BYPASS, prompt).seconds for _ in range(3)]
        row("A 20-step run, launch to exit, daemon up", median(warm), "s")
        blitz.stop()
        row("  when it must start the daemon", blitz.cli(*_BYPASS, prompt).seconds, "s")
        row("First request of the blitz agent", blitz.model("calls/twenty")[0][1] / 1000, "KB", at_most=24)


def memory():
    with rig() as blitz:
        row("Memory of a new daemon and its supervisor", blitz.mebibytes(), "MiB")
        runs = [blitz.launch(Plan("live", steps=1, gated=1)) for _ in range(8)]
        blitz.model("waiting/live/8")
        row("  with 8 live runs, and all children", blitz.mebibytes(), "MiB")
        blitz.model("open/live")
        blitz.finish(*runs)


def chunks():
    with rig() as blitz:
        blitz.run(Plan("warm"))
        plan, before = Plan("long", chunks=20_000), blitz.cpu()
        client = blitz.cli(plan.prompt)
        daemon = blitz.cpu() - before
        assert client.stdout.split() == plan.reply.split()
        row("CPU for 20,000 chunks, daemon and client", daemon + client.cpu, "s")
        row("  the daemon's part", daemon, "s")


def commands():
    with rig() as blitz:
        blitz.run(Plan("warm"))
        rounds = []
        for _ in range(41):
            imports, listing = blitz.program(sys.executable, "-c", _IMPORTS), blitz.cli("agents")
            started = blitz.cli("--bg", Plan("short").prompt)
            blitz.finish(started.stdout.split()[0])
            rounds.append((imports.seconds, started.seconds, listing.seconds))
        imports, started, listing = (median(times) * 1000 for times in zip(*rounds, strict=True))
        row("Python importing click, grpc and protobuf", imports, "ms")
        row("  blitz --bg", started, "ms", against=imports, at_most=1.25)
        row("  blitz agents", listing, "ms", against=imports, at_most=1.25)
