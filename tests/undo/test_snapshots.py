import json
import os
import shutil
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from blitzd.sandbox.traps import RefusedWriteError
from blitzd.undo.changes import GoneError, blob_id
from blitzd.undo.reversal import EditedError
from blitzd.undo.tree import Tree

with_traps = pytest.mark.parametrize("checkout", ["traps"], indirect=True)
with_scans = pytest.mark.parametrize("checkout", ["scans"], indirect=True)


def paths(recorded):
    return [change.path for change in recorded.listed]


@pytest.mark.parametrize(
    "line",
    [
        "echo more >> crlf.txt; echo new > new; rm private",
        "chmod -x tool; chmod +x private",
        "ln -sfn tool link",
        "rm link; echo file > link; ln -sf tool private",
        "mv src lib",
        "rm -r src; echo file > src",
        "rm tool; mkdir -p tool/deep; echo x > tool/deep/x",
        "rm -r src; ln -s .. src",
        r"rm $'odd\xff\n*'; echo x > ./-n; echo x > ':(top)x'",
        "git reset -q --hard; git clean -qfd",
        "rm -rf .git ./*",
        "truncate -s 1 tool; exec 3<>crlf.txt; echo x >&3",
        "echo through > link; echo x > src/../private",
        "chmod 500 src/deep; chmod 200 private; chmod 600 private",
    ],
)
def test_bytes_modes_and_links_come_back_and_go_again(checkout, line):
    checkout.user(
        r"""echo '* text=auto ident' > .gitattributes; printf '$Id: x $\r\n' > crlf.txt
        mkdir -p src/deep; echo a > src/deep/a; echo t > tool; chmod 750 tool; ln -s nowhere link
        git add .; git commit -qm first; git gc -q
        echo p > private; chmod 600 private; echo odd > $'odd\xff\n*'; echo unstaged >> tool"""
    )
    before = checkout.files()
    snapshot = checkout.command(line)
    after = checkout.files()

    undone = checkout.undo(snapshot)
    assert checkout.files() == before
    checkout.undo(undone)
    assert checkout.files() == after


def test_no_script_of_the_users_repository_is_run(checkout):
    checkout.user(
        """echo a > a; git add a; git commit -qm a; git branch spike; echo '* filter=loud' > .gitattributes
        printf '#!/bin/sh\\ntouch ran' > .git/hooks/reference-transaction; chmod +x .git/hooks/*
        for scope in --local --global; do
            git config $scope filter.loud.clean 'touch ran; cat'; git config $scope core.fsmonitor 'touch ran'
        done"""
    )

    checkout.undo(checkout.command("echo d > a; rm .git/refs/heads/spike .git/index"))

    assert set(checkout.files()) == {"a", ".gitattributes"}
    assert (checkout.root / ".git/refs/heads/spike").exists()


@with_traps
def test_only_what_a_command_changes_is_copied(checkout):
    checkout.user("head -c 2000000 /dev/urandom > data; echo a > a")
    checkout.command("cat data > /dev/null; echo b > a")
    assert sum(path.stat().st_size for path in checkout.home.root.rglob("*") if path.is_file()) < 10_000


def test_a_builds_files_come_back_but_are_not_listed(checkout):
    checkout.user("printf 'build\\n.env\\n' > .gitignore; mkdir build; echo 1 | tee build/app .env")
    before = checkout.files()

    cleaned = checkout.command("git clean -qfdx -e .gitignore; echo 2 > code")

    assert paths(cleaned) == [".env", "code"]
    checkout.undo(cleaned)
    assert checkout.files() == before


def test_an_ignored_file_that_has_changed_since_comes_back_beside_it(checkout):
    checkout.user("echo dev.db > .gitignore; echo rows > dev.db")
    wiped = checkout.command("echo empty > dev.db")
    checkout.user("echo newer > dev.db")

    undone = checkout.undo(wiped)

    assert checkout.user("cat dev.db dev.db.before-run-1") == "newer\nrows\n"
    assert "dev.db.before-run-1" in undone.warnings[0]


@pytest.mark.parametrize("line", ["rm big", "echo x > big", "echo x >> twin", "mv big moved; : > moved"])
def test_a_large_file_comes_back_under_each_of_its_names(checkout, line):
    checkout.user("head -c 5000000 /dev/urandom > big; ln big twin; mkfifo pipe")
    before = checkout.files()
    checkout.undo(checkout.command(line))
    assert checkout.files() == before


@with_traps
def test_a_write_into_an_installed_package_does_not_reach_the_store_that_it_is_linked_to(checkout):
    checkout.user("mkdir node_modules; echo shared > ../stored; ln ../stored node_modules/index.js")
    checkout.command("echo patched >> node_modules/index.js")
    assert checkout.user("cat ../stored node_modules/index.js") == "shared\nshared\npatched\n"


@with_traps
def test_a_change_that_undo_has_no_room_for_is_refused(checkout):
    checkout.configure(max_mib=1)
    checkout.user("head -c 5000000 /dev/urandom > big")
    before = checkout.files()

    for line in ("rm big", ": > big", "echo x > x; mv x big"):
        assert "no room to keep big" in checkout.unrecorded(f"{line} || rm -f x")[0]
    assert checkout.files() == before


@with_scans
def test_a_command_that_a_scan_cannot_cover_needs_approval_and_then_names_the_loss(checkout):
    checkout.configure(max_mib=1)
    checkout.user("head -c 5000000 /dev/urandom > big")
    with pytest.raises(RefusedWriteError, match="would not fit"):
        checkout.recorder.scan(is_approved=False)

    checkout.user("head -c 6000000 /dev/urandom > big")
    checkout.recorder.scan(is_approved=True)
    checkout.user(": > big")

    assert checkout.record().losses == ["big"]


def test_a_change_is_refused_if_the_archive_cannot_be_written(checkout):
    checkout.user("echo a > a")
    checkout.home.root.write_text("not a folder")
    try:
        [refusal] = checkout.unrecorded("rm a")
    except RefusedWriteError as error:
        refusal = str(error)
    assert "undo c" in refusal
    assert set(checkout.files()) == {"a"}


def test_the_next_daemon_finishes_the_snapshot(checkout):
    checkout.user("echo draft > draft; git add .; git commit -qm first; git branch spike")
    before = checkout.files(), checkout.history()
    checkout.unrecorded("git rm -q draft; git branch -qD spike; echo new > new")
    [log] = checkout.home.root.glob("snapshots/logs/*")
    log.write_bytes(log.read_bytes() + b'["before", "cut o')

    checkout.undo(*checkout.restart())

    assert (checkout.files(), checkout.history()) == before
    assert checkout.restart() == []


def test_a_snapshot_of_format_4_still_undoes(checkout):
    def stored(content):
        (archive / blob_id(content)).write_bytes(zlib.compress(content))
        return blob_id(content)

    (archive := checkout.home.root / "snapshots/archive").mkdir(parents=True)
    checkout.user("echo new | tee a b; chmod 644 a b")
    old, new = ([0o100644, stored(text)] for text in (b"old\n", b"new\n"))
    changes = [["a", old, new], ["b", None, new], ["c", old, None]]

    checkout.undo(SimpleNamespace(snapshot=stored(json.dumps(changes).encode())))

    assert checkout.files() == dict.fromkeys("ac", (0o100644, b"old\n"))


def test_edits_between_calls_stay_even_in_the_same_file(checkout):
    checkout.user("seq 9 > a")
    first = checkout.command("sed -i.bak s/1/agent/ a; rm a.bak")
    checkout.user("sed -i.bak s/5/user/ a; rm a.bak; echo user > b")
    second = checkout.command("echo agent >> a")

    checkout.undo(first, second)

    assert (checkout.root / "a").read_text().split() == [*"1234", "user", *"6789"]
    assert set(checkout.files()) == {"a", "b"}


@with_traps
def test_a_command_does_not_claim_what_anyone_else_wrote_meanwhile(checkout):
    checkout.unrecorded("echo a > own")
    checkout.user("echo b > other; git commit -q --allow-empty -m mine")
    checkout.unrecorded("git tag theirs")

    checkout.undo(checkout.record())

    assert set(checkout.files()) == {"other"}
    assert checkout.user("git for-each-ref --format='%(refname)'") == "refs/heads/main\n"


@pytest.mark.parametrize(
    ("later", "named"),
    [
        ("echo user > a", "a"),
        ("mkdir ../out; ln -s ../out src", "src"),
        ("mkdir -p src/b; touch src/b/c", "src/b/c"),
    ],
)
def test_a_later_edit_or_a_link_in_the_way_refuses_everything(checkout, later, named):
    checkout.user("mkdir src; echo b > src/b")
    snapshot = checkout.command("echo a > a; echo z > z; rm -r src")
    checkout.user(later)
    before = checkout.files()

    with pytest.raises(EditedError) as refusal:
        checkout.undo(snapshot)

    assert (refusal.value.paths, checkout.files()) == ((named,), before)


def test_a_write_that_fails_puts_the_others_back(checkout, monkeypatch):
    checkout.user("echo 1 | tee a z")
    snapshot = checkout.command("echo 2 | tee a new z")
    before, write = checkout.files(), Tree.write

    def write_all_but_z(tree, path, *file):
        if path == "z":
            raise OSError("No space left on device")
        write(tree, path, *file)

    monkeypatch.setattr(Tree, "write", write_all_but_z)
    with pytest.raises(OSError, match="No space"):
        checkout.undo(snapshot)

    assert checkout.files() == before


def test_the_oldest_snapshots_make_room(checkout):
    checkout.configure(max_mib=1)
    checkout.user("rm -r .git")
    taken = []
    for _ in range(15):
        taken.append(checkout.command("head -c 100000 /dev/urandom > data"))
        checkout.recorder.end_run()

    assert sum(path.stat().st_size for path in checkout.home.root.rglob("*") if path.is_file()) <= 2**20
    checkout.undo(taken[-1])
    with pytest.raises(GoneError):
        checkout.undo(taken[1])


def test_undo_and_redo_leave_the_folders_that_were_there(checkout):
    checkout.user("mkdir -p uploads old/empty")
    before = checkout.user(listing := "find . -name .git -prune -o -print | sort")
    calls = [
        checkout.command("echo a > uploads/a; mkdir -p made/empty gone; mv old new"),
        checkout.command("rmdir gone; mkdir passing; rmdir passing"),
        checkout.file_tool("tool/deep/a", "a"),
    ]
    after = checkout.user(listing)

    undone = checkout.undo(*calls)
    assert checkout.user(listing) == before
    checkout.undo(undone)
    assert checkout.user(listing) == after


@with_traps
@pytest.mark.parametrize("line", ["echo x > /dev/stdin", "rm /proc/self/cwd/a", "chmod +x /dev/fd/3 3< a"])
def test_a_change_through_a_descriptors_name_comes_back(checkout, line):
    checkout.user("echo a > a")
    before = checkout.files()
    checkout.undo(checkout.command(f"{{ {line}; }} < a"))
    assert checkout.files() == before


@with_traps
def test_a_large_file_comes_back_that_a_server_went_on_writing_after_it_was_deleted(checkout):
    checkout.user("head -c 5000000 /dev/urandom > dev.db")
    before = checkout.files()
    with (checkout.root / "dev.db").open("ab") as server:
        deleted = checkout.command("rm dev.db")
        server.write(b"more")

    checkout.undo(deleted)

    assert checkout.files() == before


@with_traps
def test_a_database_that_is_only_read_takes_its_room_once(checkout):
    checkout.configure(max_mib=8)
    checkout.user("head -c 5000000 /dev/urandom > dev.db")
    before = checkout.files()
    checkout.undo(*(checkout.command(line) for line in (": <> dev.db", ": <> dev.db", ": > dev.db")))
    assert checkout.files() == before


def test_source_in_a_folder_named_like_a_builds_is_not_the_first_to_make_room(checkout):
    checkout.user("mkdir -p src/build; echo 1 > src/build/a; git add .; echo edited > src/build/a")
    before = checkout.files()
    deleted = checkout.command("rm -r src")
    checkout.recorder.end_run()
    shutil.rmtree(checkout.snapshots.folder / "spare", ignore_errors=True)

    checkout.undo(deleted)

    assert checkout.files() == before


@with_traps
def test_a_trim_during_a_command_does_not_cost_its_snapshot(checkout):
    checkout.user("echo a > a; git add a; echo edited > a")
    before = checkout.files(), checkout.history()
    checkout.unrecorded("git rm -qf a")
    checkout.configure(max_mib=1)
    checkout.snapshots.archive.keep(os.urandom(2**20))
    checkout.recorder.trim()

    checkout.undo(checkout.record())

    assert (checkout.files(), checkout.history()) == before


@with_traps
def test_a_file_that_the_command_found_missing_is_not_its_own(checkout):
    checkout.unrecorded("rm -f notes")
    checkout.user("echo mine > notes")
    assert checkout.record().snapshot == ""


@with_traps
@pytest.mark.parametrize(
    "rest", ["", "for ((; SECONDS < 9; )); do [[ -e ../go ]] && break; : > ../busy; done"]
)
def test_what_the_user_saves_stays_when_the_command_has_ended_unseen_or_is_never_quiet(checkout, rest):
    checkout.user("seq 9 > a")
    settle, settled = checkout.recorder.settle, threading.Event()

    def settle_and_tell():
        if not (waiting := settle()) and "agent" in (checkout.root / "a").read_text():
            settled.set()
        return waiting

    checkout.recorder.settle = settle_and_tell
    with ThreadPoolExecutor() as pool:
        pool.submit(checkout.unrecorded, f"echo agent >> a; {rest}")
        assert settled.wait(5)
        checkout.user("sed -i s/1/user/ a; touch ../go")

    checkout.undo(checkout.record())

    assert (checkout.root / "a").read_text().split() == ["user", *"23456789"]


@pytest.mark.parametrize("line", ["chmod 644 src", "chmod u+w fixed; rm fixed/a; chmod u-w fixed"])
def test_undo_gets_into_a_folder_that_is_closed_to_its_owner(checkout, line):
    checkout.user("mkdir src fixed; echo 1 | tee src/a fixed/a; chmod 555 fixed")
    before = checkout.files(), checkout.user("ls -ld src fixed | cut -c 1-10")
    checkout.undo(checkout.command(f"echo 2 > src/a; {line}"))
    assert (checkout.files(), checkout.user("ls -ld src fixed | cut -c 1-10")) == before
