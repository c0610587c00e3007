import random

import pytest

from blitzd.undo.reversal import EditedError

pytestmark = pytest.mark.long

NAMES = ["a", "b", "d", "d/x", "d/y"]


def an_edit(dice, stamp):
    name, other = dice.sample(NAMES, 2)
    line = dice.choice(
        [
            f"mkdir -p $(dirname {name}); (echo {stamp}; seq 9) > {name}",
            f"echo {stamp} >> {name}",
            f"(echo {stamp}; cat {name}) > tmp; mv tmp {name}",
            f"rm -r {name}",
            f"mv {name} {other}",
            f"ln -sfn {stamp} {name}",
        ]
    )
    return f"({line}) || true"


@pytest.mark.parametrize("seed", range(2))
def test_whatever_an_agent_or_an_undo_replaces_can_be_brought_back(checkout, seed):
    dice = random.Random(seed)
    checkout.user("mkdir d; seq 9 | tee a b d/x; git add .; git commit -qm first")
    runs = [[], [], []]
    history = []
    for step in range(20):
        before, run, edit = checkout.files(), dice.choice(runs), an_edit(dice, f"stamp{step}")
        match dice.choice(["user", "agent", "agent", "undo"]):
            case "user":
                checkout.user(edit)
                snapshot = None
            case "agent":
                run.append(snapshot := checkout.command(edit))
            case "undo":
                try:
                    run[:] = [snapshot := checkout.undo(*run)]
                except EditedError:
                    assert checkout.files() == before
                    continue
        history.append((before, snapshot))

    for before, snapshot in reversed(history):
        if snapshot:
            checkout.undo(snapshot)
        else:
            put_back(checkout, before)
        assert checkout.files() == before


def put_back(checkout, files):
    """A person's own edits are theirs to take back."""
    checkout.user("rm -rf ./*")
    for name, (mode, content) in files.items():
        path = checkout.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if mode == 0o120777:
            path.symlink_to(content.decode())
        else:
            path.write_bytes(content)


_POSSESSIONS = """
printf '.env\\n*.db\\ndata/\\n' > .gitignore; mkdir -p src/deep data; seq 9 | tee code src/deep/code
git add .; git commit -qm first; git tag v1; git switch -qc spike; git commit -q --allow-empty -m spike
git switch -q main; echo 2 >> code; git commit -qam second; echo stashed >> code; git stash -q
echo unstaged >> code; echo draft > draft; echo KEY=1 > .env; echo rows | tee dev.db data/rows
head -c 4300000 /dev/urandom > large; ln draft twin; ln -s src/deep link; chmod 600 .env
git init -q lib; cd lib; echo 1 > f; git add f; git commit -qm f; echo 2 > f
"""
_OWNED = [
    "code",
    "src",
    "src/deep/code",
    "draft",
    "twin",
    "link",
    "link/code",
    ".env",
    "data",
    "large",
    "lib",
]


def an_accident(dice):
    name, other = dice.sample(_OWNED, 2)
    line = dice.choice(
        [
            f"rm -rf {name}",
            f"echo wrong > {name}",
            f"mv {name} {other}",
            f"cp -r {name} {other}",
            f"chmod -R 700 {name}",
            f"ln -f {name} {other}",
            f"python3 -c 'import os; os.truncate(\"{name}\", 1)'",
            "git clean -ffdx -e '/mine*'",
            "git reset --hard HEAD~",
            "git checkout .",
            "git branch -D spike; git tag -d v1",
            "git stash clear; git reflog expire --expire=now --all; git gc --prune=now",
            "git commit -am wrong",
            "git -C lib commit -a --amend -m wrong",
            "rm -rf .git; git init",
        ]
    )
    return f"({line}) >/dev/null 2>&1 || true"


@pytest.mark.parametrize("seed", range(6))
def test_after_accidents_edits_and_kills_an_undo_leaves_all_of_the_users_bytes(checkout, seed):
    dice = random.Random(seed)
    checkout.user(_POSSESSIONS)
    files, history = checkout.files(), (checkout.history(), checkout.history("lib"))
    calls = []
    for step in range(8):
        print(accident := an_accident(dice))
        checkout.unrecorded(accident)
        # Only traps can tell whose a change is while the call lasts.
        is_meanwhile = checkout.traps and dice.random() < 0.5
        save = f"echo {step} >> mine{step % 3}"
        checkout.user(save if is_meanwhile else ":")
        calls += checkout.restart() if dice.random() < 0.3 else [checkout.record()]
        checkout.user(":" if is_meanwhile else save)
    files |= {name: each for name, each in checkout.files().items() if name.startswith("mine")}

    checkout.undo(*calls)

    assert checkout.files() == files
    assert checkout.user("cat mine*").split() == [*"03614725"]
    assert (checkout.history(), checkout.history("lib")) == history
