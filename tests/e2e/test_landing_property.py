"""Whatever clashes, stops, commits and kills come, the branch always passes, and no change lands twice."""

import asyncio
import os
import subprocess
from random import Random

import pytest

from tests.support.shop import CHECK, Shop

pytestmark = pytest.mark.long

# More seeds: BLITZ_SEEDS=30 pytest -m long tests/e2e/test_landing_property.py
SEEDS = range(int(os.environ.get("BLITZ_SEEDS", "1")))
CHANGES = 7


def change(number, random):
    """Each adds a line to a file of its own. Some also clash or conflict with another."""
    other = random.randrange(CHANGES)
    extras = [
        "true",
        f"echo 'test ! -e own{other if other != number else 99}' > tests/{number}.sh",
        f"echo {number} > shared",
    ]
    return f"echo {number} >> own{number}; {random.choice(extras)}"


async def next_step(blitz, landings, random):
    """Wait until some landing has logged one more step, or has ended."""
    landing = await blitz.get(random.choice(landings))
    await blitz._until(landing.id, lambda now: now.landing != landing.landing or now.HasField("ended_at"))


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_branch_always_passes_and_each_change_lands_once_or_says_why_not(fresh, model, seed):
    random, shop = Random(seed), Shop(fresh, model)
    await asyncio.to_thread(fresh.installation.start)
    started = [await shop.start(change(number, random)) for number in range(CHANGES)]
    runs = [await fresh.end(run.id) for run in started]
    for number in range(CHANGES):
        # An agent that can't mend it runs `false`, and says that it has finished.
        mend = random.choice(["test -e shared && echo both > shared; git status", "false"])
        shop.revisions[f"echo {number} >>"] = mend
    landings, stopped, mine = await shop.queue(*runs), set(), []

    for step, action in enumerate(random.sample(["kill", "kill", "stop", "commit", "commit"], 5)):
        await next_step(fresh, landings, random)
        if action == "kill":
            fresh.installation.daemon.kill()
        elif action == "stop":
            stopped.add((await fresh.stop(random.choice(runs).id)).id)
        else:
            # Like a person's, it fails if the queue's git has the index just now.
            commit = f"touch mine{step} && git add mine{step} && git commit -qm Mine mine{step}"
            ran = subprocess.run(commit, shell=True, cwd=fresh.workspace, env=fresh.env, capture_output=True)
            mine += [f"mine{step}"] * (ran.returncode == 0)
    for landing in landings:
        await fresh.end(landing)

    commits = shop.sh("git rev-list --first-parent main").split()
    for commit in commits:
        shop.sh(f'cd "$(mktemp -d -p ..)"; git -C ../shop archive {commit} | tar x; {CHECK}')
    tracked = shop.sh("git ls-tree --name-only main").split()
    assert set(mine) <= set(tracked)
    assert shop.sh("git status -s -- . ':!mine*'") == ""
    for number, run in enumerate([await fresh.get(run.id) for run in runs]):
        if run.landing.state == "landed":
            assert (run.landing.commit in commits, fresh.read(f"own{number}")) == (True, f"{number}\n")
            assert len(shop.sh(f"git log --format=%H main -- own{number}").split()) == 1
        else:
            assert f"own{number}" not in tracked
            assert run.id in stopped or (run.landing.state == "failed" and run.landing.detail), run
