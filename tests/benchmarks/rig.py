"""A real daemon in a scratch home, with the model that answers at once, and gauges on its processes."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import psutil

from blitz.v1.run_service_pb2 import StartRunRequest, WatchRunsRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Caller, Choices
from blitzctl.connection.client import Client
from tests.support.blitz import BIN, Installation, sandbox_works

_SETTINGS = """
[blitz]
max_turns = 1000
{limit}
notify = false
[providers.bench]
protocol = "openai"
base_url = "http://127.0.0.1:{port}/v1"
max_concurrent_requests = 100
[model_settings."bench/m"]
context_window = 1000000
input_media = ["image"]
"""
_FILES = 100


@contextmanager
def rig(*, sandbox=True, background_runs=100):
    """`background_runs`: None for the default limit."""
    if sandbox and not sandbox_works():
        sys.exit("error: the sandbox does not work here. See `blitz doctor`.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))).resolve()
        command = [sys.executable, "-m", "tests.benchmarks.model"]
        model = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(model.terminate)
        made = Rig(folder, int(model.stdout.readline()), sandbox, background_runs)
        stack.callback(made.stop)
        made.start()
        yield made


def generated_repository(root, files, env):
    """With a hundred files in each folder, committed and packed."""
    for number in range(files):
        folder = root / f"part{number // _FILES}" if number >= _FILES else root
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(f"value = {number}\n" * 60)
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.invalid", "-c", "gc.auto=0"]
    for command in (
        ["init", "-q"],
        ["add", "."],
        ["commit", "-qm", "First"],
        *[["gc", "-q"]] * (files > _FILES),
    ):
        subprocess.run(["git", *settings, *command], cwd=root, env=env, check=True)
    return root


class Rig:
    def __init__(self, folder, port, sandbox, background_runs):
        self.folder, self._port = folder, port
        self.installation = Installation(folder)
        self.home = self.installation.home
        self.env = self.installation.env
        self.env |= {"BLITZ_MODEL": "bench/m", "BLITZ_SANDBOX": "" if sandbox else "off"}
        self.home.root.mkdir()
        limit = f"max_background_runs = {background_runs}" if background_runs else ""
        self.home.config.write_text(_SETTINGS.format(port=port, limit=limit))
        self.workspace = self.repository("project", _FILES)

    def start(self):
        """The seconds until the daemon listens."""
        seconds = self.cli("daemon", "start").seconds
        self.client, self.daemon = Client(self.home, autostart=False), self.installation.daemon
        return seconds

    def stop(self):
        self.installation.stop()

    def repository(self, name, files):
        return generated_repository(self.folder / name, files, self.env)

    # Runs.

    def launch(self, plan, folder=None):
        request = StartRunRequest(
            caller=Caller(directory=str(folder or self.workspace), env=self.env),
            prompt=plan.prompt,
            choices=Choices(permission_mode="bypass"),
        )
        return self.client.call(self.client.runs.StartRun, request).run.id

    def finish(self, *runs):
        changes = self.client.stream(self.client.runs.WatchRuns, WatchRunsRequest(ids=runs))
        for run in {change.run.id: change.run for change in changes}.values():
            assert run.state == "done", run

    def run(self, plan):
        run = self.launch(plan)
        self.finish(run)
        return run

    def events(self, run):
        batches = self.client.stream(self.client.sessions.WatchSession, WatchSessionRequest(id=run))
        return [event for batch in batches for event in batch.events]

    def cli(self, *args):
        return self.program(BIN / "blitz", *args)

    def program(self, *command):
        """What it printed, with the `seconds` and the `cpu` that it took."""
        cpu, began = _children_cpu(), time.perf_counter()
        done = subprocess.run(
            command,
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        done.seconds, done.cpu = time.perf_counter() - began, _children_cpu() - cpu
        assert done.returncode == 0, done.stderr
        return done

    def model(self, path):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=120)
        connection.request("GET", f"/{path}")
        return json.load(connection.getresponse())

    # Gauges.

    def family(self):
        """The daemon, its supervisor and all below them."""
        supervisor = self.daemon.parent()
        return [supervisor, *supervisor.children(recursive=True)]

    def mebibytes(self, *, with_children=True):
        """PSS, which shares out the pages that processes have in common. macOS has only USS."""
        kind = "pss" if psutil.LINUX else "uss"
        processes = self.family() if with_children else [self.daemon.parent(), self.daemon]
        return _total(processes, lambda process: getattr(process.memory_full_info(), kind)) / 2**20

    def cpu(self):
        """Seconds so far, with those of children that have ended."""
        return _total(self.family(), lambda process: sum(process.cpu_times()[:4]))

    def file_watches(self):
        return sum(
            path.read_text().count("inotify wd:")
            for path in Path(f"/proc/{self.daemon.pid}/fdinfo").iterdir()
        )


def _total(processes, gauge):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += gauge(process)
    return total


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
