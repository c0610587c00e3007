"""What a passing check is worth. tests/ecosystems has the same under real test runners."""

import asyncio
import json
import os
import re

import pytest

from tests.support.replies import call, say
from tests.support.shop import CHECK, feature


async def test_a_change_that_its_test_needs_is_proven_wherever_it_is_shown(blitz, shop, tmp_path):
    os.mkfifo(pipe := tmp_path / "notified")
    blitz.configure(f"[blitz]\nnotify = 'cat > {pipe}'")

    run = await shop.work(feature("tax"), background=True)

    evidence = "tests/tax.sh fails without its code"
    notified = json.loads(await asyncio.to_thread(pipe.read_text))
    assert (notified["verdict"], notified["evidence"]) == ("proven", evidence)
    proof = (await blitz.cli("show", run.id, "--json")).json["proof"]
    assert (proof["verdict"], proof["fixed_tests"], proof["needs_review"]) == (
        "proven",
        ["tests/tax.sh"],
        False,
    )
    for command in (["agents"], ["show", run.id], ["wait", run.id], ["logs", run.id], ["worktrees", "list"]):
        shown = await blitz.cli(*command)
        assert ("proven" in shown.out, evidence in shown.out + shown.err) == (True, True), command


async def test_a_run_in_the_foreground_gives_its_proof_once(blitz, shop):
    ran = await blitz.cli("--worktree", "--check", CHECK, "--permission-mode", "bypass", feature("tax"))

    assert ran.err.count("proven: tests/tax.sh") == 1


@pytest.mark.long
async def test_merging_work_that_deleted_a_test_names_the_file(blitz, shop):
    run = await shop.work("echo 2 > price; echo true > tests/other.sh; rm tests/price.sh")

    merged = await blitz.cli("worktrees", "merge", run.id)

    assert (run.proof.verdict, run.proof.removed_tests) == ("tests_changed", ["tests/price.sh"])
    assert "It changes tests/other.sh, tests/price.sh" in merged.err


@pytest.mark.long
async def test_settings_name_the_tests_and_the_report(blitz, shop):
    blitz.configure("[checks]\ntest_files = ['cases']\nreport = 'out.xml'")
    xml = "<testsuite><testcase classname='shop' name='tax'>$fault</testcase></testsuite>"
    check = f"""sh cases/* || fault='<failure/>'; echo "{xml}" > out.xml; test -z "$fault\""""
    shop.commit("mkdir cases; echo true > cases/one; echo out.xml > .gitignore")

    run = await shop.work("touch tax; echo 'test -e tax' > cases/one", check=check)

    assert (run.proof.verdict, run.proof.fixed_tests, run.proof.test_files) == (
        "proven",
        ["shop::tax"],
        ["cases/one"],
    )


@pytest.mark.long
async def test_a_tree_is_checked_once(blitz, shop, counter):
    check = f"{counter.command}; {CHECK}"

    runs = [await shop.work(f"echo {text} > notes", check=check) for text in ("a", "b")]

    assert [run.proof.verdict for run in runs] == ["passed", "passed"]
    assert counter.value == len(["a", "b", "their base"])


async def test_a_result_that_changes_on_one_tree_proves_nothing(blitz, shop, counter):
    fails_second_time = f"{counter.command}; test $(wc -l < {counter.file}) -ne 2"

    run = await shop.work("echo a > notes", check=fails_second_time)

    assert (run.proof.verdict, run.proof.flaky, run.proof.needs_review) == ("passed", True, True)


@pytest.mark.long
async def test_best_of_ranks_by_the_verdict_before_the_judge(blitz, shop, model):
    attempts = iter(["echo 2 > price; echo true > tests/price.sh", feature("tax")])

    def respond(request):
        if request.text.startswith("Rank"):
            labelled = re.findall(r'<candidate label="(.+?)">(.*?)</candidate>', request.text, re.DOTALL)
            return say(f"RANKING: {next(label for label, diff in labelled if 'tax' not in diff)}")
        return say("Done.") if request.results else call("run_shell_command", command=next(attempts))

    model.respond(respond)

    run = await shop.work("go", best_of=2, land=True)

    assert [attempt.proof.verdict for attempt in run.attempts] == ["proven", "tests_changed"]
    assert (await blitz.cli("wait", run.id)).code == 0
    assert "it needs a review" in (await blitz.cli("land", "--all")).out
    assert (blitz.read("tax"), blitz.read("price")) == ("tax\n", "1\n")
