"""A repository whose tests are shell scripts, and runs that work in it as their prompts say."""

import subprocess

from blitz.v1.landing_service_pb2 import StartLandingsRequest
from blitz.v1.types_pb2 import Check
from tests.support.replies import call, say

CHECK = "sh check.sh"
_SCRIPT = """\
for test in tests/*.sh; do
    if sh "$test"; then echo "ok 1 - $test"; else echo "not ok 1 - $test"; failed=1; fi
done
exit ${failed:-0}
"""


class Shop:
    def __init__(self, blitz, model):
        self.blitz = blitz
        self.revisions = {}
        """The start of a prompt -> the command or reply with which its agent answers a later message."""
        blitz.write("check.sh", _SCRIPT)
        blitz.write("price", "1\n")
        blitz.write("tests/price.sh", "grep -qx 1 price\n")
        self.sh("git symbolic-ref HEAD refs/heads/main")
        blitz.commit_all()
        model.respond(self._respond)

    def _respond(self, request):
        if request.messages[-1].role == "tool":
            return say("Done.")
        prompt = request.text.partition("\n")[0]
        if any(message.role == "assistant" for message in request.messages):
            revision = next(
                (each for start, each in self.revisions.items() if prompt.startswith(start)), "true"
            )
            return call("run_shell_command", command=revision) if isinstance(revision, str) else revision
        return call("run_shell_command", command=prompt)

    def sh(self, command, folder=None):
        options = {"cwd": folder or self.blitz.workspace, "env": self.blitz.env, "text": True}
        return subprocess.check_output(["sh", "-ec", command], **options).strip()

    def commit(self, command):
        self.sh(f"{command}; git add -A; git commit -qm Mine")

    def subjects(self, branch="main"):
        """Of the commits after the first, oldest first."""
        return self.sh(f"git log --reverse --format=%s {branch}").splitlines()[1:]

    async def start(self, command, *, check=CHECK, **options):
        """Start a run whose agent runs this command."""
        return await self.blitz.start(command, worktree={}, check=check and Check(command=check), **options)

    async def work(self, command, **options):
        run = await self.blitz.end((await self.start(command, **options)).id)
        assert run.state == "done", run
        return run

    async def queue(self, *runs):
        """The ids of the runs that land them."""
        request = StartLandingsRequest(caller=self.blitz.caller, names=[run.id for run in runs])
        started = await self.blitz.call(self.blitz.client.landings.StartLandings, request)
        assert not started.left, started
        return [change.landing.run for change in started.queued]

    async def land(self, *runs):
        """The runs as they are once their landings have ended."""
        for landing in await self.queue(*runs):
            await self.blitz.end(landing)
        return [await self.blitz.get(run.id) for run in runs]


def feature(name):
    """A command that adds a file, and a test that needs it."""
    return f"echo {name} > {name}; echo 'test -e {name}' > tests/{name}.sh"


class Counter:
    """Counts the runs of a check, in a folder that the sandbox is told to let it write."""

    def __init__(self, blitz, folder):
        folder.mkdir()
        self.file = folder / "lines"
        self.file.touch()
        self.command = f"echo >> {self.file}"
        blitz.configure(f"[sandbox]\nwritable = ['{folder}']")

    @property
    def value(self):
        return len(self.file.read_text())
