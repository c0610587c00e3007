import pytest

with_traps = pytest.mark.parametrize("checkout", ["traps"], indirect=True)


@pytest.fixture
def checkout(checkout):
    checkout.user(
        """echo 1 > a; git add a; git commit -qm first; git tag -am one v1
        git switch -qc spike; echo spike > s; git add s; git commit -qm spike; git switch -q main
        echo 2 > a; git commit -qam second
        echo older > a; git stash -q; echo newer > a; git stash push -qm newer
        echo staged > a; git add a; echo unstaged > a"""
    )
    return checkout


@pytest.mark.parametrize(
    "line",
    [
        "git branch -qD spike; git tag -d v1; git stash drop -q",
        "git reset -q --hard HEAD~",
        "git stash clear; git branch -qD spike; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git commit -qa --amend -m other; git switch -qc new; git commit -q --allow-empty -m more",
        "git stash -q; git rebase -q spike; git branch -m spike spike/old",
        "git checkout -qf --detach spike",
        "rm -rf .git; git init -q",
        "git add a; rm -rf .git",
        "rm -rf .git/objects/* .git/refs/heads",
    ],
)
def test_branches_tags_the_stash_and_the_index_come_back(checkout, line):
    checkout.user("git gc -q; git branch loose spike")
    before = checkout.files(), checkout.history()

    checkout.undo(checkout.command(line))

    assert (checkout.files(), checkout.history()) == before


def test_refs_come_back_that_git_could_no_longer_read_when_they_were_deleted(checkout):
    before = checkout.history()
    checkout.undo(checkout.command("rm -rf .git/objects/*"), checkout.command("rm -rf .git"))
    assert checkout.history() == before


def test_commits_come_back_after_the_user_has_pruned_them(checkout):
    before = checkout.history()
    deleted = checkout.command("git branch -qD spike")
    checkout.user("git reflog expire --expire=now HEAD; git gc -q --prune=now")

    checkout.undo(deleted)

    assert checkout.history() == before


def test_a_redo_brings_the_agents_commit_back(checkout):
    committed = checkout.command("git commit -qam third")
    after = checkout.history()
    checkout.undo(checkout.undo(committed))
    assert checkout.history() == after


def test_a_branch_that_has_moved_since_stays_and_its_earlier_commit_is_named(checkout):
    earlier = checkout.user("git rev-parse spike")
    reset = checkout.command("git branch -f spike v1")
    checkout.user("git branch -f spike main")

    undone = checkout.undo(reset)

    assert checkout.user("git rev-parse spike") == checkout.user("git rev-parse main")
    assert checkout.user("git rev-parse refs/blitz/undone/run-1/heads/spike") == earlier
    assert "refs/blitz/undone/run-1/heads/spike" in undone.warnings[0]


def test_a_stash_made_since_stays(checkout):
    cleared = checkout.command("git stash clear")
    checkout.user("git stash push -qm later")
    checkout.undo(cleared)
    assert [line.split()[-1] for line in checkout.user("git stash list").splitlines()] == [
        "later",
        "newer",
        "second",
    ]


def test_a_commit_that_was_pushed_stays(checkout):
    checkout.user("git init -q --bare ../remote; git remote add origin ../remote; git push -qu origin main")
    committed = checkout.command("git commit -qam third")
    pushed = checkout.user("git push -q; git rev-parse main")

    checkout.undo(committed)

    assert checkout.user("git rev-parse main") == pushed


def test_a_nested_repository_comes_back_with_its_history_and_uncommitted_work(checkout):
    checkout.user("git init -q lib; cd lib; echo 1 > f; git add f; git commit -qm f; echo 2 | tee f g")
    before = checkout.files(), checkout.history("lib")

    checkout.undo(checkout.command("rm -rf lib"))

    assert (checkout.files(), checkout.history("lib")) == before


@with_traps
def test_no_rebase_is_left_in_progress(checkout):
    stopped = checkout.command("git stash -q; git rebase -q -x false spike 2> /dev/null || :")
    checkout.undo(stopped, checkout.command("git rebase --continue"))
    assert "rebas" not in checkout.user("git status")


@with_traps
def test_a_nested_repository_that_the_user_has_committed_to_since_stays_whole(checkout):
    cloned = checkout.command("git clone -q --no-local . lib")
    checkout.user("cd lib; echo mine > mine; git add mine; git commit -qm mine")
    history = checkout.history("lib")

    undone = checkout.undo(cloned)

    assert checkout.history("lib") == history
    assert "lib/.git" in undone.warnings[0]


@with_traps
@pytest.mark.parametrize(
    ("earlier", "later"),
    [("git commit -qm agent", ":"), ("git status", ":"), ("git tag v2", "git commit -qam agent")],
)
def test_what_the_user_commits_and_stages_during_a_command_stays(checkout, earlier, later):
    checkout.unrecorded(earlier)
    checkout.recorder.settle()
    checkout.user("echo b > b; git add b; git commit -qm mine b; echo c > c; git add c")
    checkout.unrecorded(later)

    checkout.undo(checkout.record())

    assert "mine" in checkout.user("git log --format=%s")
    assert checkout.user("git ls-files; git tag").split() == ["a", "b", "c", "v1"]


@with_traps
def test_a_repository_that_the_run_began_stays_sound(checkout):
    checkout.user("rm -r .git")
    checkout.restart()
    began = checkout.command("git init -q")
    checkout.user("git add a; git commit -qm mine")
    history = checkout.history()

    checkout.undo(began)

    assert checkout.history() == history
