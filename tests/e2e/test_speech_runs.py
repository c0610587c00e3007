from tests.support.scripts import script, using


async def test_speech_takes_a_trusted_setting_and_its_refusal_ends_no_run(blitz):
    model = script(blitz, [using("generate_audio", text="Hello", output="a.mp3"), {"text": "Done."}])
    setting = '[blitz]\nspeech_model = "test/say"\n'
    blitz.write(".blitz/settings.toml", setting)

    untrusted = await blitz.run(model=model)
    (system,) = await blitz.events(untrusted.id, "system_changed")
    assert "generate_audio" not in [tool.name for tool in system.tools]

    blitz.configure(f'{setting}[pricing."test/say"]\ninput_per_mchar = 1e6')
    run = await blitz.run(model=model, limits={"max_cost_usd": 1})
    (result,) = await blitz.events(run.id, "tool_finished")
    assert f"it costs $5.0000. Another call to the model could pass the cost cap of {run.id}" in result.output
    assert (run.state, run.charged_usd) == ("done", 0)
