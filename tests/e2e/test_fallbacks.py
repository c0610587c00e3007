"""A night's work doesn't stop at a quota, and a cost cap holds at what the provider really bills."""

import time
from dataclasses import replace

import pytest

from tests.support.model_server import call, error, hang, say

NO_CREDIT = error(429, message="You exceeded your current quota: insufficient_quota")
PRICES = '[pricing."test/{}"]\ninput_per_mtok = 0\noutput_per_mtok = {}\n'


def asked(model):
    return [request.model for request in model.requests]


@pytest.mark.parametrize(("out", "tries"), [(NO_CREDIT, 1), (error(429, 7200), 1), (error(529), 2)])
async def test_a_run_goes_on_with_its_fallbacks_in_order_and_says_so(blitz, model, out, tries):
    blitz.configure('[blitz]\nmax_retries = 1\nfallback_models = ["test/unused"]')
    model.rule = lambda request: {"m": out, "b": NO_CREDIT}.get(request.model)
    model.script(call("list_files"), say("Done."))

    ran = await blitz.cli("--fallback-model", "test/b", "--fallback-model", "test/c", "--json", "go")

    assert (ran.json["state"], ran.json["model"]) == ("done", "test/c")
    assert asked(model) == [*["m"] * tries, "b", "c", "c"]
    assert "Going on with test/c." in (await blitz.cli("logs", ran.json["id"])).out


async def test_a_bad_request_falls_back_to_nothing_and_an_unusable_fallback_is_named(blitz, model):
    blitz.configure('[blitz]\nfallback_models = ["test/b", "anthropic/claude-sonnet-5"]')
    model.script(error(400))

    ran, refused = await blitz.cli("go"), await blitz.cli("--fallback-model", "nobody/m", "go")

    assert (ran.code, asked(model), "no fallback to anthropic/" in ran.err) == (1, ["m"], True)
    assert (refused.code, "can't fall back to nobody/m" in refused.err) == (2, True)


@pytest.mark.long
async def test_a_fallback_that_can_t_be_used_is_passed_over_and_the_first_model_keeps_its_retries(
    blitz, model
):
    model.script(*[error(529, 0)] * 3, error(401), NO_CREDIT, say("Done."))

    run = await blitz.run(rules={"fallback_models": ["test/b", "test/c"]})

    assert (run.state, asked(model)) == ("done", ["m", "m", "m", "b", "c", "m"])


async def test_the_cost_cap_holds_at_the_fallback_s_price(blitz, model):
    blitz.configure(
        '[blitz]\nfallback_models = "test/dear"\n' + PRICES.format("m", 1) + PRICES.format("dear", 10**5)
    )
    model.script(NO_CREDIT)

    run = await blitz.run(limits={"max_cost_usd": 1})

    assert (run.state, run.reason, asked(model)) == ("limited", "max_cost", ["m"])


async def test_the_cost_cap_holds_at_the_reported_cost(blitz, model):
    blitz.configure(PRICES.format("m", 100) + '[model_settings."test/m"]\nmax_tokens = 1000')

    def respond(request):
        tokens = request.body["max_tokens"]
        reply = call("glob", pattern=f"{len(model.requests)}").with_usage(10, tokens)
        return replace(reply, more_usage={"cost": tokens * 0.0003})

    model.respond(respond)

    run = await blitz.run(limits={"max_cost_usd": 1})

    assert (run.reason, len(model.requests)) == ("max_cost", 4)
    assert 0.9 < run.cost_usd <= 1


async def test_a_background_run_waits_for_a_distant_reset_without_its_slot(blitz, model):
    blitz.configure("[blitz]\nmax_background_runs = 1")
    reset = time.time() + 20 * 86400
    said = time.strftime("You will regain access on %Y-%m-%d at %H:%M UTC.", time.gmtime(reset))
    spent = error(400, message=f"You have reached your specified API usage limits. {said}")
    model.script(spent, say("Done."), spent)

    waiting = await blitz.until((await blitz.start(background=True)).id, "waiting", "provider")

    assert (await blitz.run(background=True)).state == "done"
    assert waiting.retry_at.seconds == pytest.approx(reset, abs=120)
    assert "waiting: provider, until " in (await blitz.cli("agents")).out
    assert "It asks for a wait of " in (await blitz.run()).error


async def test_when_every_model_is_out_a_run_waits_for_the_one_that_is_back_first(blitz, model):
    model.script(error(429, 7200), NO_CREDIT)

    run = await blitz.start(background=True, rules={"fallback_models": ["test/b"]})
    run = await blitz.until(run.id, "waiting", "provider")

    assert (run.model, asked(model)) == ("test/m", ["m", "b"])
    assert run.retry_at.seconds == pytest.approx(time.time() + 7200, abs=120)


@pytest.mark.long
async def test_a_switch_holds_across_a_restart(fresh, model):
    model.script(NO_CREDIT, hang(), say("Done."))
    run = (await fresh.cli("--bg", "--fallback-model", "test/b", "go")).out.strip()
    await model.until_requests(2)

    await fresh.cli("daemon", "restart")

    assert ((await fresh.cli("wait", run)).code, asked(model)) == (0, ["m", "b", "b"])
