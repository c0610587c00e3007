import random

import pytest

from blitzd.system.snapshots.reversal import EditedError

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


@pytest.mark.parametrize("seed", range(3))
def test_whatever_an_agent_or_an_undo_replaces_can_be_brought_back(checkout, seed):
    dice = random.Random(seed)
    checkout.user("mkdir d; seq 9 | tee a b d/x; git add .; git commit -qm first")
    runs = [[], [], []]
    history = []
    for step in range(40):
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
