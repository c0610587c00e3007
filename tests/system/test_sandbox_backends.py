import re
from pathlib import Path

import pytest

from blitzd.system.sandbox import remedies
from blitzd.system.sandbox.backend import SandboxUnavailableError, find_backend
from blitzd.system.sandbox.layout import lay_out
from blitzd.system.sandbox.seatbelt import profile
from blitzd.system.sandbox.walls import Walls


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


async def test_a_bwrap_in_the_workspace_is_never_used(tmp_path):
    program(tmp_path / "bin/bwrap", "exit 0")
    with pytest.raises(SandboxUnavailableError, match="not installed") as caught:
        await find_backend({"PATH": f"{tmp_path}/bin:bin"}, tmp_path)
    assert "bubblewrap" in caught.value.remedy


async def test_a_failure_is_tried_again_and_a_success_is_not(tmp_path, require):
    bwrap, env, workspace = tmp_path / "bwrap", {"PATH": str(tmp_path)}, tmp_path / "work"
    program(bwrap, "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    with pytest.raises(SandboxUnavailableError, match="setting up uid map"):
        await find_backend(env, workspace)
    program(bwrap, f'exec {require("bwrap")} "$@"')
    backend = await find_backend(env, workspace)
    program(bwrap, "exit 1")
    assert await find_backend(env, workspace) == backend


async def test_an_older_bubblewrap_will_do(tmp_path, require):
    refuse = "echo 'bwrap: Unknown option --disable-userns' >&2; exit 1"
    check = f'[ "$1" = --args ] && /bin/grep -qa disable-userns /proc/self/fd/$2 && {{ {refuse}; }}'
    program(tmp_path / "bwrap", f'{check}\nexec {require("bwrap")} "$@"')
    assert not (await find_backend({"PATH": str(tmp_path)}, tmp_path / "work")).forbids_namespaces


@pytest.mark.parametrize(
    ("file", "text", "remedy"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", 'profile blitz-bwrap "/opt/bwrap"'),
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl -w user.max_user_namespaces"),
        (".dockerenv", "", "seccomp=unconfined"),
        ("other", "", "user namespaces"),
    ],
)
def test_the_remedy_fits_the_cause(tmp_path, file, text, remedy):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    assert remedy in remedies.bubblewrap_failed("/opt/bwrap", "no", tmp_path)[1]


def seatbelt_rules(*, online=False, read_only=False):
    work, home = Path('/u/my "work")'), Path("/u/.blitz")
    walls = Walls(work, [], [home / "outputs"], [home, work / "a/key"], [work / ".blitz"], "ask")
    text, parameters = profile(lay_out(walls, home / "tmp", read_only=read_only), online=online)
    assert "/u/" not in text
    assert text.count("(") == text.count(")")
    names = {name: str(path).replace(str(work), "WORK") for name, path in parameters.items()}
    return re.sub(r'\(param "(\w+)"\)', lambda match: names[match[1]], text)


def test_in_the_seatbelt_profile_deeper_rules_come_later():
    text = seatbelt_rules()
    rules = [
        "(deny default)",
        "(allow file-read* file-write* (subpath WORK))",
        "(deny file-read* file-write* (subpath /u/.blitz))",
        "(allow file-read* (subpath /u/.blitz/outputs))",
        "(deny file-write* (subpath WORK/.blitz))",
        "(allow file-read* file-write* (subpath /u/.blitz/tmp))",
        "(deny file-read* file-write* (subpath WORK/a/key))",
        "(deny file-write-unlink (literal WORK/a))",
    ]
    assert sorted(rules, key=text.index) == rules
    assert "file-write* (subpath WORK))" not in re.sub(r"\(deny.*", "", seatbelt_rules(read_only=True))


def test_what_the_seatbelt_profile_lets_a_command_reach():
    reached = re.findall(r"\(allow network-outbound \(remote (.*)\)\)", seatbelt_rules())
    assert reached == [
        'ip "localhost:*"',
        "unix-socket (subpath WORK)",
        "unix-socket (subpath /u/.blitz/tmp)",
    ]
    assert '(remote ip "*:*")' in seatbelt_rules(online=True)
