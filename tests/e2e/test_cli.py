import asyncio
import re
import signal

import click
import pytest

from blitz.errors import UnavailableError
from blitz.v1.run_service_pb2 import GetRunRequest
from blitzctl.connection.client import Client
from blitzctl.main import Commands
from tests.support.blitz import finish
from tests.support.model_server import call, error, hang, held, say

RUN_FIELDS = (
    "id session parent agent model state reason error prompt result turns input_tokens output_tokens "
    "cost_usd workspace worktree branch created_at ended_at"
)
HEAVY = {"pydantic", "litellm", "blitzd", "prompt_toolkit"}
NOT_FOR_RUNS = {*HEAVY, "rich", "packaging", "difflib", "shutil", "blitz.v1.agent_service_pb2"}


async def test_piped_stdout_is_the_final_answer_alone(blitz, model):
    model.script(call("list_files").with_text("Let me look."), say("The answer.", chunks=3))

    finished = await blitz.cli("go")

    assert (finished.code, finished.out) == (0, "The answer.\n")
    assert re.fullmatch(r"Let me look\.\n  ✓ list_files .*\nrun-\d+ done · 2 turns · .*\n", finished.err)


async def test_json_has_every_field_with_numbers_as_numbers(blitz, model):
    model.script(say("Hi.", usage=(10, 0)))

    run = (await blitz.cli("--output-format", "json", "-", input="from stdin")).json

    assert set(RUN_FIELDS.split()) <= set(run)
    assert (run["prompt"], run["state"], run["input_tokens"]) == ("from stdin", "done", 10)
    assert [run[name] for name in ("parent", "reason", "error", "cost_usd", "worktree")] == [None] * 5
    assert run["workspace"] == str(blitz.workspace)
    assert (await blitz.cli("show", run["session"], "--json", program="blitzctl")).json == run
    first = (await blitz.cli("logs", run["id"], "--json")).lines[0]
    assert list(first)[:5] == ["seq", "session", "run", "type", "time"]


async def test_wait_and_attach_exit_with_the_runs_codes(blitz, model):
    model.script(say("Fine."), call("list_files"), error(400), hang())
    done = await blitz.run()
    limited = await blitz.run(limits={"max_turns": 1})
    failed = await blitz.run()
    stopped = await blitz.start()
    await model.until_requests(4)
    too_soon = await blitz.cli("wait", done.id, stopped.id, "--timeout", "0.1s")
    assert (too_soon.code, f"{stopped.id} did not end" in too_soon.err) == (1, True)
    await blitz.cli("stop", stopped.id)

    runs = [done, limited, failed, stopped]
    assert [(await blitz.cli("attach", run.id)).code for run in runs] == [0, 3, 1, 130]
    at_once = await blitz.cli("wait", done.id, limited.id, "--timeout", "0")
    assert (at_once.code, at_once.out.startswith(f"{done.id} done")) == (3, True)
    everything = await blitz.cli("wait", *(run.id for run in runs), "--json")
    assert (everything.code, [run["id"] for run in everything.json]) == (1, [run.id for run in runs])


async def test_resume_alone_grants_the_used_up_turns_again(blitz, model):
    model.script(call("list_files"), say("Done."))
    limited = await blitz.cli("--max-turns", "1", "--json", "go")

    resumed = await blitz.cli("resume", limited.json["id"])

    assert (limited.code, f"blitz resume {limited.json['id']}" in limited.err) == (3, True)
    assert (resumed.code, resumed.out) == (0, "Done.\n")


@pytest.mark.parametrize(("sent", "state"), [(signal.SIGINT, "stopped"), (signal.SIGHUP, "done")])
async def test_an_interrupt_stops_a_foreground_run_and_a_hangup_does_not(blitz, model, sent, state):
    go = asyncio.Event()
    model.script(held(say("Done."), go))
    client = await blitz.spawn("--conversation", f"signal-{sent}", "go")
    await model.until_requests(1)

    client.send_signal(sent)
    finished = await finish(client)
    go.set()

    assert (await blitz.end(f"signal-{sent}")).state == state
    assert finished.code == (130 if sent == signal.SIGINT else -sent)


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["agnets"], 2, "Did you mean `blitz agents`?"),
        (["agnets", "--all"], 2, "Did you mean `blitz agents`?"),
        (["--bg", "inbx"], 2, "Did you mean `blitz inbox`?"),
        (["fix", "the", "bug"], 2, 'in quotes: "fix the bug"'),
        (["merge"], 2, "blitz worktrees merge"),
        (["--timeout", "30", "min"], 2, "the unit of --timeout"),
        (["--allow", "shell(a && b)", "go"], 2, "one command"),
        (["show", "1"], 1, "Did you mean run-1?"),
        ([], 2, "there is no prompt"),
        ([" "], 2, "the prompt is empty"),
        (["--timeout", "soon", "go"], 2, "like 90s, 30m or 1h30m"),
        (["--max-cost-usd", "nan", "go"], 2, "must be more than 0"),
        (["--agent", "nobody", "go"], 2, "no agent nobody"),
        (["--model", "sonnet", "go"], 2, "provider/model"),
        (["--continue", "go"], 1, "no session to continue"),
        (["--conversation", "run-1", "go"], 2, "looks like an id"),
        (["show", "run-99999"], 1, "no run run-99999."),
        (["approve", "req-99999"], 1, "no request req-99999."),
    ],
)
async def test_an_error_is_one_line_with_its_cause(blitz, args, code, said):
    finished = await blitz.cli(*args)

    assert (finished.code, finished.out) == (code, "")
    assert re.fullmatch(r"error: .*\n", finished.err)
    assert said in finished.err


async def test_a_prompt_over_8_mib_is_refused(blitz):
    finished = await blitz.cli("read this", "-", input="x" * 8 * 2**20)

    assert (finished.code, "over 8 MiB" in finished.err) == (2, True)


async def test_with_no_model_it_says_how_to_get_one(blitz):
    del blitz.env["BLITZ_MODEL"]
    blitz.home.config.write_text("")

    finished = await blitz.cli("--bg", "go")

    assert (finished.code, "blitz auth set" in finished.err) == (2, True)
    assert (await blitz.cli("doctor")).code == 1


async def test_no_escape_sequence_reaches_the_output(blitz, model):
    evil = "\x1b]0;title\x07\x1b[31m\x9b2J\u202e[bold]"
    model.script(call("run_shell_command", command=f"touch {evil}").with_text(evil), say(evil))
    run = await blitz.start(evil, mode="default")
    request = await blitz.request(run.id)
    shown = [await blitz.cli("inbox"), await blitz.cli("inbox", "--json")]
    await blitz.answer(request.id, "denied", text=evil)
    await blitz.end(run.id)

    commands = [["agents"], ["show", run.id], ["logs", "-v", run.id], ["sessions", "list"]]
    shown += [await blitz.cli(*command) for command in [*commands, ["sessions", "export", run.id]]]

    for each in shown:
        assert "[bold]" in each.out
        assert not re.search("[\x1b\x07\x9b\u202e]", each.out + each.err)


async def test_a_second_run_in_the_same_checkout_is_warned(blitz, model):
    model.respond(lambda _: hang())
    first = await blitz.start()

    second = await blitz.cli("--bg", "go")
    reader = await blitz.cli("--bg", "--permission-mode", "plan", "go")

    assert f"{first.id} is also at work in this checkout" in second.err
    assert "--worktree" in second.err
    assert "warning" not in reader.err


@pytest.mark.long
async def test_agents_lists_the_live_runs_and_the_last_twenty_others(fresh):
    fresh.write("slow.yaml", "- {text: Done., delay: 600}")
    fresh.write("quick.yaml", "- Done.")
    await fresh.cli("daemon", "start")
    live = await fresh.start(model="script/slow.yaml")
    ended = [(await fresh.run(model="script/quick.yaml")).id for _ in range(21)]

    listed = [run["id"] for run in (await fresh.cli("agents", "--json")).json]
    everything = [run["id"] for run in (await fresh.cli("agents", "--all", "--json")).json]

    assert listed == [*reversed(ended[1:]), live.id]
    assert ended[0] in everything


async def test_a_session_is_chosen_by_workspace_id_or_name_and_stays_in_its_workspace(blitz, model, tmp_path):
    model.respond(lambda _: say("Hi."))
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()

    async def run(*flags, **options):
        return (await blitz.cli("--json", *flags, "go", **options)).json

    named = await run("--conversation", "chosen")
    other = await run("--dir", str(elsewhere))
    continued = await run("--continue")
    resumed = await run("--resume", named["id"], cwd=elsewhere)

    assert other["workspace"] == str(elsewhere.resolve())
    assert named["session"] == continued["session"] == resumed["session"] != other["session"]
    assert resumed["workspace"] == named["workspace"]
    assert (await blitz.get("chosen")).id == resumed["id"]


async def test_dir_chooses_the_workspace_of_a_command(blitz):
    async def there(*args):
        return await blitz.cli(*args, "--dir", str(blitz.workspace), "--json", cwd="/")

    await there("config", "set", "--workspace", "max_turns", "7")
    await there("memory", "add", "Tabs, here.")

    assert (await blitz.cli("config", "get", "max_turns")).out == "7\n"
    assert (await there("memory", "list")).json[0]["workspace"] == str(blitz.workspace)
    assert (await there("trust")).json["workspace"] == str(blitz.workspace)


async def test_a_key_is_refused_rather_than_cut(fresh):
    finished = await fresh.cli("auth", "set", "openai", input="k" * (2**16 + 1))

    assert (finished.code, "far more than a key" in finished.err) == (2, True)


async def test_sessions_are_renamed_exported_and_deleted_only_when_asked(blitz, model):
    model.script(say("Old answer."), say("Kept answer."), hang())
    old, kept, live = await blitz.run("old"), await blitz.run("kept"), await blitz.start()

    await blitz.cli("sessions", "rename", kept.session, "keeper")
    clash = await blitz.cli("sessions", "rename", old.session, "keeper")
    refused = await blitz.cli("sessions", "rm", live.session)
    unconfirmed = await blitz.cli("sessions", "prune", "--older-than", "0s")
    would_go = (await blitz.cli("sessions", "prune", "--older-than", "0s", "-n", "--yes", "--json")).json
    assert old.session in [session["id"] for session in would_go]
    assert (await blitz.cli("sessions", "show", old.session, "--json")).json["runs"] == [old.id]
    await blitz.cli("sessions", "prune", "--older-than", "0s", "--yes")

    assert (clash.code, refused.code, unconfirmed.code) == (1, 1, 2)
    left = {session["id"] for session in (await blitz.cli("sessions", "list", "--json")).json}
    assert (old.session in left, kept.session in left, live.session in left) == (False, True, True)
    assert "> kept\n\nKept answer." in (await blitz.cli("sessions", "export", "keeper")).out


@pytest.mark.parametrize(
    ("args", "unloaded"),
    [
        (["--help"], {"grpc", "pydantic", "litellm"}),
        (["--version"], {"grpc", "pydantic", "litellm"}),
        (["daemon", "--help"], {"grpc", "pydantic", "litellm"}),
        (["go on"], NOT_FOR_RUNS),
        (["--bg", "go on"], {*NOT_FOR_RUNS, "blitzctl.following"}),
        (["agents"], NOT_FOR_RUNS),
        *((args, HEAVY) for args in (["config", "show"], ["models"], ["doctor"])),
    ],
)
async def test_heavy_modules_stay_unloaded(blitz, model, args, unloaded):
    model.respond(lambda _: say("Hi."))

    finished = await blitz.cli(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})

    loaded = {line.rpartition("|")[2].strip() for line in finished.err.splitlines()}
    loaded |= {name.partition(".")[0] for name in loaded}
    assert (finished.code, "click" in loaded) == (0, True)
    assert loaded & unloaded == set()


def test_a_service_that_is_first_used_after_closing_is_refused(blitz):
    with Client(blitz.home) as client:
        pass

    with pytest.raises(UnavailableError, match="is closed"):
        client.call(client.runs.GetRun, GetRunRequest(id="run-1"))


def test_every_command_has_help_with_examples():
    def every(group):
        context = click.Context(group)
        for name in group.list_commands(context):
            yield (command := group.get_command(context, name))
            if isinstance(command, click.Group):
                yield from every(command)

    commands = list(every(Commands()))

    assert len(commands) > 30
    assert [each.name for each in commands if not each.help or "Examples" not in (each.epilog or "")] == []


async def test_the_shell_completes_commands_flags_and_ids(blitz, model):
    model.script(say("Hi."))
    run = await blitz.run()

    async def complete(line):
        env = {"_BLITZ_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return [item.partition(",")[2] for item in (await blitz.cli(env=env)).out.split()]

    assert await complete("blitz att") == ["attach"]
    assert await complete("blitz --perm") == ["--permission-mode"]
    assert await complete("blitz --permission-mode by") == ["bypass"]
    assert run.id in await complete("blitz show run")
    assert "_BLITZCTL_COMPLETE" in (await blitz.cli("completion", "zsh")).out


async def test_piped_data_that_would_go_unread_is_pointed_out(blitz, model):
    model.script(say("Hi."))
    with blitz.write("diff", "some data").open() as data:
        finished = await finish(await blitz.spawn("go", stdin=data))

    assert "stdin is not read" in finished.err


async def test_show_tells_of_a_message_unread_in_the_first_turn_but_not_of_the_prompt(blitz, model):
    model.script(hang())
    steered = await blitz.start()
    await model.until_requests(1)
    await blitz.send(steered.id, "one more thing")
    queued = await blitz.start(after=steered.id)
    await blitz.stop(queued.id)
    await blitz.stop(steered.id)

    assert "never read 1 message" in (await blitz.cli("show", steered.id)).out
    assert "never read" not in (await blitz.cli("show", queued.id)).out
