"""A real daemon in a scratch home, and a test's handle on it."""

import asyncio
import fcntl
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
import pytest

from blitz.paths import Home
from blitz.v1 import request_service_pb2, run_service_pb2, session_service_pb2
from blitz.v1.types_pb2 import Caller, Choices, Limits
from blitz.words import ENDED
from blitzctl.connection.client import Client
from blitzctl.connection.launcher import is_supervised
from tests.support.fork_server import can_fork
from tests.support.forking import run_forked, start_forked

BIN = Path(sys.executable).parent


@cache
def sandbox_works():
    bwrap = shutil.which("bwrap") if sys.platform == "linux" else None
    trial = [bwrap, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "true"]
    return sys.platform == "darwin" or (bwrap and subprocess.run(trial, capture_output=True).returncode == 0)


as_each_user = pytest.mark.parametrize(
    "installation", ["shared", "unprivileged"] if os.getuid() == 0 else ["shared"], indirect=True
)
"""Under root, a test with this mark also gets a daemon that is an ordinary user's."""


class Installation:
    """A user with an empty home. Nothing of the real user's environment is passed on but PATH."""

    def __init__(self, folder, home_name="blitz", *, forks_daemon=False):
        self.forks_daemon = forks_daemon
        self.user_home = folder / "user"
        self.user_home.mkdir(parents=True)
        self.home = Home(folder / home_name)
        self.env = {
            "HOME": str(self.user_home),
            "BLITZ_HOME": str(self.home.root),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "TERM": "xterm",
            "BLITZ_SANDBOX": "" if sandbox_works() else "off",
            "GIT_CONFIG_NOSYSTEM": "1",
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/no-bus",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
        }

    @property
    def daemon(self):
        """The process that last held this home, if it lives."""
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int(self.home.lock.read_text()))
            if any("blitzd" in word for word in process.cmdline()):
                return process
        return None

    @property
    def supervisors(self):
        assert not self.forks_daemon, "a fork has no command line of its own: mark the test `cold_start`"
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if str(self.home.supervisor_lock) in (process.info["cmdline"] or ())
        ]

    def start(self, *wrapper):
        command = [*wrapper, BIN / "blitz", "daemon", "start"]
        if self.forks_daemon and not wrapper and can_fork(self.env):
            start_forked(command, self.env)
        else:
            subprocess.run(command, env=self.env, check=True, capture_output=True)

    def wait_until_gone(self):
        with self.home.lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)

    def stop(self):
        """Leaves no daemon and no supervisor."""
        if self.daemon or is_supervised(self.home):
            with Client(self.home, autostart=False) as client:
                client.link.stop()
        with suppress(FileNotFoundError), self.home.supervisor_lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Blitz:
    """A person in a git repository, whose model is `test/m` on the test's server."""

    def __init__(self, installation, workspace, model_url):
        self.installation = installation
        self.home = installation.home
        self.workspace = workspace
        self.env = {**installation.env, "BLITZ_MODEL": "test/m"}
        self.client = Client(self.home, autostart=False)
        self._model_url = model_url
        self.configure()

    def configure(self, settings="", *, provider="", protocol="openai"):
        base_url = self._model_url + ("/v1" if protocol == "openai" else "")
        self.home.root.mkdir(exist_ok=True)
        self.home.config.write_text(
            f'{settings}\n[providers.test]\nprotocol = "{protocol}"\nbase_url = "{base_url}"\n{provider}\n'
        )

    def write(self, name, content):
        path = (self.workspace / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        return (self.workspace / name).read_text()

    def commit_all(self):
        identity = [["config", "user.name", "Test"], ["config", "user.email", "test@example.invalid"]]
        for command in (*identity, ["add", "-A"], ["commit", "-qm", "Work"]):
            subprocess.run(["git", *command], cwd=self.workspace, env=self.env, check=True)

    # The command line.

    async def spawn(self, *args, program="blitz", env=None, cwd=None, stdin=subprocess.DEVNULL):
        return await asyncio.create_subprocess_exec(
            BIN / program,
            *args,
            env={**self.env, **(env or {})},
            cwd=cwd or self.workspace,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    async def cli(self, *args, input=None, **options):
        env = {**self.env, **(options.get("env") or {})}
        if input is None and "program" not in options and can_fork(env):
            cwd, forks_daemon = options.get("cwd") or self.workspace, self.installation.forks_daemon
            code, out, err = await run_forked([BIN / "blitz", *args], env, cwd, forks_daemon=forks_daemon)
            return Finished(code, out.decode(), err.decode())
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        return await finish(await self.spawn(*args, stdin=stdin, **options), input)

    # The API.

    @property
    def caller(self):
        return Caller(directory=str(self.workspace), env=self.env)

    async def call(self, method, request):
        return await asyncio.to_thread(self.client.call, method, request)

    async def start(self, prompt="go", *, mode="bypass", model=None, limits=None, rules=None, **fields):
        request = run_service_pb2.StartRunRequest(
            **{"caller": self.caller, **fields},
            prompt=prompt,
            choices=Choices(permission_mode=mode, model=model, **rules or {}),
            limits=Limits(**limits or {}),
        )
        return (await self.call(self.client.runs.StartRun, request)).run

    async def run(self, prompt="go", **options):
        return await self.end((await self.start(prompt, **options)).id)

    async def get(self, run):
        return (await self.call(self.client.runs.GetRun, run_service_pb2.GetRunRequest(id=run))).run

    async def stop(self, run):
        return (await self.call(self.client.runs.StopRun, run_service_pb2.StopRunRequest(id=run))).run

    async def send(self, run, text):
        request = run_service_pb2.SendMessageRequest(caller=self.caller, id=run, text=text)
        return (await self.call(self.client.runs.SendMessage, request)).run

    async def resume(self, run, **limits):
        request = run_service_pb2.ResumeRunRequest(caller=self.caller, id=run, limits=Limits(**limits))
        await self.call(self.client.runs.ResumeRun, request)
        return await self.end(run)

    async def answer(self, request, outcome="approved", **fields):
        answer = request_service_pb2.AnswerRequestRequest(id=request, outcome=outcome, **fields)
        return (await self.call(self.client.requests.AnswerRequest, answer)).request

    async def until(self, run, state, reason=None):
        return await self._until(run, lambda now: now.state == state and reason in (None, now.reason))

    async def end(self, run):
        return await self._until(run, lambda now: now.state in ENDED)

    async def events(self, run, kind=None):
        """The session's stored events; or, given a kind, the bodies of that kind."""
        request = session_service_pb2.WatchSessionRequest(id=run)
        batches = await asyncio.to_thread(
            list, self.client.stream(self.client.sessions.WatchSession, request)
        )
        events = [event for batch in batches for event in batch.events]
        return [getattr(event, kind) for event in events if event.HasField(kind)] if kind else events

    async def until_event(self, run, kind, count=1):
        """The body of the session's nth event of a kind."""

        def watch():
            request = session_service_pb2.WatchSessionRequest(id=run, follow=True, until_end=True)
            found = []
            for batch in self.client.stream(self.client.sessions.WatchSession, request):
                found += [getattr(event, kind) for event in batch.events if event.HasField(kind)]
                if len(found) >= count:
                    return found[count - 1]
            raise AssertionError(f"{run} ended with {len(found)} of {count} {kind} events")

        return await asyncio.to_thread(watch)

    async def request(self, run, count=1):
        return (await self.until_event(run, "request_opened", count)).request

    async def task(self, run, count=1):
        """The id of the nth task to start below a run."""
        return (await self.until_event(run, "task_started", count)).task

    async def tasks(self, run):
        return [await self.get(task) for task in (await self.get(run)).tasks]

    def agent(self, name, front_matter="", *, own=True):
        """Write an agent's file: the user's own, or else the project's."""
        folder = self.home.root / "agents" if own else self.workspace / ".agents/agents"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.md").write_text(
            f"---\n{front_matter}\n---\nYou are {name}. {{agency_instructions}}"
        )
        return folder / f"{name}.md"

    async def stop_all(self):
        listed = self.client.stream(self.client.runs.ListRuns, run_service_pb2.ListRunsRequest())
        for part in await asyncio.to_thread(list, listed):
            for run in part.runs:
                if run.state not in ENDED:
                    await self.stop(run.id)

    async def _until(self, run, wanted):
        def watch():
            request = run_service_pb2.WatchRunsRequest(ids=[run])
            for change in self.client.stream(self.client.runs.WatchRuns, request):
                if wanted(change.run):
                    return change.run
            raise AssertionError(f"{run} ended first:\n{change.run}")

        return await asyncio.to_thread(watch)


async def finish(process, input=None):
    out, err = await process.communicate(input.encode() if isinstance(input, str) else input)
    return Finished(process.returncode, out.decode(), err.decode())


async def read_until(stream, text):
    return (await stream.readuntil(text.encode())).decode()
