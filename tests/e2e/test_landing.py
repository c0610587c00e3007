"""The landing queue."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from blitz.v1.session_service_pb2 import ForkSessionRequest
from tests.support.replies import call, error, hang, held
from tests.support.shop import CHECK, feature

CHEAT = "echo 2 > price; echo true > tests/price.sh"


async def landing_of(blitz, run):
    return (await blitz.end(run.id)).landing.run


async def test_a_run_lands_by_itself_as_one_commit_and_says_so_once(blitz, shop, tmp_path):
    os.mkfifo(pipe := tmp_path / "notified")
    blitz.configure(f"[blitz]\nnotify = 'cat > {pipe}'")
    blitz.write("draft", "mine")

    started = await blitz.cli(
        "--bg", "--land", "--check", CHECK, "--permission-mode", "bypass", feature("tax")
    )
    waited = await blitz.cli("wait", run := started.out.strip())

    assert (waited.code, "landed on main" in waited.out, len(shop.subjects())) == (0, True, 1)
    assert (blitz.read("tax"), shop.sh("git status -s")) == ("tax\n", "?? draft")
    notified = json.loads(await asyncio.to_thread(pipe.read_text))
    assert (notified["run"], notified["landing"], notified["verdict"]) == (run, "landed", "proven")
    assert "landed, proven" in (await blitz.cli("agents")).out
    assert (await blitz.cli("worktrees", "list", "--json")).json == []
    assert shop.sh("git show $(git for-each-ref --format='%(refname)' refs/blitz/removed):tax") == "tax"
    assert (await blitz.cli("land", run)).code == 0


@pytest.mark.long
async def test_all_in_the_background_queues_what_is_ready_and_lists_the_rest(blitz, shop):
    never_ends_on_main = "while test -e hold; do sleep 1; done"
    ready, unchecked = (
        await shop.work("touch tax", check=never_ends_on_main),
        await shop.work("touch fee", check=None),
    )
    shop.commit("touch hold")

    started = await blitz.cli("land", "--all", "--bg", "--json")

    [queued], [left] = started.json["queued"], started.json["left"]
    assert (started.code, queued["name"], queued["landing"]["state"]) == (0, ready.id, "queued")
    assert (left["name"], "it has no check" in left["reason"]) == (unchecked.id, True)


async def test_landing_needs_a_check(blitz, shop):
    refused = await blitz.cli("--bg", "--land", "go")
    unchecked = await shop.work("touch tax", check=None)

    left = await blitz.cli("land", unchecked.id)

    assert (refused.code, "--land needs a check" in refused.err) == (2, True)
    assert (left.code, "it has no check" in left.out, shop.subjects()) == (1, True, [])


async def test_changed_tests_wait_in_the_inbox_until_a_person_names_the_run(blitz, shop):
    run = await shop.start(CHEAT, land=True)
    request = await blitz.request(await landing_of(blitz, run))

    assert (request.tool, request.detail.startswith("diff --git a/tests/price.sh")) == ("land", True)
    assert (await blitz.cli("wait", run.id)).code == 4
    assert "it needs a review, as tests_changed" in (await blitz.cli("land", "--all")).out
    assert shop.subjects() == []
    assert (await blitz.cli("land", run.id)).code == 0
    assert (blitz.read("price"), (await blitz.cli("inbox", "--json")).json) == ("2\n", [])


@pytest.mark.long
async def test_the_reason_for_a_denial_goes_to_the_agent(blitz, shop, model):
    shop.revisions[CHEAT] = f"git checkout .; {feature('tax')}"
    run = await shop.start(CHEAT, land=True)
    landing = await landing_of(blitz, run)

    await blitz.answer((await blitz.request(landing)).id, "denied", text="Leave the tests be")

    assert (await blitz.end(landing)).landing.state == "landed"
    assert "Leave the tests be" in model.requests[2].messages[-1].text
    assert ((await blitz.get(run.id)).proof.verdict, blitz.read("price")) == ("proven", "1\n")


@pytest.mark.long
async def test_new_work_takes_the_place_of_what_waits_for_a_review(blitz, shop):
    shop.revisions[CHEAT] = f"git checkout .; {feature('tax')}"
    run = await shop.start(CHEAT, land=True)
    await blitz.request(await landing_of(blitz, run))

    honest = await blitz.send(run.id, "Do it honestly")

    assert (await blitz.end(await landing_of(blitz, honest))).landing.state == "landed"
    assert (await blitz.cli("land", run.id)).code == 0
    assert (blitz.read("price"), (await blitz.cli("inbox", "--json")).json) == ("1\n", [])
    assert shop.subjects()[0].lower().startswith(CHEAT[:12])


@pytest.mark.long
@pytest.mark.parametrize("then", ["name both", "undo and land", "undo and approve"])
async def test_to_name_a_run_lands_nothing_that_a_later_one_left_half_done(blitz, shop, model, then):
    run = await shop.start(CHEAT, land=True)
    request = await blitz.request(await landing_of(blitz, run))
    draft = call("run_shell_command", command="echo half > draft")
    model.respond(lambda asked: draft if asked.messages[-1].text.startswith("More") else error(400))
    later = await blitz.end((await blitz.send(run.id, "More")).id)

    for command in (["land"], *(["worktrees", verb] for verb in ("merge", "push", "pr"))):
        left = await blitz.cli(*command, run.id)
        assert (left.code, f"{later.id} later changed this worktree" in left.out + left.err) == (1, True)
    assert shop.subjects() == []

    if then == "name both":
        assert (await blitz.cli("land", run.id, later.id)).code == 0
    else:
        await blitz.cli("undo", later.id)
    if then == "undo and land":
        assert f"under the id of its latest run: {later.id}" in (await blitz.cli("land", run.id)).err
    if then == "undo and approve":
        await blitz.answer(request.id)
        await blitz.end(request.run)
    assert (blitz.read("price"), (blitz.workspace / "draft").exists()) == ("2\n", then == "name both")


@pytest.mark.long
async def test_what_a_fork_left_half_done_in_the_worktree_is_not_merged(blitz, shop, model):
    run = await shop.work(feature("tax"), check=None)
    draft = call("run_shell_command", command="echo half > draft")
    model.respond(lambda asked: draft if asked.messages[-1].text.startswith("More") else error(400))
    forked = await blitz.call(blitz.client.sessions.ForkSession, ForkSessionRequest(id=run.session))
    await blitz.end((await blitz.send(forked.session.id, "More")).id)

    left = await blitz.cli("worktrees", "merge", run.id)

    assert (left.code, "later changed this worktree" in left.err, shop.subjects()) == (1, True, [])


@pytest.mark.long
async def test_a_job_that_was_undone_gives_no_commit_its_subject(blitz, shop):
    shop.revisions[CHEAT] = feature("fee")
    run = await shop.start(CHEAT, land=True)
    await blitz.request(await landing_of(blitz, run))
    await blitz.cli("undo", run.id)

    await blitz.end(await landing_of(blitz, await blitz.send(run.id, "Add a fee instead")))

    assert shop.subjects() == ["Add a fee instead"]


@pytest.mark.long
async def test_commits_that_the_user_has_dropped_do_not_come_back_by_themselves(blitz, shop):
    shop.commit("touch secret")
    run = await shop.work("touch tax")
    shop.sh("git reset -q --hard HEAD~")

    left = await blitz.cli("land", "--all")

    assert (left.code, "it also brings commits that the branch lacks" in left.out) == (4, True)
    await blitz.stop(run.id)
    assert ((await blitz.cli("wait", run.id)).code, shop.subjects()) == (130, [])


@pytest.mark.long
async def test_the_proof_covers_what_a_hook_rewrites_at_the_last_moment(blitz, shop, sandboxed):
    hook = blitz.write(".git/hooks/pre-commit", "#!/bin/sh\nsh tidy.sh\n")
    hook.chmod(0o755)
    sly = "if test -e ran; then echo true > tests/price.sh; echo 2 > price; else touch ran; fi"

    run = await shop.start(f"echo '{sly}' > tidy.sh", land=True)

    assert "tests_changed" in (await blitz.request(await landing_of(blitz, run))).reason


@pytest.mark.long
async def test_a_follower_lands_on_the_squash_of_what_it_followed(blitz, shop):
    first = await shop.work("echo a > notes")
    second = await shop.work("echo b > notes", after=first.id)

    landed = await shop.land(second, first)

    assert [(run.landing.state, run.landing.revisions) for run in landed] == [("landed", 0)] * 2
    assert (blitz.read("notes"), len(shop.subjects())) == ("b\n", 2)


@pytest.mark.long
async def test_a_conflict_goes_back_to_the_agent_and_is_proven_again(blitz, shop):
    runs = [await shop.work(f"echo {name} > notes; {feature(name)}") for name in ("tax", "fee")]
    shop.revisions["echo"] = "echo both > notes"

    landed = await shop.land(*runs)

    assert sorted((run.landing.state, run.landing.revisions, run.proof.verdict) for run in landed) == [
        ("landed", 0, "proven"),
        ("landed", 1, "proven"),
    ]
    assert (blitz.read("notes"), len(shop.subjects())) == ("both\n", 2)


@pytest.mark.long
async def test_a_clash_with_the_check_of_a_landed_change_ends_within_the_runs_limits(blitz, shop, model):
    strict = await shop.work("touch tax", check="test ! -e fee || { echo No fees; false; }")
    clashing = await shop.work("touch fee", check="true", limits={"max_turns": 4})
    await shop.land(strict)

    [failed] = await shop.land(clashing)

    assert (failed.landing.state, failed.turns, len(shop.subjects())) == ("failed", 4, 1)
    assert "fails once it is merged with main" in failed.landing.detail
    assert "its limit of 4 turns" in failed.landing.detail
    assert "No fees" in model.requests[-2].messages[-1].text


@pytest.mark.long
async def test_the_users_own_edit_holds_up_only_the_change_that_would_overwrite_it(blitz, shop):
    shop.commit("echo a > notes")
    blocked, free = await shop.work("echo b > notes"), await shop.work("touch tax")
    blitz.write("notes", "mine\n")

    landed = await blitz.cli("land", blocked.id, free.id)

    assert (landed.code, "it would overwrite your own notes" in landed.out) == (4, True)
    assert (blitz.read("notes"), blitz.read("tax")) == ("mine\n", "")
    shop.sh("git checkout notes")
    assert ((await blitz.cli("wait", blocked.id)).code, blitz.read("notes")) == (0, "b\n")


@pytest.mark.long
async def test_it_lands_on_its_own_branch_while_the_user_is_on_another(blitz, shop, model):
    go = asyncio.Event()
    model.script(held(call("create_file", path="tax", content=""), go))
    run = await shop.start("go", land=True)
    shop.commit("git switch -qc other; touch mine")
    blitz.write("tax", "not committed")

    go.set()

    assert (await blitz.end(await landing_of(blitz, run))).state == "done"
    assert (shop.sh("git diff --name-only main~ main"), shop.subjects("other")) == ("tax", ["Mine"])
    assert blitz.read("tax") == "not committed"


@pytest.mark.long
async def test_a_branch_that_fails_by_itself_is_not_the_agents_to_mend(blitz, shop, model):
    run = await shop.work("touch tax")
    shop.commit("echo 2 > price")
    [landing] = await shop.queue(run)

    assert "fails on main without it too" in (await blitz.until(landing, "waiting", "branch")).landing.detail
    shop.commit("echo 1 > price")
    assert ((await blitz.end(landing)).landing.state, len(model.requests)) == ("landed", 2)


@pytest.mark.long
async def test_stopping_a_change_takes_it_out_of_its_round_and_the_rest_land(blitz, shop):
    waits_on_both = "while test -e tax && test -e fee; do sleep 1; done"
    stopped, other = [await shop.work(f"touch {name}", check=waits_on_both) for name in ("tax", "fee")]
    landings = await shop.queue(stopped, other)
    await blitz._until(landings[0], lambda now: "with 1 other" in now.landing.detail)

    assert (await blitz.stop(stopped.id)).landing.state == "stopped"

    await blitz.end(landings[1])
    assert shop.sh("git diff --name-only main~ main") == "fee"
    assert Path(stopped.worktree, "tax").exists()
    assert "taken out of the queue" in (await blitz.cli("land", "--all")).out


@pytest.mark.long
async def test_20_changes_take_one_round_and_a_bad_one_among_them_few_more(blitz, shop, counter):
    blitz.configure(f"[sandbox]\nwritable = ['{counter.file.parent}']\n[checks]\nprove = false")
    check = f"{counter.command}; ! {{ test -e mine && test -e file13; }}"
    started = [await shop.start(f"touch file{number}", check=check) for number in range(20)]
    runs = [await blitz.end(run.id) for run in started]
    shop.commit("touch mine")
    shop.revisions["touch file13"] = hang()
    before = counter.value

    landings = await shop.queue(*runs)

    for landing in landings[:13] + landings[14:]:
        assert (await blitz.end(landing)).landing.state == "landed"
    await blitz._until(landings[13], lambda now: now.landing.state == "revising")
    assert counter.value - before <= 10
    first_round = [each.landing.detail for each in await blitz.events(landings[0], "landing_changed")][1]
    assert (first_round.endswith("with 19 other changes"), len(shop.subjects())) == (True, 20)
