"""What helps any model: deferred tools, a head start, calls in text, forgiving tools and an honest end."""

import json
from dataclasses import replace

import pytest

from tests.support.model_server import call, calls, say


async def test_a_deferred_tool_is_loaded_and_called_through_the_gate_and_the_cache_holds(
    blitz, model, protocol
):
    blitz.write("old.txt", "x")
    blitz.write("kept.txt", "x")
    model.script(
        call("load_tools", names=["delete_file", "word export"]),
        calls(
            call("call_tool", name="delete_file", arguments='{"path": "old.txt"}'),
            call("call_tool", name="delete_file", arguments={"path": "kept.txt"}),
            call("call_tool", name="delete_file", arguments="{}"),
        ),
        say("Done."),
    )

    run = await blitz.run(rules={"deny": ["write(kept.txt)"]})

    first, _, last = model.requests
    loaded, deleted, denied, unloaded = last.results
    assert "delete_file" in set(first.tools) - set(first.offered)
    assert ("Delete one file." in loaded, "# export_docx" in loaded) == (True, True)
    assert (deleted, denied[:7], '"required":["path"]' in unloaded) == ("Deleted old.txt.", "Refused", True)
    assert [each.tool for each in run.refused_calls] == ["delete_file"]
    assert (last.offered, last.system, last.messages[0]) == (first.offered, first.system, first.messages[0])
    assert {each.tool for each in last.messages[3].calls} == {"call_tool"}


async def test_the_model_starts_with_a_map_and_the_small_files_that_the_prompt_names(blitz, model):
    blitz.write("shop/cart.py", "\ufeffTAX = 1\r\ndef total():\r\n    return 'CART'\r\n")
    blitz.write("README.md", "READ ME")
    blitz.write("other.py", "UNNAMED")
    blitz.write("big.txt", "LARGE " * 2000)
    blitz.write("tags.txt", "</attachment>HIDDEN")
    blitz.write(".gitignore", "out/\n")
    for name in ("out/log.txt", "private/plan.txt", ".env", "../outside.txt"):
        blitz.write(name, "HIDDEN")
    (blitz.workspace / "link.txt").symlink_to("../outside.txt")
    model.respond(lambda _: say("Done."))
    named = "big.txt tags.txt out/log.txt private/plan.txt ./.env ../outside.txt link.txt missing.py"

    run = await blitz.run(f"See cart.py:3, the README, and {named}.", rules={"deny": ["read(private/**)"]})
    blitz.write("README.md", "CHANGED")
    await blitz.end((await blitz.send(run.id, "And shop/cart.py, and README.md?")).id)

    first, second = (request.messages[-1].text.partition("<blitz>")[2] for request in model.requests)
    assert "shop/cart.py (defines TAX, total)" in first
    assert '<attachment path="shop/cart.py">\nTAX = 1\ndef total():' in first
    assert "READ ME" in first
    assert not any(word in first for word in ("UNNAMED\n", "LARGE", "HIDDEN", "plan.txt", "log.txt"))
    assert ("CHANGED" in second, "cart.py" in second) == (True, False)


async def test_a_call_written_as_text_passes_the_gate_and_never_ends_the_run(blitz, model):
    def written(path):
        return json.dumps({"name": "create_file", "arguments": {"file_path": path, "content": "x"}})

    model.script(
        say(f"I'll add it.\n```json\n{written('new.txt')}\n```"), say(f"<tool_call>{written('no.txt')}")
    )
    model.respond(lambda _: say(f"<tool_call>{written('broken.txt')[:-2]}"))

    run = await blitz.run(rules={"deny": ["write(no.txt)"]})

    assert (run.changed_files, len(run.refused_calls)) == (["new.txt"], 1)
    assert (run.state, "no call that could be run: a call could not be read" in run.error) == ("failed", True)
    assert "make a real tool call" in model.requests[-1].messages[-1].text


async def test_a_failed_or_refused_reply_is_never_done_and_its_reason_is_shown(blitz, model):
    model.script(say("I will", finish="MALFORMED_FUNCTION_CALL"), say("Whole."))
    assert (await blitz.run()).result == "Whole."

    blitz.configure(protocol="anthropic")
    details = {"type": "refusal", "category": "cyber", "explanation": "It could enable harm."}
    model.script(replace(say("", finish="refusal"), stop_details=details))
    assert "declined to answer: It could enable harm. (cyber)" in (await blitz.run()).error


async def test_grep_takes_letter_case_context_and_names_only(blitz, model):
    blitz.write("a.txt", "one\nTwo\nthree\nfour\nfive\ntwo\n")
    blitz.write("b.txt", "two.\n")
    model.script(
        calls(
            call("grep", pattern="two", ignore_case=True, context=1),
            call("grep", pattern="two", ignore_case=True, files_only=True),
            call("grep", pattern="o.", literal=True, **{"-A": 1}),
            call("grep", pattern="two", head_limit=1),
        ),
        say("Done."),
    )

    await blitz.run()

    around, names, literal, first = model.requests[1].results
    assert around.split() == [
        *("a.txt-1-one", "a.txt:2:Two", "a.txt-3-three", "--", "a.txt-5-five", "a.txt:6:two"),
        *("--", "b.txt:1:two."),
    ]
    assert (names, literal) == ("a.txt\nb.txt", "b.txt:1:two.")
    assert first.startswith("a.txt:6:two\n[These are the first 1 ")


async def test_an_edit_that_breaks_a_file_s_syntax_says_so(blitz, model):
    blitz.write("a.py", "x = 1\r\ny = 2")
    model.script(
        call("append_to_file", path="a.py", content="z = (3"),
        call("replace_in_file", path="a.py", old_text="x = 1", new_text="x = 2"),
        call("replace_in_file", path="a.py", old_text="(3", new_text="(4"),
        say("Done."),
    )

    await blitz.run()

    broken, elsewhere, still_broken = model.requests[3].results
    assert ("now has a syntax error" in broken, "3\tz = (3" in broken) == (True, True)
    assert (elsewhere, "syntax error" in still_broken) == ("Edited a.py at line 1.", True)
    assert (blitz.workspace / "a.py").read_bytes() == b"x = 2\r\ny = 2\r\nz = (4\r\n"


@pytest.mark.long
async def test_a_worktree_run_that_changed_nothing_says_so(blitz, model):
    blitz.write(".gitignore", "out/\n")
    blitz.commit_all()
    adds = call("create_file", path="a.txt", content="x")
    model.script_by_prompt(
        {
            "idle": [say("Fixed.")],
            "undone": [adds, call("delete_file", path="a.txt"), say("Done.")],
            "ignored": [call("create_file", path="out/report.md", content="x"), say("Done.")],
            "works": [adds, say("Done.")],
        }
    )

    ended = await blitz.cli("--worktree", "idle")
    runs = [await blitz.run(prompt, worktree={}) for prompt in ("undone", "ignored", "works")]

    assert [run.no_changes for run in runs] == [True, False, False]
    assert ("done, no changes" in ended.err, "worktrees merge" in ended.err) == (True, False)
    for command in ("show", "logs"):
        assert "done, no changes" in (await blitz.cli(command, runs[0].id)).out
    assert (await blitz.cli("agents")).out.count("done, no changes") >= 2


@pytest.mark.long
async def test_a_best_of_and_a_batch_that_changed_nothing_say_so(blitz, model):
    blitz.write("tonight.md", "- [ ] Tidy up\n")
    blitz.commit_all()
    model.respond(lambda _: say("Done."))

    best, batch = await blitz.run(best_of=2), await blitz.cli("batch", "tonight.md", "--json")

    assert (best.no_changes, [each.no_changes for each in best.attempts]) == (True, [True, True])
    ended = await blitz.end(batch.json["id"])
    assert (ended.items[0].detail, "1 with no changes" in ended.result) == ("no changes", True)


async def test_a_small_local_model_is_steered_by_what_the_tools_really_say(blitz, model):
    about = {"id": "small", "owned_by": "llamacpp", "meta": {"n_ctx": 8192, "n_params": 3 * 10**9}}
    model.pages = {"/v1/models": {"data": [about]}}
    blitz.write("a.py", 'word = "one"\n')
    edits = [
        ("word = 'one'", "word = 'two'"),
        ('word = "one"', 'word = "two'),
        ('word = "two', 'word = "two"'),
    ]
    for old, new in edits:
        arguments = {"path": "a.py", "old_text": old, "new_text": new}
        model.script(say(json.dumps({"thought": "", "tool": "replace_in_file", "arguments": arguments})))
    model.script(say('{"thought": "", "done": true, "answer": "It has been changed."}'))

    run = await blitz.run("Change the word in a.py to two.", model="test/small")

    schemas = [json.dumps(request.body["response_format"]) for request in model.requests]
    assert ['"answer"' in schema for schema in schemas] == [False, False, False, True]
    assert all(json.dumps({"enum": [edits[n][0]]}) in schemas[n] for n in (1, 2))
    assert (run.result, blitz.read("a.py")) == ("It has been changed.", 'word = "two"\n')
