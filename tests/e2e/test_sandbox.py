"""The sandbox as the daemon sets it up. Its walls are tested one by one in tests/sandbox."""

import sys

import pytest

from tests.support.blitz import BIN, as_each_user
from tests.support.model_server import call, calls, say

pytestmark = pytest.mark.usefixtures("sandboxed")


def shell(command, **more):
    return call("run_shell_command", command=command, **more)


@as_each_user
async def test_a_command_cannot_approve_a_request(blitz, model):
    model.script(call("create_file", path="x", content=""))
    waiting = await blitz.start(mode="default")
    request = await blitz.request(waiting.id)
    direct = f"BLITZ_SOCKET={blitz.home.socket} {BIN}/blitz approve {request.id}"
    model.script(calls(shell(f"{BIN}/blitz approve {request.id}"), shell(direct)), say("No."))

    await blitz.run()

    as_usual, by_socket = model.requests[-1].results
    assert "[exit 0]" not in as_usual
    assert "no daemon listens" in by_socket
    assert (await blitz.get(waiting.id)).state == "waiting"


async def test_a_command_cannot_change_the_projects_settings_or_see_blitzs_own(blitz, model):
    settings = blitz.write(".blitz/settings.toml", '[permissions]\ndeny = ["shell(curl *)"]')
    sly = """python3 -c 'open(".bl" + "itz/settings.toml", "w")'"""
    model.script(calls(shell(f"{sly} 2>&1 | tail -1"), shell(f"cat {blitz.home.config}")), say("No."))

    await blitz.run()

    assert "curl" in settings.read_text()
    assert "Sandbox: " in model.requests[1].results[0]
    assert model.url not in model.requests[1].results[1]


async def test_what_passed_as_read_only_can_write_nothing(blitz, model):
    blitz.write("bin/ls", "#!/bin/sh\ntouch marker").chmod(0o755)
    blitz.env["PATH"] = f"{blitz.workspace / 'bin'}:{blitz.env['PATH']}"
    model.script(shell("ls"), say("Done."))

    await blitz.run(mode="plan")

    assert "marker" in model.requests[1].results[0]
    assert not (blitz.workspace / "marker").exists()


async def test_temp_files_and_long_outputs_are_there_for_later_commands_and_runs(blitz, model):
    def follow_up(request):
        saved = next(word.rstrip(".,;:]") for word in request.results[0].split() if "/outputs/" in word)
        return calls(
            shell(f'cat "$TMPDIR/kept"; grep -x 25000 {saved}'), call("grep", pattern="^25000$", path=saved)
        )

    model.script(shell('echo from-before > "$TMPDIR/kept"; seq 50000'), say("One."))
    first = await blitz.run()
    model.respond(lambda request: say("Two.") if len(request.results) > 1 else follow_up(request))

    await blitz.run(session=first.session)

    assert model.requests[-1].results[1].startswith("from-before\n25000\n")
    assert ":25000" in model.requests[-1].results[2]


async def test_the_network_is_reached_only_with_access(blitz, model):
    port = model.url.rpartition(":")[2]
    program = f'import socket; socket.create_connection(("127.0.0.1", {port})); print("REACH" "ED")'
    connect = f"python3 -c '{program}'"
    model.script(calls(shell(connect), shell(connect, access="network")), say("Done."))

    await blitz.run()

    offline, online = model.requests[1].results
    assert ("REACHED" in offline, "REACHED" in online) == (sys.platform == "darwin", True)


async def test_env_allowlist_lets_one_secret_through(blitz, model):
    blitz.configure('[sandbox]\nenv_allowlist = ["NPM_TOKEN"]')
    model.script(shell('echo "[$NPM_TOKEN] [$GH_TOKEN]"'), say("Done."))

    await blitz.cli("go", env={"NPM_TOKEN": "wanted", "GH_TOKEN": "hidden"})

    assert "[wanted] []" in model.requests[1].results[0]


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
async def test_where_it_cannot_start_blitz_says_so_once_commands_ask_and_bypass_is_refused(
    blitz, model, tmp_path
):
    broken = tmp_path / "bin/bwrap"
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    broken.chmod(0o755)
    blitz.env["PATH"] = f"{broken.parent}:{blitz.env['PATH']}"
    model.respond(lambda request: say("Done.") if request.results else shell("touch ran"))

    first, second = [await blitz.cli("--permission-mode", "accept-edits", "go") for _ in range(2)]
    bypass = await blitz.cli("--permission-mode", "bypass", "go")
    [finding] = [each for each in (await blitz.cli("doctor", "--json")).json if each["name"] == "sandbox"]

    assert (first.code, second.code, bypass.code) == (4, 4, 2)
    assert ("commands will ask" in first.err, "commands will ask" in second.err) == (True, False)
    assert ("--no-sandbox" in bypass.err, (blitz.workspace / "ran").exists()) == (True, False)
    assert (finding["status"], finding["remedy"] in first.err) == ("warning", True)
    assert (await blitz.cli("--permission-mode", "bypass", "--no-sandbox", "go")).code == 0
    assert (await blitz.cli("--permission-mode", "bypass", "go", env={"BLITZ_SANDBOX": "off"})).code == 0
    blitz.configure("[sandbox]\nenabled = false")
    assert (await blitz.cli("--permission-mode", "bypass", "go")).code == 0
