"""One pass of the comparison. It runs only inside `isolation`."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import count, pairwise
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import psutil

from tests.benchmarks.model import Plan
from tests.benchmarks.peers.agents import agents
from tests.benchmarks.rig import generated_repository
from tests.benchmarks.table import row

_STEPS, _ROUNDS, _LIVE_RUNS, _MANY_FILES = 20, 5, 8, 50_000
_SERVER_START_SECONDS = 3
_QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
_WRITES, _LARGE, _READS = "20 writing steps, s", "The same at 50,000 files, s", "20 reading steps, s"
_STEP, _FIRST, _MEMORY = (
    "A writing step, ms",
    "A checkout's first one at 50,000 files, ms",
    "Server with 8 runs, MiB",
)
# Figure -> the agent to compare with, and the most that Blitz may take against it.
_TARGETS = {
    _WRITES: ("Claude Code", 0.9),
    _LARGE: ("Claude Code", 1.25),
    _READS: ("Claude Code", 0.75),
    "A reading step, ms": ("Codex", 0.25),
    _MEMORY: ("Codex", 0.5),
}
_names = (f"run{number}" for number in count())


class Contestant:
    """An agent with a home and a one-file repository of its own, and its server up."""

    def __init__(self, agent, url, stack):
        self.agent, self.name, self._url = agent, agent.name, url
        folder = Path.home() / agent.command.split()[0]
        self.env = {**os.environ, **agent.env, "HOME": str(folder / "home")}
        for name, text in {".gitconfig": "", **agent.files}.items():
            (folder / "home" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "home" / name).write_text(text)
        self.small = generated_repository(folder / "small", 1, self.env)
        self._log = folder / "log"
        self._logged = _QUIET | {
            "stdout": stack.enter_context(self._log.open("a")),
            "stderr": subprocess.STDOUT,
        }
        self.server = agent.server and psutil.Popen(
            agent.server.split(), cwd=self.small, env=self.env, **self._logged
        )
        if self.server:
            stack.callback(self.server.terminate)
            time.sleep(_SERVER_START_SECONDS)
        self.run("write", self.small, steps=2)

    @property
    def version(self):
        said = subprocess.check_output(
            [self.agent.command.split()[0], "--version"], env=self.env, stderr=subprocess.STDOUT
        )
        return re.findall(r"\d+\.\d+\.\d+", said.decode())[-1]

    def start(self, plan, folder):
        env = self.env | {"PWD": str(folder)}
        return subprocess.Popen(self.agent.argv(plan.prompt), cwd=folder, env=env, **self._logged)

    def works_in(self, folder):
        """Codex's server works only where it was started."""
        return self.name != "Codex" or folder == self.small

    def run(self, command, folder, steps=_STEPS):
        """The seconds from launch to exit, and the milliseconds from each request to the next."""
        plan, written = Plan(next(_names), steps, command), folder / "step.txt"
        written.unlink(missing_ok=True)
        began = time.perf_counter()
        code = self.start(plan, folder).wait()
        seconds, times = time.perf_counter() - began, [at for at, _ in self.ask(f"calls/{plan.name}")]
        assert (code, len(times)) == (0, steps + 1), self._complaint("finish")
        if command == "write":
            assert written.read_text().split() == list(map(str, range(steps))), self._complaint("write")
        return seconds, [(later - earlier) * 1000 for earlier, later in pairwise(times)]

    def server_mebibytes(self):
        """PSS, with its children's. Codex's first process only launches the real one, and is left out."""
        plan = Plan(next(_names), 3, gated=1)
        clients = [self.start(plan, self.small) for _ in range(_LIVE_RUNS)]
        self.ask(f"waiting/{plan.name}/{_LIVE_RUNS}")
        time.sleep(_SERVER_START_SECONDS)
        family = [*([] if self.name == "Codex" else [self.server]), *self.server.children(recursive=True)]
        held = sum(
            process.memory_full_info().pss for process in family if process.status() != psutil.STATUS_ZOMBIE
        )
        self.ask(f"open/{plan.name}")
        assert [client.wait() for client in clients] == [0] * _LIVE_RUNS
        return held / 2**20

    def _complaint(self, verb):
        return f"{self.name} did not {verb}:\n{self._log.read_text()[-2000:]}"

    def ask(self, path):
        return json.load(urlopen(f"{self._url}/{path}", timeout=120))


def _measure(contestants, large):
    """Figure -> agent -> samples. They take turns, so that a busy moment is not one agent's alone."""
    samples = defaultdict(lambda: defaultdict(list))
    for each in contestants:
        if each.server:
            samples[_MEMORY][each.name].append(each.server_mebibytes())
        if each.works_in(large):
            samples[_FIRST][each.name].append(each.run("write", large, steps=1)[1][0])
    for _ in range(_ROUNDS):
        for each in contestants:
            for whole, step, command, folder in (
                (_WRITES, _STEP, "write", each.small),
                (_LARGE, "The same at 50,000 files, ms", "write", large),
                (_READS, "A reading step, ms", "read", each.small),
            ):
                if each.works_in(folder):
                    seconds, gaps = each.run(command, folder)
                    samples[whole][each.name].append(seconds)
                    samples[step][each.name] += gaps
    return samples


def _git_status_milliseconds(folder):
    def once():
        began = time.perf_counter()
        subprocess.run(["git", "status"], cwd=folder, check=True, **_QUIET)
        return (time.perf_counter() - began) * 1000

    return median(once() for _ in range(_ROUNDS))


def main():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("error: the peers must not have a network. Run `make bench BENCH=peers`.")
    with ExitStack() as stack:
        model = subprocess.Popen([sys.executable, "-m", "tests.benchmarks.model"], stdout=subprocess.PIPE)
        stack.callback(model.terminate)
        url = f"http://127.0.0.1:{int(model.stdout.readline())}"
        contestants = [Contestant(agent, url, stack) for agent in agents(url)]
        large = generated_repository(Path.home() / "large", _MANY_FILES, os.environ)
        os.sync()
        figures = {
            name: {agent: median(each) for agent, each in by.items()}
            for name, by in _measure(contestants, large).items()
        }
        blitz = contestants[0].name
        for name, (peer, most) in _TARGETS.items():
            label, _, unit = name.rpartition(", ")
            row(
                f"{label}, against {peer}",
                figures[name][blitz],
                unit,
                against=figures[name][peer],
                at_most=most,
            )
        status = _git_status_milliseconds(large)
        row(
            "The first writing step at 50,000 files, against git status",
            figures[_FIRST][blitz],
            "ms",
            against=status,
            at_most=3,
        )
        print(f"\n{'':<44}" + "".join(f"{f'{each.name} {each.version}':>22}" for each in contestants))
        for name, by in figures.items():
            print(
                f"{name:<44}"
                + "".join(f"{by[each.name]:>22.2f}" if each.name in by else " " * 22 for each in contestants)
            )


if __name__ == "__main__":
    main()
