import resource

import psutil
import pytest

from blitzd.process.command import DAEMON_OPEN_FILES
from tests.support.replies import call, say
from tests.support.scripts import scripted, shell

FORKS = "for n in {1..30}; do sleep 30 & done; wait"


@pytest.mark.parametrize("sandbox", ["--sandbox", "--no-sandbox"])
async def test_a_runaway_is_stopped_and_its_run_goes_on(blitz, model, sandbox, require):
    if sandbox == "--sandbox":
        require("bwrap")
    blitz.write(".blitz/settings.toml", "[sandbox]\nmax_processes = 10")
    model.script(
        call("run_shell_command", command=f"echo begun; {FORKS}"),
        call("run_shell_command", command=FORKS, background=True),
        call("manage_background_process", action="read", id="proc-1", wait_seconds=20),
        say("Done."),
    )

    assert (await blitz.cli(sandbox, "--permission-mode", "bypass", "go")).code == 0

    assert model.requests[1].results[-1] == (
        "begun\n[Stopped by the process limit: it had more than 10 processes. "
        "If it truly needs more, the user can raise the setting sandbox.max_processes.]"
    )
    assert model.requests[3].results[-1].endswith("max_processes.]\n[proc-1: over the process limit]")


async def test_a_project_needs_trust_to_raise_a_limit(blitz):
    names = ["max_memory_mib", "max_processes", "max_temp_mib"]
    blitz.write(".blitz/settings.toml", "[sandbox]\n" + "".join(f"{name} = {2**30}\n" for name in names))

    shown = await blitz.cli("trust", "--show")

    assert [name for name in names if f"sandbox.{name}" in shown.out] == names


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="It reads another process's limit")
@pytest.mark.long
async def test_the_daemon_raises_its_limit_on_open_files_and_commands_get_the_usual_one(fresh):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    scripted(fresh, [shell("ulimit -Sn > limit"), "Done."])
    fresh.installation.start("sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh")

    await fresh.cli("--permission-mode", "bypass", "go")

    assert fresh.installation.daemon.rlimit(resource.RLIMIT_NOFILE)[0] == min(hard, DAEMON_OPEN_FILES)
    assert fresh.read("limit") == "1024\n"


async def test_a_runaway_mcp_server_is_stopped(blitz, model):
    blitz.configure(
        f'[sandbox]\nmax_processes = 10\n[mcp.servers.forks]\ncommand = "bash"\nargs = ["-c", "{FORKS}"]'
    )
    model.script(say("Done."))

    run = await blitz.run()

    assert "Stopped by the process limit" in str(await blitz.events(run.id, "notice"))
