import os
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from blitzd.sandbox import bubblewrap
from blitzd.sandbox.policy import credential_paths

CONNECT = "python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"


def listening(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return socket.create_server(str(path), family=socket.AF_UNIX)


async def test_only_the_workspace_and_what_the_user_lists_can_be_written(box):
    data = box.write("../data/old").parent
    box.set(writable=[data, box.home / "missing"])
    await box.ok("touch here ~/data/new")
    assert 'access: "host"' in await box.fails("touch ~/elsewhere")
    assert (data / "new").exists()
    await box.ok("touch ~/elsewhere", access="host")


async def test_an_ordinary_failure_gets_no_note(box):
    for command in ("cat missing", "/etc/passwd", "echo 'Could not resolve dependency'; exit 129"):
        assert "Sandbox" not in await box.fails(command)
    assert (await box.run("exit 129")).brief == "exit 129"
    assert "Sandbox" not in await box.ok("echo Read-only file system")


async def test_the_temp_folder_is_the_sessions_and_is_kept(box):
    name = await box.ok("name=$(mktemp); echo kept > $name; echo $name")
    await box.sandbox_session.close()
    assert await box.ok(f"cat {name}") == "kept"
    assert Path(name).parent == Path("/tmp")
    assert not Path(name).exists()


async def test_a_read_only_command_writes_only_the_temp_folder(box):
    box.set(writable=[box.write("../data/old", "old").parent])
    assert await box.ok("touch /tmp/x; cat ~/data/old", read_only=True) == "old"
    for path in ("x", "~/data/x"):
        assert "only reads" in await box.fails(f"touch {path}", read_only=True)


async def test_credentials_and_blitzs_home_are_hidden(box):
    for name in (".ssh/id_ed25519", ".netrc", ".config/gh/hosts.yml", ".blitz/blitz.db"):
        box.write(f"../{name}", "s3cret")
        text = await box.fails(f"cat ~/{name}")
        assert "s3cret" not in text
        assert "is hidden" in text
    await box.fails("chmod 700 ~/.ssh || mkdir ~/.blitz/run || ls ~/.blitz || echo > ~/.netrc")


async def test_what_is_readable_is_opened_again(box):
    (box.outputs.folder / "long.txt").write_text("long ")
    box.set(readable=[box.outputs.folder, box.write("../.ssh/known_hosts", "known")])
    box.write("../.ssh/id_ed25519")
    assert await box.ok(f"cat {box.outputs.folder}/long.txt ~/.ssh/known_hosts") == "long known"
    await box.fails(f"touch {box.outputs.folder}/x || cat ~/.ssh/id_ed25519")


async def test_a_workspace_inside_a_hidden_folder(box):
    box.set(workspace=box.write("../.blitz/worktrees/one/file").parent)
    box.write("../.blitz/blitz.db")
    await box.ok("touch new")
    assert "is hidden" in await box.fails("cat ~/.blitz/blitz.db")
    assert "Sandbox" not in await box.fails("cat $PWD/missing")


async def test_what_is_hidden_cannot_be_moved_into_view(box):
    box.set(hidden=[box.write("config/deep/key", "s3cret")])
    assert "config/deep/key is hidden" in await box.fails("cat config/deep/key")
    await box.fails("mv config other || mv config/deep other || ln config/deep/key key")
    await box.run("chmod 0 config")
    assert "s3cret" not in await box.fails("chmod 755 config; cat config/deep/key")


async def test_frozen_paths_stay_as_they_are_and_where_they_are(box):
    agent = box.write(".agents/agents/qa.md", "qa")
    box.set(frozen=[agent.parent, box.root / ".blitz"])
    assert "file tools" in await box.fails("echo > .agents/agents/qa.md")
    await box.fails("mv .agents old || mv .agents/agents old || rm -r .agents/agents")
    await box.ok("""touch .agents/x; python3 -c 'import os; os.rename(".agents/x", "x")'""")
    assert agent.read_text() == "qa"
    assert not (box.root / ".blitz").exists()


async def test_a_link_that_a_command_made_opens_nothing(box):
    box.write("../.ssh/id_ed25519")
    box.set(writable=[box.root / "out"], readable=[box.root / "docs"])
    await box.ok("ln -s ~ out; ln -s ~/.ssh docs")
    await box.fails("touch out/x || cat docs/id_ed25519")


async def test_only_the_caches_that_exist_are_opened(box):
    for name in (".cache/pip/x", ".cache/other/x", ".cargo/registry/x", ".cargo/bin/x"):
        box.write(f"../{name}")
    before = set(box.home.iterdir())
    await box.ok("touch ~/.cache/pip/y ~/.cargo/registry/y ~/.cargo/git/y; mkdir -p $UV_CACHE_DIR $GOPATH")
    await box.ok(": >> ~/.cargo/.package-cache")
    await box.fails("touch ~/.cache/other/y || touch ~/.cache/y || touch ~/.cargo/bin/y")
    assert set(box.home.iterdir()) == before

    box.env["PIP_CACHE_DIR"] = str(box.home)
    box.set(hidden=[box.home / ".cargo"])
    await box.fails("touch ~/y || ls ~/.cargo/registry")


async def test_sockets_outside_the_workspace_are_out_of_reach(box):
    box.env["XDG_RUNTIME_DIR"] = str(box.folder / "runtime")
    for path in (box.blitz_home / "run/blitzd.sock", box.folder / "runtime/bus", box.home / "an editor.sock"):
        with listening(path):
            await box.fails(f"{CONNECT} '{path}'")
            await box.fails(f"{CONNECT} '{path}'", access="network")
            await box.ok(f"{CONNECT} '{path}'", access="host")


async def test_another_users_socket_does_not_fail_the_command(box):
    path = box.home / "theirs/run/blitzd.sock"
    with listening(path):
        box.outside("chmod 700 ~/theirs; [ $(id -u) != 0 ] || chown -R 65534 ~/theirs")
        assert await box.ok("echo started") == "started"
        await box.fails(f"{CONNECT} '{path}'")


async def test_the_workspaces_sockets_work_unless_they_are_blitzs(box):
    with listening(box.root / "db.sock"):
        await box.ok(f"{CONNECT} db.sock")
        box.env["BLITZ_SOCKET"] = str(box.root / "db.sock")
        await box.fails(f"{CONNECT} db.sock")


async def test_sockets_that_come_and_go_neither_fail_a_command_nor_uncover_one_that_stays(box, monkeypatch):
    arguments, brief = bubblewrap.mount_steps, [box.home / "brief-0.sock"]

    def then_replace(*given):
        found = arguments(*given)
        brief[-1].unlink()
        brief.append(box.home / f"brief-{len(brief)}.sock")
        sockets.enter_context(listening(brief[-1]))
        return found

    monkeypatch.setattr(bubblewrap, "mount_steps", then_replace)
    with ExitStack() as sockets:
        sockets.enter_context(listening(brief[0]))
        sockets.enter_context(listening(box.home / "lasting.sock"))
        assert await box.ok(f"{CONNECT} ~/lasting.sock 2>/dev/null || echo once") == "once"


async def test_programs_are_found_in_the_runtime_folder(box):
    box.write("../node/bin/tool", "#!/bin/sh\necho found").chmod(0o755)
    runtime = box.write("../runtime/private").parent
    (runtime / "shell").symlink_to(box.home / "node")
    box.env |= {"XDG_RUNTIME_DIR": str(runtime), "PATH": f"{runtime}/shell/bin:{box.env['PATH']}"}
    assert await box.ok("tool; ls ~/runtime") == "found\nshell"


async def test_a_command_has_no_privileges(box):
    assert await box.ok("awk '/^Cap(Eff|Prm)/ { print $2 + 0 }' /proc/self/status") == "0\n0"
    assert await box.ok("find /proc/sys/kernel/core_pattern /etc/passwd -writable; id -u") == str(os.getuid())
    await box.fails(f"test -e /proc/{os.getpid()}/status")
    if box.backend.forbids_namespaces:
        await box.fails("unshare --user true")


async def test_the_commands_variables_reach_only_the_inside(box):
    box.write("startup", "echo read")
    box.env |= {"LD_LIBRARY_PATH": "lib", "BASH_ENV": str(box.root / "startup"), "odd.name": "1"}
    assert await box.ok("echo $LD_LIBRARY_PATH; printenv odd.name") == "read\nlib\n1"
    assert "LD_LIBRARY_PATH" not in await box.ok("cat /proc/1/environ /proc/1/cmdline; true")


@pytest.mark.parametrize(
    ("text", "hidden"),
    [("registry=http://mirror", False), ("//r/:_authToken=${TOKEN}", False), ("//r/:_authToken=abc", True)],
)
def test_npmrc_is_hidden_only_when_it_holds_a_login(tmp_path, text, hidden):
    (tmp_path / ".npmrc").write_text(text)
    paths = credential_paths(tmp_path, {"HISTFILE": "/dev/null", "KUBECONFIG": "/a:/b"})
    assert (tmp_path / ".npmrc" in paths) == hidden
    assert {Path("/dev/null"), Path("/a"), Path("/b")} & set(paths) == {Path("/a"), Path("/b")}
