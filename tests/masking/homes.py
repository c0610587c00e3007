"""A home folder with a project, and the secrets that a run in it knows."""

import os

from blitz.words import Verdict
from blitzd.core.caller import Caller
from blitzd.core.rules import Rule
from blitzd.policy.gate import Gate
from blitzd.policy.paths import build_path_policy
from blitzd.policy.run_policy import RunPolicy
from blitzd.settings.schema import Sandbox

TOKEN = "9fQ2xLm7Rt4VbN8cKd3Zw6Hy"
PROGRAMS = (".acme", "tools/acme", "opt/acme", "tools/pyenv")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install(program, umask=0o022, data=()):
    """A program that Blitz does not know, with a script beside each file of `data`."""
    before = os.umask(umask)
    try:
        write(program / "bin/acme", "")
        for name, text in dict(data).items():
            write(program / name, text)
            write((program / name).with_name("run.sh"), "")
    finally:
        os.umask(before)


def secrets_in(home, deny=()):
    shop, env = (
        home / "code/shop",
        {"HOME": str(home), "PATH": ":".join(f"{home}/{name}/bin" for name in PROGRAMS)},
    )
    write(shop / "package.json", '{"dependencies": {"lib": "file:../lib"}}')
    write(home / "code/lib/package.json", "{}")
    (home / "data").symlink_to("disk")
    rules = [Rule.parse(text, Verdict.DENY, "--deny") for text in deny]
    paths = build_path_policy(
        Caller(shop, shop, env), Sandbox(readable=["~/data", "~/go", "~/.cargo"]), rules, [], sandboxed=True
    )
    return RunPolicy(Gate(paths, rules, []), None, None, None, None).secrets([shop], env, shop)
