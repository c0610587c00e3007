import pytest

from tests.support.model_server import break_off, cut, error, hang, say


@pytest.mark.parametrize(
    "fault", [cut("Half an"), break_off("Half an"), error(500)], ids=["cut", "error", "500"]
)
async def test_a_broken_call_is_made_again_and_half_an_answer_is_never_done(blitz, model, protocol, fault):
    model.script(fault, say("The whole answer."))

    run = await blitz.run()

    assert (run.state, run.result, run.turns) == ("done", "The whole answer.", 1)
    assert model.requests[0].body == model.requests[1].body


async def test_a_stream_that_goes_silent_is_given_up(blitz, model, protocol):
    blitz.configure("[blitz]\nmax_retries = 1", provider="stall_timeout = 0.2", protocol=protocol)
    model.script(hang("Half an"), hang("Half an"))

    run = await blitz.run()

    assert (run.state, run.reason, run.result) == ("failed", "model", "")
    assert len(model.requests) == 2


async def test_a_rate_limit_is_waited_out_visibly(blitz, model, protocol):
    model.script(error(429, retry_after=900))
    run = await blitz.start()

    await blitz.until(run.id, "waiting", "provider")

    assert "Trying again in 15m" in (await blitz.cli("logs", run.id)).out
    assert len(model.requests) == 1


async def test_endless_server_errors_exit_1(blitz, model):
    blitz.configure("[blitz]\nmax_retries = 2")
    model.respond(lambda _: error(500, message="The disk is on fire."))

    finished = await blitz.cli("go")

    assert (finished.code, finished.out, len(model.requests)) == (1, "", 3)
    assert "The disk is on fire." in finished.err
    assert "Gave up after 3 tries" in finished.err


async def test_a_refused_key_is_named_but_not_shown_or_retried(blitz, model, protocol):
    blitz.configure(provider='api_key_env = "SHOP_LLM"', protocol=protocol)
    secret = "very-private-0123456789"
    model.script(error(401, message=f"Incorrect key: {secret}"))

    finished = await blitz.cli("go", env={"SHOP_LLM": secret})

    assert (finished.code, len(model.requests)) == (1, 1)
    assert "SHOP_LLM" in finished.err
    assert secret not in finished.err
    stored = [path for path in blitz.home.root.rglob("*") if path.is_file()]
    assert [path for path in stored if secret.encode() in path.read_bytes()] == []


async def test_a_cut_call_counts_against_a_cap_at_its_worst(blitz, model):
    blitz.configure('[pricing."test/m"]\ninput_per_mtok = 1.0\noutput_per_mtok = 100.0')
    model.script(error(500), cut("Half"))

    run = await blitz.run(limits={"max_cost_usd": 0.1})

    assert (run.state, run.reason, len(model.requests)) == ("limited", "max_cost", 2)


@pytest.mark.long
async def test_the_model_process_costs_one_retry_when_it_dies_and_does_not_outlive_the_daemon(fresh, model):
    """OpenAI's default model is one that needs the process."""

    def worker():
        (child,) = (each for each in fresh.installation.daemon.children() if "litellm" in str(each.cmdline()))
        return child

    fresh.home.config.write_text("")
    del fresh.env["BLITZ_MODEL"]
    await fresh.cli("daemon", "start", env={"OPENAI_API_KEY": "the-daemon-s-own"})
    fresh.env |= {"OPENAI_API_KEY": "from-the-shell", "OPENAI_BASE_URL": f"{model.url}/v1"}
    model.script(hang("Half"), say("Whole."), hang("Half"))
    await fresh.until_event((await fresh.start()).id, "delta")
    assert not [name for name in worker().environ() if "API_KEY" in name]

    worker().kill()

    run = await fresh.end("run-1")
    [default] = [each["name"] for each in (await fresh.cli("models", "--json")).json if each["default"]]
    assert (run.result, run.model, run.cost_usd > 0) == ("Whole.", default, True)
    assert model.requests[1].headers["Authorization"] == "Bearer from-the-shell"

    await fresh.until_event((await fresh.start()).id, "delta")
    fresh.installation.daemon.parent().kill()
    fresh.installation.daemon.kill()

    # Only the process holds this stream, and nothing but its exit would close it.
    await model.until_closed()
