import pytest

from blitzd.system.snapshots.store import Snapshots


@pytest.mark.parametrize("name", ["index.lock", "HEAD", "index", "modes.json"])
def test_a_file_that_a_dead_daemon_left_empty_does_not_cost_a_snapshot(checkout, name):
    checkout.command("echo old > notes")
    [shadow] = checkout.home.root.glob("snapshots/checkouts/*")
    (shadow / name).write_text("")
    checkout.snapshots = Snapshots(checkout.home)
    checkout.configure()

    checkout.undo(checkout.command("echo new > notes"))

    assert (checkout.root / "notes").read_text() == "old\n"
