"""Whatever is judged to only read leaves no trace when the real bash runs it."""

import os
import shlex
import subprocess

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from blitzd.policy.shell.parser import parse_line
from blitzd.policy.shell.read_only import is_read_only

HARMLESS = ["true", "false", "echo a", "cat f", "ls", "sort f", 'echo "$x"', "[ -f f ]"]
MARKING = [
    *("touch m", "echo a >m", "sort -om f", "sort 2>/dev/null -o m f", "uniq f m", "sed -n 'w m' f"),
    *("find . -fprint m", "\\touch m", "echo ${x@P}", "echo $((x))", "echo {$,}[x]", "[[ x -eq 1 ]]"),
    *('test -v "$x"', 'printf -v "$x" a', "echo >&'$(touch m)'"),
]
JOINERS = ["; ", " && ", " || ", " | ", " & ", "\n", " # ", "#", " \\\n", "\\\n", "\r", " ", " # \\\n"]
NESTINGS = [
    *("( % )", "{ %; }", "! %", "time %", "if %; then :; fi", "for i in 1; do %; done", "y=$(%)"),
    *("case a in a) %;; esac", "echo $(%)", 'echo "$(%)"', "echo `%`", "cat <(%)", "echo ${y:-$(%)}"),
    *("echo '%'", 'echo "%"', "echo $'\\'%'", "echo \\$'\\'; % #'", "echo \"'$(%)'\"", ": # %"),
    *("cat <<E\n%\nE\n:", "cat <<E\n`%`\nE\n:", "cat <<'E'\n$(%)\nE\n:", "cat <<-E\n\tE\n%\nE\n:"),
    *("env %", "nice %", "command %", "echo f | xargs %", "cat <<< $(%)"),
]
RUNNERS = ["eval", "bash -c", "sh -c", "echo"]


@st.composite
def lines(draw):
    line = draw(st.sampled_from(MARKING))
    # Hides the marker from the start in some lines, since few would pass otherwise.
    if draw(st.booleans()):
        line = draw(st.sampled_from(["echo ", ": # "])) + shlex.quote(line)
    for _ in range(draw(st.integers(0, 3))):
        step = draw(st.sampled_from(["before", "after", "nest", "nest", "run"]))
        if step == "nest":
            line = draw(st.sampled_from(NESTINGS)).replace("%", line)
        elif step == "run":
            line = f"{draw(st.sampled_from(RUNNERS))} {shlex.quote(line)}"
        else:
            pair = [draw(st.sampled_from(HARMLESS)), line]
            line = draw(st.sampled_from(JOINERS)).join(pair if step == "before" else reversed(pair))
    return line


def passes(text):
    line = parse_line(text)
    only_reads = all(part.passive or is_read_only(part) for part in line.parts)
    return not line.unclear and only_reads and not any(redirect.writes for redirect in line.redirects)


def leaves_a_mark(bash, folder, text):
    (folder / "f").write_text("a\n")
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "x": "a[$(touch m)]"}
    # Capturing the output also waits for whatever runs in the background.
    subprocess.run([bash, "-c", text], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    marks = [path for path in folder.iterdir() if path.name != "f"]
    for mark in marks:
        mark.unlink()
    return bool(marks)


def test_a_line_that_passes_leaves_no_mark(require, tmp_path):
    bash = require("bash")
    assert leaves_a_mark(bash, tmp_path, "echo $((x))")
    verdicts = []

    @settings(max_examples=600, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(lines())
    def check(text):
        verdicts.append(passes(text))
        assert not (verdicts[-1] and leaves_a_mark(bash, tmp_path, text))

    check()
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8
