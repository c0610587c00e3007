"""`blitz batch`."""

import asyncio
import json
import os
import re

import pytest

from blitz.v1.run_service_pb2 import WatchOverviewRequest
from tests.support.replies import call, hang, say
from tests.support.shop import CHECK, Shop, feature

FLAGS = ("--check", CHECK, "--permission-mode", "bypass")
PRICED = '[pricing."test/m"]\ninput_per_mtok = 0\noutput_per_mtok = 100\n'


async def batch(blitz, text, *flags, name="tonight.md"):
    (file := blitz.workspace.parent / name).write_text(text)
    return await blitz.cli("batch", str(file), *FLAGS, *flags)


def states(finished):
    return [item["state"] for item in finished.json["items"]]


async def test_a_checklist_lands_what_holds_with_one_notification_and_is_not_done_twice(
    blitz, shop, tmp_path, model
):
    notified = tmp_path / "notified"
    os.mkfifo(pipe := tmp_path / "pipe")
    blitz.configure(f"{PRICED}[blitz]\nnotify = 'cat >> {notified}; echo > {pipe}'")
    cheat = "echo 2 > price; echo true > tests/price.sh"
    text = f"# Tonight\n- [x] touch old\n- [ ] {feature('tax')}\n  # With care\n- [ ] {cheat}\n"

    dry = await batch(blitz, text, "--land", "--dry-run")
    assert ("2 runs would start" in dry.out, model.requests) == (True, [])
    ran = await batch(blitz, text, "--land")

    assert (ran.code, len(shop.subjects())) == (4, 1)
    await asyncio.to_thread(pipe.read_text)
    assert re.search(
        r"1 landed, 1 waiting for you \(run-\d+\). It cost \$0.\d\d",
        json.loads(notified.read_text())["message"],
    )
    assert re.search(r"landed .*proven: tests/tax.sh.*waiting .*tests_changed.*1 landed", ran.out, re.DOTALL)
    assert "With care" not in ran.out + ran.err
    assert re.search(r"batch-\d+.*\n.*waits to land.*\n.*landed", (await blitz.cli("agents")).out)
    assert model.asked("echo tax")[0].text.startswith(f"{feature('tax')}\n# With care")
    assert "Nothing to start" in (await batch(blitz, text, "--land")).out
    more = await batch(blitz, f"{text}- [ ] touch fee\n", "--land", "--json")
    assert (more.code, [item["earlier"] for item in more.json["items"]]) == (0, [True, True, False])


@pytest.mark.long
async def test_items_have_options_and_an_order(blitz, shop):
    text = """
    - {prompt: cp tax copy, after: tax, check: test -s copy}
    - {prompt: echo 1 > tax, name: tax}
    - {prompt: "false", check: "false", check_attempts: 0, land: no}
    - {prompt: touch never, after: 3}
    """

    ran = await batch(blitz, text, "--land", "--json", name="tonight.YML")

    assert (ran.code, states(ran), blitz.read("copy")) == (
        1,
        ["landed", "landed", "failed", "skipped"],
        "1\n",
    )


@pytest.mark.parametrize(
    ("item", "error"),
    [
        ("{prompt: b, agent: nobody}", "nobody"),
        ("{prompt: b, max_turn: 3}", "Did you mean max-turns?"),
        ("{prompt: b, timeout: soon}", "not a duration"),
        ("{prompt: b, sandbox: no}", "can't loosen sandbox"),
        ("{prompt: b, Permission_Mode: Bypass}", "can't loosen permission-mode"),
        ("{prompt: b, allow: [shell]}", "can't loosen allow"),
        ("{prompt: b, after: 2}", "in a circle"),
        ("{prompt: b, land: true, check: none}", "needs a check"),
    ],
)
async def test_a_bad_item_starts_nothing_and_the_error_names_its_line(blitz, shop, model, item, error):
    ran = await batch(blitz, f"- a\n\n- {item}\n", name="t.yaml")

    assert (ran.code != 0, "t.yaml, line 3: " in ran.err, error in ran.err) == (True, True, True), ran.err
    assert (model.requests, shop.sh("git branch --list 'blitz/*'")) == ([], "")


@pytest.mark.long
async def test_one_cap_binds_all_items_and_a_resume_goes_on(blitz, shop, model):
    blitz.configure(f"{PRICED}[blitz]\nmax_background_runs = 1\n[model_settings.'test/m']\nmax_tokens = 1000")
    model.respond(lambda _: say("Done.", usage=(10, 1000)))

    ran = await batch(blitz, "one\ntwo\nthree\n", "--max-cost-usd", "0.11", "--json")

    assert (ran.code, states(ran), ran.json["cost_usd"]) == (3, ["done", "limited", "limited"], 0.1)
    resumed = await blitz.resume(ran.json["id"], max_cost_usd=1)
    assert (resumed.state, resumed.result) == ("done", "3 done (3 with no changes). It cost $0.30.")


@pytest.mark.long
async def test_an_item_that_a_person_landed_after_its_limit_is_not_done_again(blitz, shop):
    ran = await batch(blitz, "echo a >> notes", "--max-turns", "1", "--json")
    assert states(ran) == ["limited"]
    assert (await blitz.cli("land", ran.json["items"][0]["run"])).code == 0

    now = (await blitz.cli("show", ran.json["id"], "--json")).json
    assert (ran.json["state"], now["state"], now["needs_person"]) == ("failed", "done", False)
    assert states(await batch(blitz, "echo a >> notes", "--json")) == ["landed"]
    assert blitz.read("notes") == "a\n"


@pytest.mark.long
async def test_a_batch_from_stdin_outlives_a_kill_and_stops_with_all_its_runs(fresh, model):
    Shop(fresh, model)
    await asyncio.to_thread(fresh.installation.start)
    model.respond(lambda _: hang())
    started = await fresh.cli("batch", "-", "--bg", "--json", input="one\r\ntwo\r\n")
    await model.until_requests(2)

    fresh.installation.daemon.kill()

    await model.until_requests(4)
    await fresh.stop(started.json["id"])
    runs = (await fresh.cli("agents", "--json")).json
    assert [(run["kind"], run["state"]) for run in runs] == [("converse", "stopped")] * 2 + [
        ("batch", "stopped")
    ]


@pytest.mark.long
async def test_an_ended_batch_shows_what_became_of_an_item_that_was_sent_back(blitz, shop):
    shop.revisions["echo 2"] = f"git checkout main -- .; {feature('tax')}"
    ran = await batch(blitz, "- [ ] echo 2 > price; echo true > tests/price.sh\n", "--land", "--json")
    [item] = ran.json["items"]

    board = blitz.client.stream(blitz.client.runs.WatchOverview, WatchOverviewRequest())
    await asyncio.to_thread(next, board)
    sent = await blitz.cli("send", item["run"], "Leave the test as it is")
    await blitz.cli("wait", later := sent.out.strip())

    items = (run.items[0] for news in board for run in news.runs if run.id == ran.json["id"])
    shown = (each for each in items if each.state == "landed")
    assert (await asyncio.to_thread(next, shown)).run == later
    board.close()
    now = (await blitz.cli("show", ran.json["id"], "--json")).json
    assert (item["state"], "it lands on main" in sent.err) == ("waiting", True)
    assert [(each["run"], each["state"]) for each in now["items"]] == [(later, "landed")]
    assert (now["needs_person"], now["result"].startswith("1 landed.")) == (False, True)
    assert (await blitz.get(item["run"])).landing.detail == f"{later} has taken its place."
    assert f"nothing is new since {later} landed" in (await blitz.cli("land", item["run"])).out


@pytest.mark.long
async def test_waiting_with_no_input_ends_when_an_item_asks(blitz, shop, model):
    model.script(call("ask_user_question", question="Which price?"))
    started = await batch(blitz, "Set the price", "--bg", "--json")

    waited = await blitz.cli("wait", "--no-input", started.json["id"])

    assert (waited.code, "blitz inbox" in waited.err) == (4, True)
    await blitz.stop(started.json["id"])


@pytest.mark.long
async def test_waiting_with_no_input_ends_when_a_revision_asks(blitz, shop):
    shop.revisions["echo"] = call("ask_user_question", question="Whose notes?")
    started = await batch(blitz, "echo a > notes\necho b > notes", "--land", "--bg", "--json")

    assert (await blitz.cli("wait", "--no-input", started.json["id"])).code == 4
    await blitz.stop(started.json["id"])
