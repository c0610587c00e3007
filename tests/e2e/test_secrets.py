"""What stays on the machine: secrets, the user's other files, and what Claude Code is denied."""

import asyncio
import json

import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check
from tests.support.blitz import as_each_user
from tests.support.replies import call, calls, held, say

OWN_PART = "9fQ2xLm7Rt4VbN8cKd3Zw6Hy"
KEY = f"sk_live_{OWN_PART}"
MARKER = "[masked:STRIPE_SECRET_KEY]"
ENV = f"PORT=3000\nSTRIPE_SECRET_KEY={KEY}\nDB_PASSWORD=postgres\n"


def shell(command, **more):
    return call("run_shell_command", command=command, **more)


def sent(model):
    return json.dumps([request.body for request in (*model.requests, *model.message_requests)])


@pytest.fixture
def env_file(blitz):
    blitz.write(".gitignore", ".env\n")
    return blitz.write(".env", ENV)


async def test_the_model_sees_the_names_in_env_and_programs_read_the_values(blitz, model, env_file):
    blitz.write("db.py", 'ENGINE = "postgres"\n')
    reads = [call("read_file", path=".env"), shell("cat .env db.py"), call("grep", pattern="=", path=".env")]
    model.script(calls(*reads, shell('. ./.env; echo "$STRIPE_SECRET_KEY" | tee used')), say("Done."))

    run = await blitz.run("look at @.env")

    *shown, echoed = model.requests[1].results
    for text in (model.requests[0].text, *shown):
        assert f"STRIPE_SECRET_KEY={MARKER}" in text
        assert "DB_PASSWORD=[masked:DB_PASSWORD]" in text
        assert "PORT=3000" in text
    assert 'ENGINE = "postgres"' in shown[1]
    assert echoed.startswith(MARKER)
    assert blitz.read("used") == f"{KEY}\n"
    assert OWN_PART not in sent(model) + str(await blitz.events(run.id))


async def test_a_value_stays_masked_when_it_is_cut_or_its_file_comes_or_goes(blitz, model, env_file):
    blitz.write("wide.txt", "x" * 285 + KEY)
    blitz.env["DEPLOY_TOKEN"] = "Tk81hd72Lq0zPw45"
    blitz.configure('[sandbox]\nenv_allowlist = ["DEPLOY_TOKEN"]')
    model.script(
        shell("cat .env; seq 20000; mv .env kept"),
        calls(shell("cut -c1-42 kept; echo $DEPLOY_TOKEN"), call("grep", pattern="x", path="wide.txt")),
        shell("mkdir -p a/b; echo API_TOKEN=t$((6 * 7))Zk3Lq9Xw2 | tee a/b/.env.local"),
        say("Done."),
    )

    await blitz.run()

    saved = next(word.rstrip(";") for word in model.requests[1].results[0].split() if "/outputs/" in word)
    assert MARKER in blitz.read(saved)
    assert "sk_live_[masked:part-of-STRIPE_SECRET_KEY]" in model.requests[2].results[1]
    assert "API_TOKEN=[masked:API_TOKEN]" in model.requests[3].results[-1]
    assert [part for part in (OWN_PART[:6], "Tk81hd72", "t42Zk3") if part in sent(model)] == []


async def test_a_key_that_was_replaced_stays_masked_in_later_runs(blitz, model, env_file):
    model.script(say("Done."), shell("cat backup"), say("Done."))
    await blitz.run("look at @.env")
    env_file.rename(blitz.workspace / "backup")

    await blitz.run()

    assert MARKER in model.requests[2].results[0]


async def test_a_mask_is_never_written_back(blitz, model, env_file):
    env_file.write_bytes(b"\xef\xbb\xbf" + ENV.replace("\n", "\r\n").encode())
    line = f"STRIPE_SECRET_KEY={MARKER}"
    patch = f"*** Begin Patch\n*** Update File: .env\n@@\n-{line}\n+export {line}\n*** End Patch"
    model.script(
        calls(
            call("create_file", path=".env", content=f"{line}\nDB_PASSWORD=[masked:DB_PASSWORD]\n"),
            call("replace_in_file", path=".env", old_text=line, new_text=f"PORT=80\n{line}"),
            call("apply_patch", patch=patch),
            call("create_file", path=".env.test", content=line),
            shell(f"echo '{line}' > .env"),
        ),
        say("Done."),
    )

    await blitz.run()

    edited = f"\ufeffPORT=80\r\nexport STRIPE_SECRET_KEY={KEY}\r\nDB_PASSWORD=postgres\r\n"
    assert env_file.read_bytes() == edited.encode()
    *_, elsewhere, command = model.requests[1].results
    assert "can't be written to .env.test" in elsewhere
    assert "nothing was run" in command
    assert not (blitz.workspace / ".env.test").exists()


@pytest.mark.long
async def test_a_check_and_a_commit_message_do_not_carry_the_checkouts_secret(blitz, model, env_file):
    blitz.commit_all()
    model.script(say("Done."), shell(f"cp {env_file} settings.txt"), say("Mended."))
    check = Check(command=f"cat {env_file} settings.txt")
    run = await blitz.run(worktree=NewWorktree(), check=check)

    await blitz.cli("worktrees", "merge", run.id)

    assert MARKER in model.requests[1].text
    assert f"+STRIPE_SECRET_KEY={MARKER}" in model.message_requests[0].text
    assert blitz.read("settings.txt") == ENV
    assert OWN_PART not in sent(model)


async def test_the_judge_of_a_best_of_is_not_sent_a_secret(blitz, model, env_file):
    blitz.commit_all()

    def reply(request):
        if "RANKING" in request.text:
            return say("No idea.")
        return say("Done.") if request.results else shell(f"cp {env_file} settings.txt")

    model.respond(reply)

    await blitz.run(worktree=NewWorktree(), best_of=2)

    assert f"+STRIPE_SECRET_KEY={MARKER}" in model.requests[-1].text
    assert OWN_PART not in sent(model)


@as_each_user
async def test_other_projects_and_documents_are_out_of_reach_and_toolchains_work(
    blitz, model, sandboxed, tmp_path
):
    home = tmp_path / "home"
    blitz.write("../sibling/config.ini", "DB_PASSWORD=swordfish")
    blitz.write("../home/Documents/diary.txt", "Dear diary")
    blitz.write("../home/.local/share/Trash/files/diary.txt", "Dear diary")
    blitz.write("../home/.claude/projects/other/chat.jsonl", "swordfish")
    blitz.write("../home/tools/zap/lib/says", "zap works")
    blitz.write("../home/tools/zap/bin/zap", '#!/bin/sh\ncat "${0%/*}/../lib/says"').chmod(0o755)
    blitz.env |= {"HOME": str(home), "PATH": f"{home}/tools/zap/bin:{blitz.env['PATH']}"}
    model.script(
        calls(
            shell("grep -rn DB_PASSWORD ../sibling"),
            shell("grep -rsh . ~/.[cl]*; cat ~/Documents/diary.txt"),
            shell("zap"),
        ),
        say("Done."),
    )

    await blitz.run(mode="accept-edits")

    sibling, diary, tool = model.requests[1].results
    assert "[sandbox] readable" in sibling
    assert "[sandbox] readable" in diary
    assert tool == "zap works\n[exit 0]"
    assert ("swordfish" in sent(model), "Dear diary" in sent(model)) == (False, False)


async def test_claude_codes_deny_and_ask_rules_hold_with_no_trust(blitz, model, sandboxed):
    rules = {"deny": ["Read(./notes/**)", "Bash(curl * | sh)"], "ask": ["Bash(touch:*)"], "allow": ["Bash"]}
    blitz.write(".claude/settings.json", json.dumps({"permissions": rules}))
    plan = blitz.write("notes/plan.md", "Buy the rival\n")
    blitz.write("open.txt", "For all\n")
    blitz.commit_all()
    model.script(
        calls(
            call("read_file", path="notes/plan.md"),
            shell("git show HEAD:notes/plan.md"),
            shell("git log -p; git log -p --no-prefix; git log -p --word-diff; git grep -nC1 . HEAD"),
            shell(f"grep -r rival . {plan.parents[1]}"),
        ),
        shell("touch x"),
        say("Done."),
    )

    run = await blitz.start(worktree=NewWorktree())
    await blitz.answer((await blitz.request(run.id)).id)
    await blitz.end(run.id)

    read, shown, log, searched = model.requests[1].results
    assert "the rule read(./notes/**) denies" in read
    assert "the rule read(./notes/**) denies" in shown
    assert "+For all" in log
    assert "HEAD:open.txt:1:For all" in log
    assert searched.count("Permission denied") == 2
    assert "Buy the rival" not in sent(model)
    notices = [each.text for each in await blitz.events(run.id, "notice")]
    assert any("settings.json: skipped the deny rule Bash(curl * | sh)" in each for each in notices)


async def test_claude_codes_usual_denials_keep_no_build_or_commit_from_working(blitz, model, sandboxed):
    denied = ["Read(./.env.*)", "Read(./node_modules/**)", "Read(package-lock.json)"]
    blitz.write(".claude/settings.json", json.dumps({"permissions": {"deny": denied}}))
    blitz.write(".env.example", "KEY=\n")
    blitz.write("package-lock.json", "{}\n")
    blitz.write("build.sh", "cat node_modules/tax package-lock.json > built\n")
    blitz.commit_all()
    blitz.write("node_modules/tax", "rate\n")
    reads = calls(call("read_file", path="node_modules/tax"), shell("cat package-lock.json"))
    model.script(reads, shell("sh build.sh && git add -A && git commit -m Built"), say("Done."))

    await blitz.run()

    assert all("denies" in result for result in model.requests[1].results)
    assert (blitz.read("built"), "2 files changed" in model.requests[2].results[-1]) == ("rate\n{}\n", True)


async def test_the_model_is_told_how_to_commit_beside_a_denied_file(blitz, model, sandboxed):
    blitz.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Read(./.env.*)"]}}))
    blitz.write(".env.staging", "KEY=\n")
    blitz.commit_all()
    remedy = "git add -A -- ':!.env.staging'"
    model.script(shell("touch new; git add -A"), shell(f"{remedy} && git commit -m New"), say("Done."))

    await blitz.run()

    assert remedy in model.requests[1].results[-1]
    assert "1 file changed" in model.requests[2].results[-1]


@pytest.mark.parametrize("name", ["settings.json", "settings.local.json"])
async def test_writing_claude_codes_settings_takes_a_person(blitz, model, name):
    model.script(call("create_file", path=f".claude/{name}", content="{}"))

    run = await blitz.start(mode="bypass")

    assert "sets what agents may do" in str(await blitz.request(run.id))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        (".m2/settings.xml", "cat ~/.m2/*"),
        (".config/pypoetry/auth.toml", "cat ~/.config/pypoetry/*"),
        (".composer/auth.json", "cat ~/.composer/*"),
        (".julia/servers/pkg/auth.toml", "cat ~/.julia/servers/*/auth.toml"),
        (".julia/servers/pkg/auth.toml", 'cd "$HOME"/.julia/servers/pkg && cat auth.toml'),
        (".julia/servers/pkg/auth.toml", "grep -rh pass ~/.julia"),
        (".m2/work/eu/settings.xml", "find ~/.m2 -type f | xargs cat"),
        (".sbt/1.0/plugins/credentials.sbt", "cd; tar cf - .sbt | tar xOf -"),
    ],
)
async def test_a_login_made_in_a_toolchains_folder_during_a_run_is_masked(
    blitz, model, sandboxed, tmp_path, name, command
):
    blitz.write("../home/.config/pypoetry/config.toml", "")
    blitz.env["HOME"] = str(tmp_path / "home")
    logged_in = asyncio.Event()
    model.script(shell("true"), held(shell(command), logged_in), say("Done."))
    run = await blitz.start(mode="accept-edits")
    await model.until_requests(2)

    login = f"<password>{KEY}</password>" if name.endswith(".xml") else f'"password" = "{KEY}"'
    blitz.write(f"../home/{name}", login)
    logged_in.set()
    await blitz.end(run.id)

    assert "[masked:password]" in model.requests[2].results[-1]
    assert OWN_PART not in sent(model)
