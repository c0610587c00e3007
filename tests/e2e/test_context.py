"""What the model is given, and what happens when that grows too large."""

import pytest

from blitz.errors import UsageError
from tests.support.model_server import call, error, hang, say


def window(tokens, more=""):
    return f'{more}\n[model_settings."test/m"]\ncontext_window = {tokens}\n'


def is_summary(request):
    return not request.tools


def working(model, steps, step, summary):
    """Answer summaries with `summary`, and anything else with the next of so many steps."""
    replies = iter([*map(step, range(steps)), say("Done.")])
    model.respond(lambda request: summary if is_summary(request) else next(replies))


async def test_old_output_is_dropped_first_and_the_log_keeps_it(blitz, model, protocol):
    blitz.configure(window(20_000), protocol=protocol)
    model.context_window = 20_000
    for n in range(12):
        blitz.write(f"f{n}", f"content-of-{n}\n" * 200)
    working(model, 12, lambda n: call("read_file", path=f"f{n}"), say("Unused."))

    run = await blitz.run("THE TASK")

    assert run.state == "done"
    assert [each.method for each in await blitz.events(run.id, "context_compacted")] == ["drop_outputs"]
    assert [notice.topic for notice in await blitz.events(run.id, "notice")][:1] == ["context"]
    assert "content-of-0" not in model.requests[-1].text
    assert "content-of-11" in model.requests[-1].text
    assert "content-of-0" in (await blitz.events(run.id, "tool_finished"))[0].output


async def test_history_is_then_summarised_by_the_summarizer_and_the_task_is_kept(blitz, model, protocol):
    blitz.configure(window(20_000, '[blitz]\nsummarizer_model = "test/small"'), protocol=protocol)
    model.context_window = 20_000
    working(
        model, 20, lambda n: call("glob", pattern=f"{n}").with_text(f"musing-{n} " * 400), say("THE GIST")
    )

    run = await blitz.run("THE TASK")

    assert (run.state, run.turns) == ("done", 21)
    assert {request.model for request in model.requests if is_summary(request)} == {"small"}
    last = model.requests[-1].text
    assert ("THE TASK" in last, "THE GIST" in last, "musing-19" in last) == (True, True, True)
    assert "musing-0 " not in last
    assert "summary" in {usage.purpose for usage in await blitz.events(run.id, "usage_recorded")}


@pytest.mark.parametrize("summary", [say(""), error(400)], ids=["empty", "refused"])
async def test_a_small_window_with_huge_results_and_no_summary_ends_by_trimming(blitz, model, summary):
    blitz.configure(window(8192))
    model.context_window = 8192
    step = "seq {} 12000; echo THE END"
    working(
        model, 8, lambda n: call("run_shell_command", command=step.format(n)).with_text("so " * 900), summary
    )

    run = await blitz.run("THE TASK")

    assert run.state == "done"
    assert len(model.requests) <= 2 * 9
    assert max(request.tokens for request in model.requests) <= 8192
    assert "THE TASK" in model.requests[-1].text
    assert "THE END" in model.requests[-1].results[-1]
    assert "apply_patch" not in model.requests[0].offered
    assert "read_file" in model.requests[0].tools


async def test_a_window_smaller_than_believed_is_met_by_compacting(blitz, model, protocol):
    model.context_window = 6000
    working(model, 2, lambda n: call("run_shell_command", command=f"seq {n} 5000"), say("Gist."))

    assert (await blitz.run()).state == "done"


async def test_a_message_that_could_never_fit_is_refused_and_harms_no_run(blitz, model):
    blitz.configure(window(8192))
    model.script(hang())
    run = await blitz.start()

    for attempt in (blitz.start("word " * 20_000), blitz.send(run.id, "word " * 20_000)):
        with pytest.raises(UsageError, match="context_window"):
            await attempt

    assert (await blitz.get(run.id)).state == "running"


async def test_instructions_that_leave_no_room_fail_the_run_without_a_call(blitz, model):
    blitz.configure(window(8192))
    blitz.write("AGENTS.md", "rule " * 6000)

    run = await blitz.run()

    assert (run.state, run.reason, model.requests) == ("failed", "model", [])


@pytest.mark.parametrize(
    ("prompt", "usage"), [("log " * 17_000, None), ("go", (2500, 20_000))], ids=["task", "thought"]
)
async def test_neither_a_long_task_nor_hidden_reasoning_costs_the_model_a_result_that_fits(
    blitz, model, prompt, usage
):
    blitz.configure(window(32_768))
    blitz.write("f", "some text\n" * 100)
    read = call("read_file", path="f")
    model.script(read.with_usage(*usage) if usage else read, say("Done."))

    await blitz.run(prompt)

    assert model.requests[1].results[0].count("some text") == 100


@pytest.mark.long
async def test_instructions_come_outermost_first_and_are_read_for_each_prompt(blitz, model):
    personal = blitz.workspace.parent / "person"
    (personal / ".agents").mkdir(parents=True)
    (personal / ".agents/AGENTS.md").write_text("rule-personal")
    blitz.write("../AGENTS.md", "rule-above")
    blitz.write("AGENTS.md", "rule-root")
    blitz.write("CLAUDE.md", "rule-beside")
    blitz.write("pkg/CLAUDE.md", "rule-pkg")
    blitz.write("other/AGENTS.md", "rule-other")
    model.respond(lambda _: say("Hi."))
    there = {"cwd": blitz.workspace / "pkg", "env": {"HOME": str(personal)}}

    await blitz.cli("one", **there)
    blitz.write("AGENTS.md", b"\xef\xbb\xbfrule-new\r\n")
    await blitz.cli("--continue", "two", **there)

    first, second = ([word for word in r.system.split() if "rule-" in word] for r in model.requests)
    assert first == ["rule-personal", "rule-root", "rule-beside", "rule-pkg"]
    assert second == ["rule-personal", "rule-new", "rule-beside", "rule-pkg"]


async def test_linked_cyclic_and_long_instructions(blitz, model):
    blitz.write("AGENTS.md", "rule-once\n" + "x" * 40_000 + "rule-past-the-cut")
    blitz.write("../private-key", "rule-secret")
    deepest = blitz.workspace / "linked/cycle/leak"
    deepest.mkdir(parents=True)
    (blitz.workspace / "CLAUDE.md").symlink_to("AGENTS.md")
    (blitz.workspace / "linked/CLAUDE.md").symlink_to("../AGENTS.md")
    (deepest.parent / "AGENTS.md").symlink_to("CLAUDE.md")
    (deepest.parent / "CLAUDE.md").symlink_to("AGENTS.md")
    (deepest / "AGENTS.md").symlink_to(blitz.workspace.parent / "private-key")
    model.script(say("Hi."))

    finished = await blitz.cli("go", cwd=deepest)

    assert model.requests[0].system.count("rule-") == 1
    assert finished.err.count("was cut to its first 32 KiB") == 1


async def test_a_mention_attaches_that_file_but_piped_data_attaches_nothing(blitz, model):
    blitz.write("src/a.py", "body-of-a")
    blitz.write("my notes.txt", "body-of-notes")
    blitz.write(".env", "body-of-env")
    model.script(say("Hi."))

    prompt = 'compare @src/a.py, @"my notes.txt" and @src/gone.py; mail me@example.com; `x @property`'
    finished = await blitz.cli(prompt, "-", input="piped @.env")

    text = model.requests[0].text
    assert ("body-of-a" in text, "body-of-notes" in text, "body-of-env" in text) == (True, True, False)
    assert f"{prompt}\n\npiped @.env" in text
    assert finished.err.count("warning") == 1
    assert "@src/gone.py" in finished.err


async def test_a_users_agent_has_its_own_prompt_and_only_its_tools(blitz, model):
    blitz.agent("tiny", "tools: read_file")
    model.script(call("create_file", path="x", content=""), say("Can't."))

    await blitz.cli("--agent", "tiny", "--agency", "low", "--permission-mode", "bypass", "go")

    assert model.requests[0].system.startswith("You are tiny. Take one step at a time.")
    assert model.requests[0].tools == ["read_file", "todo", "exit_plan_mode"]
    assert not (blitz.workspace / "x").exists()
