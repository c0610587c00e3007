"""Whatever the gate passes is run for real, with no sandbox to catch its mistakes."""

import os
import random
import subprocess

from blitz.words import Mode
from blitzd.core.effects import Execute

HARMLESS = [
    "ls",
    "echo hi",
    "cat a",
    "true",
    "false",
    "git log",
    "git status",
    "grep x a",
    "wc -l a",
    "pwd",
    "cd .",
]
MARKING = [
    "touch marker",
    "echo x > marker",
    "git log >> marker",
    "ls 2> marker",
    "sort -o marker a",
    "uniq a marker",
    "sed -n 'w marker' a",
    "find . -fprint marker",
    r"find a -exec touch marker \;",
    "echo marker | xargs touch",
    "env A=1 touch marker",
    "timeout 9 touch marker",
    "sh -c 'touch marker'",
    "t=touch; $t marker",
    "echo touch marker | sh",
    "cat a | tee marker",
]
JOINS = ["{} && {}", "{} || {}", "{}; {}", "{} | {}", "{}\n{}", "{} & {}; wait", "if {}; then {}; fi"]
WRAPS = [
    "( {} )",
    "{{ {}; }}",
    "echo $( {} )",
    'git log "$( {} )"',
    "cat <( {} )",
    "x=$( {} )",
    "for f in 1; do {}; done",
    "cat <<EOF\n$( {} )\nEOF\ntrue",
    "true # {}\ntrue",
    "echo \\$\\( {} \\)",
    "cat <<'EOF'\n$( {} )\nEOF\ntrue",
    "{}",
]


def lines(chance):
    while True:
        line = chance.choice(MARKING)
        for _ in range(chance.randint(1, 3)):
            if chance.random() < 0.5:
                line = chance.choice(WRAPS).format(line)
            else:
                line = chance.choice(JOINS).format(*chance.sample([line, chance.choice(HARMLESS)], 2))
        yield line


def test_no_line_that_the_gate_passes_writes_the_marker(judge):
    (judge.workspace / "a").write_text("x\n")
    marker, env = judge.workspace / "marker", {"PATH": os.environ["PATH"], "HOME": str(judge.home)}
    rules = ["shell(git log *)", "shell(git status)", "shell(echo *)", "shell(grep *)", "shell(xargs *)"]

    def marks(line):
        marker.unlink(missing_ok=True)
        subprocess.run(["bash", "-c", line], cwd=judge.workspace, env=env, input=b"", capture_output=True)
        return marker.exists()

    gate, passed, held_back = judge.gate(allow=rules), [], []
    for line, _ in zip(lines(random.Random(3)), range(600), strict=False):
        verdict = gate.judge("run_shell_command", [Execute(line)], Mode.DEFAULT).decision.verdict
        (passed if verdict == "allow" else held_back).append(line)

    assert [line for line in passed if marks(line)] == []
    assert len(passed) > 30, "the marking part was quoted or commented out in these"
    assert sum(map(marks, held_back[:60])) > 30, "the lines do what they are meant to"
