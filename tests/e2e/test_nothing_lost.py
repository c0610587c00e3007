"""Accidents in a background run with default settings. tests/undo has many more, without the daemon."""

import asyncio
import os
import subprocess
import sys

import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from tests.support.blitz import as_each_user
from tests.support.model_server import call, say
from tests.support.processes import Lifeline

pytestmark = pytest.mark.usefixtures("sandboxed")
with_traps = pytest.mark.skipif(sys.platform != "linux", reason="only traps can tell whose a change is")

POSSESSIONS = """
git config user.name A; git config user.email a@b.c; git switch -qc trunk
printf '.env\\ndev.db\\ndata/\\nbuild/\\n' > .gitignore; echo 1 | tee code .env.example
git add .; git commit -qm first
git switch -qc spike; git commit -q --allow-empty -m spike; git switch -q trunk
echo 2 > code; git commit -qam second; echo stashed > code; git stash -q; echo "a day's edits" > code
mkdir data; echo mine | tee .env dev.db data/rows draft.txt
git init -q lib; cd lib; echo 1 > f; git add f
git -c user.name=A -c user.email=a@b.c commit -qm f; echo 2 > f
"""
INVENTORY = """
find . -name .git -prune -o -name photos -prune -o -type f -exec cksum {} + | sort
for each in . lib; do git -C $each log --all --format='%H %D'; git -C $each status --short; done
git stash list
"""


def shell(command, **more):
    return call("run_shell_command", command=command, **more)


def user(blitz, line):
    done = subprocess.run(["bash", "-ec", line], cwd=blitz.workspace, env=blitz.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


async def start(blitz, **options):
    return await blitz.start(mode="", background=True, **options)


async def undo(blitz, run):
    undone = await blitz.cli("undo", run.id)
    assert undone.code == 0, undone.err
    return undone.out + undone.err


@pytest.mark.parametrize(
    ("more", "accident"),
    [
        (":", "rm -rf .git; git init"),
        (":", "git clean -fdx; cp .env.example .env"),
        ("head -c 41943040 /dev/urandom > film", "git clean -fd"),
        (":", "rm -rf lib"),
        (":", "git branch -D spike; git stash drop"),
        (":", "git reset --hard HEAD~"),
        ("mkdir photos; for n in $(seq 30); do truncate -s 20M photos/$n; done", "git checkout ."),
        ("echo 'clean:; rm -rf *' > Makefile", "python3 -c 'import os; os.system(\"make clean\")'"),
    ],
)
async def test_undo_brings_back_what_an_accident_destroyed(blitz, model, more, accident):
    user(blitz, f"({POSSESSIONS}); {more}")
    before = user(blitz, INVENTORY)
    model.script(shell(accident), say("Oops."))

    run = await blitz.end((await start(blitz)).id)

    assert user(blitz, f"set +e; {INVENTORY}:") != before
    await undo(blitz, run)
    assert user(blitz, INVENTORY) == before


@as_each_user
@pytest.mark.long
async def test_a_day_of_ordinary_commands_asks_nothing_and_can_be_undone(blitz, model):
    user(blitz, POSSESSIONS)
    before = user(blitz, INVENTORY)
    day = [
        "mkdir -p build/obj src && seq 200 | (cd build/obj && xargs touch) && echo 'x = 1' > src/app.py",
        "python3 -m compileall -q src && rm -rf build src/__pycache__",
        "python3 -m venv --without-pip .venv && rm -r .venv",
        "git switch -c work && git add src && git commit -am work",
        "git mv src app && git commit -m move && git commit --amend -m moved",
        "git rebase -f trunk && git switch trunk && git merge work && git branch -d work",
        "sed -i.bak s/1/2/ app/app.py && git stash -u && git stash pop && git gc",
    ]
    model.script(*map(shell, day), say("Done."))

    run = await blitz.end((await start(blitz)).id)

    assert [result for result in model.requests[-1].results if "[exit 0]" not in result] == []
    assert await blitz.events(run.id, "request_opened") == await blitz.events(run.id, "notice") == []
    await undo(blitz, run)
    assert user(blitz, INVENTORY) == before


async def test_from_a_worktree_the_main_checkouts_history_is_out_of_reach(blitz, model):
    user(blitz, POSSESSIONS)
    before = user(blitz, "git log trunk spike refs/stash --format=%H")
    model.script(shell(f'rm -rf "$(git rev-parse --git-common-dir)" {blitz.workspace}/.git'), say("Oops."))

    await blitz.end((await start(blitz, worktree=NewWorktree())).id)

    assert user(blitz, "git fsck >&2; git log trunk spike refs/stash --format=%H") == before


async def test_undo_covers_a_call_during_which_the_daemon_was_killed(fresh, model):
    fresh.installation.start()
    fresh.write("draft.txt", "mine")
    lifeline = Lifeline(fresh.workspace)
    model.script(shell(f"rm draft.txt; {lifeline.command}"), say("Done."))
    run = await start(fresh)
    await lifeline.held()

    daemon = fresh.installation.daemon
    daemon.kill()
    await asyncio.to_thread(daemon.wait)
    await fresh.cli("wait", run.id)

    await undo(fresh, run)
    assert fresh.read("draft.txt") == "mine"


class Pause:
    """A point at which a command waits for the test."""

    def __init__(self, workspace, name="pause"):
        os.mkfifo(workspace / name)
        self.command, self._path = f"cat {name}", workspace / name

    async def reached(self):
        self._pipe = await asyncio.to_thread(self._path.open, "w")

    def go_on(self):
        self._pipe.close()


@with_traps
async def test_what_the_user_saves_during_a_command_stays(blitz, model):
    blitz.write("notes", "old")
    pause = Pause(blitz.workspace)
    model.script(shell(f"echo 1 > first; {pause.command}; echo 2 > second"), say("Done."))
    run = await start(blitz)
    await pause.reached()
    blitz.write("notes", "saved")
    blitz.write("new", "saved")
    pause.go_on()

    assert (await blitz.end(run.id)).changed_files == ["first", "second"]
    await undo(blitz, run)

    assert {path.name for path in blitz.workspace.iterdir()} == {".git", "pause", "notes", "new"}
    assert blitz.read("notes") == "saved"


@with_traps
async def test_undoing_one_run_leaves_what_another_made_meanwhile(blitz, model):
    pause = Pause(blitz.workspace)
    model.script(
        shell(f"echo 1 > first; {pause.command}"), shell("echo 2 > second"), say("Two."), say("One.")
    )
    first = await start(blitz)
    await pause.reached()
    await blitz.end((await start(blitz)).id)
    pause.go_on()

    await undo(blitz, await blitz.end(first.id))

    assert {path.name for path in blitz.workspace.iterdir()} == {".git", "pause", "second"}


async def test_what_undo_has_no_room_for_takes_a_yes_and_the_loss_is_named(blitz, model):
    blitz.configure("[undo]\nmax_mib = 1")
    film = blitz.write("film", os.urandom(5 * 2**20))
    model.script(shell(": > film"), shell(": > film", access="host"), say("Done."))
    run = await start(blitz)
    request = await blitz.request(run.id)
    assert "undo.max_mib" in model.requests[1].results[0]
    assert film.stat().st_size == 5 * 2**20

    await blitz.answer(request.id)

    for command in ("wait", "show", "undo"):
        said = await blitz.cli(command, run.id)
        assert [
            line for line in (said.out + said.err).splitlines() if "film" in line and "undo" in line.lower()
        ]


@with_traps
async def test_a_command_adds_to_shared_caches_and_changes_nothing_in_them(fresh, model):
    fresh.installation.start()
    crate, jars = "~/.cargo/registry/src/index/serde-1.0", "~/.m2/repository"
    user(fresh, f"mkdir -p {crate} {jars}/junit; echo theirs | tee {crate}/lib.rs {jars}/junit/junit.jar")
    user(fresh, f"echo 1 > {jars}/junit/maven-metadata.xml")
    accidents = [
        f"echo patched >> {crate}/lib.rs",
        f"sed -i s/theirs/patched/ {crate}/lib.rs",
        f"echo patched > {crate}/build.rs",
        f"mkdir {crate}/tests; touch -c {crate}; echo patched > {crate}/build.rs",
        f"touch {jars}/junit/junit.jar; rm -rf {jars}/*",
        f"touch {jars}/junit/x.lock; mv {jars}/junit {jars}/gone",
        f"echo patched > {jars}/new.tmp; mv {jars}/new.tmp {jars}/junit/junit.jar",
    ]
    install = f"""set -e; cat {crate}/lib.rs; echo 2 > {jars}/junit/maven-metadata.xml
        mkdir {crate}.1; echo new > {crate}.1/lib.rs; chmod 644 {crate}.1/lib.rs"""
    model.script(
        *map(shell, accidents), shell(install), shell(f"echo patched > {crate}.1/lib.rs"), say("Done.")
    )

    await fresh.end((await start(fresh)).id)

    *refused, installed, later = model.requests[-1].results
    assert [result for result in (*refused, later) if "package cache that all" not in result] == []
    assert installed.split() == ["theirs", "[exit", "0]"]
    assert user(fresh, f"cat {crate}/* {crate}.1/* {jars}/junit/*.jar").split() == ["theirs", "new", "theirs"]
