import re
from pathlib import Path

import pytest

from blitzd.sandbox import remedies, seatbelt
from blitzd.sandbox.backend import SandboxUnavailableError, find_backend
from blitzd.sandbox.policy import SandboxPolicy, lay_out
from blitzd.sandbox.seatbelt import java_on_loopback, profile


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


def test_a_container_on_a_host_that_restricts_namespaces_gets_a_profile_of_its_own(tmp_path):
    (tmp_path / "proc/sys/kernel").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    (tmp_path / ".dockerenv").touch()

    remedy = remedies.bubblewrap_failed("/opt/bwrap", "no", tmp_path)[1]

    assert "profile blitz-container flags=(unconfined) {\n  userns," in remedy
    assert re.findall(r"apparmor=(\S+)", remedy) == ["blitz-container"]


def seatbelt_rules(*, online=False, proxied=False, read_only=False):
    work, home = Path('/u/my "work")'), Path("/u/.blitz")
    sandbox_policy = SandboxPolicy(
        work, [], [home / "outputs"], [home, work / "a/key"], [work / ".blitz"], "ask"
    )
    text, parameters = profile(
        lay_out(sandbox_policy, home / "tmp", read_only=read_only), online=online, proxied=proxied
    )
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


def test_the_seatbelt_profile_closes_both_ways_to_another_process_s_environment():
    text = seatbelt_rules(online=True)
    allowed = re.findall(r'\(allow sysctl-read \(sysctl-name(?:-prefix)? "([^"]+)"\)\)', text)

    assert len(allowed) == text.count("sysctl-read")
    for name, is_open in {"hw.ncpu": True, "kern.osrelease": True, "kern.procargs2.1": False}.items():
        assert name.startswith(tuple(allowed)) == is_open
    assert re.findall(r"\((\w+) process-info\*(?: \(target (.*?)\))?", text) == [
        ("deny", ""),
        ("allow", "self"),
        ("allow", "same-sandbox"),
    ]


@pytest.mark.parametrize("service", ["SecurityServer", "trustd", "trustd.agent"])
def test_the_system_s_verifier_is_open_only_to_a_command_that_can_reach_a_host(service):
    profiles = seatbelt_rules(online=True), seatbelt_rules(proxied=True), seatbelt_rules()
    assert [f'"com.apple.{service}"' in text for text in profiles] == [True, True, False]


def test_of_var_tmp_the_seatbelt_profile_opens_only_here_documents():
    (pattern,) = re.findall(r'\(allow file-write\* \(regex #"(.*)"\)\)', seatbelt_rules(read_only=True))
    names = ["sh-thd-1767178237", "sh-thd.5eJknh", "other", "sh-thd-1/below"]
    assert [name for name in names if re.search(pattern, f"/private/var/tmp/{name}")] == names[:2]


def test_the_per_user_temp_folder_of_macos_leads_into_the_session_s(tmp_path):
    per_user, deleted, temp = (tmp_path / name for name in ("T", "deleted", "temp"))
    for folder in (per_user, deleted, temp):
        folder.mkdir()
    seatbelt.redirect([per_user], deleted)
    deleted.rmdir()

    first, second = (seatbelt.redirect([per_user], temp) for _ in range(2))

    assert first == second
    links = {link.name: link.resolve() for link in per_user.iterdir()}
    assert links == {first["DIRHELPER_USER_DIR_SUFFIX"]: temp.resolve()}


def test_the_user_s_own_java_options_come_last_and_so_win():
    options = java_on_loopback({"JAVA_TOOL_OPTIONS": "-Xmx1g"})["JAVA_TOOL_OPTIONS"]
    assert options == "-Djava.net.preferIPv4Stack=true -Xmx1g"
