import os

import pytest

from blitz.words import Access, Mode, Verdict
from blitzd.core.caller import Caller
from blitzd.core.effects import Execute
from blitzd.core.rules import Rule
from blitzd.policy.gate import Gate
from blitzd.policy.paths import build_path_policy
from blitzd.settings.schema import Sandbox


class Judge:
    def __init__(self, folder):
        self.workspace = folder / "shop"
        self.home = folder / "user"
        (self.workspace / ".git").mkdir(parents=True)

    def gate(self, *, sandboxed=True, network="ask", **rules):
        parsed = [Rule.parse(text, Verdict(verdict), "test") for verdict in rules for text in rules[verdict]]
        shell = Caller(self.workspace, self.workspace, {"HOME": str(self.home), "PATH": os.environ["PATH"]})
        own = [self.home / ".blitz"]
        return Gate(
            build_path_policy(shell, Sandbox(network=network), parsed, own, sandboxed=sandboxed), parsed
        )

    def command(self, line, mode="default", access="sandbox", **options):
        return self.gate(**options).judge("run_shell_command", [Execute(line, Access(access))], Mode(mode))

    def file(self, effect, path, mode="default", **options):
        return self.gate(**options).judge("tool", [effect(self.workspace / path)], Mode(mode))


@pytest.fixture
def judge(tmp_path):
    return Judge(tmp_path.resolve())
