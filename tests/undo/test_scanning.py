"""Scans do little for what has not changed, and miss nothing for it."""

import shutil

import pytest

from blitzd.sandbox.traps import RefusedWriteError

pytestmark = pytest.mark.parametrize("checkout", ["scans"], indirect=True)

TREE = "for d in $(seq 40); do mkdir d$d; for f in $(seq 20); do echo $d $f > d$d/f$f; done; done"


def stored(checkout):
    return {path: path.stat().st_size for path in checkout.home.root.glob("snapshots/*/*")}


def test_a_folders_files_are_kept_together_and_a_later_run_stores_only_what_changed(checkout, monkeypatch):
    # Files written just before a scan are stored again, and how many those are depends on the machine.
    monkeypatch.setattr("blitzd.undo.scanning._TICK_NS", 0)
    checkout.user(TREE)
    checkout.command("true")
    checkout.command("true")
    checkout.recorder.end_run()
    first = stored(checkout)
    assert len(first) < 200

    checkout.user("echo mine >> d3/f3")
    before = checkout.files()
    edit = checkout.command("echo more >> d3/f3; echo more >> d7/f7")

    assert sum(size for path, size in stored(checkout).items() if path not in first) < sum(first.values()) / 4
    checkout.undo(edit)
    assert checkout.files() == before


@pytest.mark.parametrize(
    "line",
    [
        "touch -r d1/f1 ../then; echo 9 9 > d1/f1; touch -r ../then d1/f1",
        "ln d1/f1 ../outside; echo more >> ../outside",
        "mv d1 swap; mv d2 d1; mv swap d2",
        "rm -r d1 d2/f1; mkdir -p d3/new/deep; echo new > d3/new/deep/f",
    ],
)
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_change_among_files_that_earlier_scans_kept_comes_back(checkout, line, is_killed):
    checkout.user(TREE)
    checkout.command("true")
    checkout.command("rm -r d40; echo more >> d1/f2")
    before = checkout.files()

    checkout.unrecorded(line)
    assert checkout.files() != before
    checkout.undo(*(checkout.restart() if is_killed else [checkout.record()]))

    assert checkout.files() == before


def test_files_whose_copies_were_trimmed_between_runs_are_kept_again(checkout):
    checkout.user(TREE)
    checkout.command("true")
    checkout.command("true")
    checkout.recorder.end_run()
    before = checkout.files()
    for path in checkout.home.root.glob("snapshots/spare/*"):
        if "-" not in path.name and checkout.snapshots.archive.read(path.name).startswith(b"5 1\n"):
            path.unlink()
            break
    else:
        pytest.fail("The files of d5 were not kept together.")

    checkout.undo(checkout.command("rm -r d5"))

    assert checkout.files() == before


def test_the_next_daemon_warns_of_a_scan_whose_listing_is_gone(checkout):
    checkout.unrecorded("echo new > new")
    shutil.rmtree(checkout.home.root / "snapshots/spare")

    [left] = checkout.restart()

    assert "have been deleted" in left.warning
    assert checkout.restart() == []


def test_no_trim_takes_what_a_live_run_has_deleted(checkout):
    checkout.configure(max_mib=1)
    checkout.user("mkdir src; cd src; seq 2500 | xargs -n 500 sh -c 'for n; do echo $n > $n; done' _")
    before = checkout.files()

    edit = checkout.command("echo more >> src/7")
    deletion = checkout.command("rm -r src")
    checkout.snapshots.archive.trim(0, lambda: checkout.recorder.needed)
    checkout.undo(edit, deletion)

    assert checkout.files() == before


def test_another_runs_trim_takes_nothing_from_a_scan_under_way(checkout, monkeypatch):
    checkout.user(TREE)
    before, archive = checkout.files(), checkout.snapshots.archive
    keep_bundle = archive.keep_bundle

    def trimmed_meanwhile(contents):
        archive.trim(0, set)
        return keep_bundle(contents)

    monkeypatch.setattr(archive, "keep_bundle", trimmed_meanwhile)
    checkout.undo(checkout.command("rm -r d*"))

    assert checkout.files() == before


def test_a_refused_scan_keeps_nothing_from_the_next_trim(checkout):
    checkout.configure(max_mib=6)
    checkout.user("for name in a b; do head -c 5000000 /dev/urandom > $name; done")
    for _ in range(3):
        with pytest.raises(RefusedWriteError, match="would not fit"):
            checkout.unrecorded("true")
        checkout.recorder.trim()

    assert sum(stored(checkout).values()) < 6 * 2**20
