"""Repositories as users have them."""

import pytest

from blitz.errors import ConflictError
from blitzd.worktrees import folders

pytestmark = pytest.mark.long

ADD_SUBMODULE = """git config --global protocol.file.allow always; git init -q ~/lib
git -C ~/lib commit -qm first --allow-empty; git submodule -q add "file://$HOME/lib" lib
git commit -qm lib"""


def init_again(option):
    return f"rm -rf .git; git init -qb main {option}; git add .; git commit -qm first"


@pytest.mark.parametrize(
    "setup",
    [
        init_again("--object-format=sha256"),
        pytest.param(init_again("--ref-format=reftable"), marks=pytest.mark.since_git(2, 45)),
        pytest.param("git config worktree.useRelativePaths true", marks=pytest.mark.since_git(2, 48)),
    ],
    ids=["sha256", "reftable", "relative paths"],
)
async def test_a_worktree_is_made_resolved_merged_and_pruned(shop, setup):
    shop.sh(setup)
    checkout = await shop.make("echo agent > notes")
    shop.sh("echo user > notes; git commit -qam user")
    await shop.merge(resolve=True)
    assert (await shop.merge()).conflicts == ["notes"]
    shop.sh("echo both > notes", checkout)

    await shop.merge()

    assert (shop.sh("cat notes; git status -s"), await shop.prune()) == ("both", ["fix"])


@pytest.mark.since_git(2, 45)
def test_leftovers_are_cleared_where_refs_are_not_files(shop):
    shop.sh(init_again("--ref-format=reftable"))
    shop.sh("git worktree add -q ../fix; touch .git/worktrees/fix/{index,reftable/tables.list}.lock")

    folders.clear_leftovers(shop.root / ".git", shop.folder / "fix", ["refs/heads/fix"])

    assert shop.sh("find .git -name '*.lock'") == ""


@pytest.mark.parametrize("index", ["--no-sparse-index", "--sparse-index"])
async def test_a_conflict_outside_a_sparse_checkout_is_not_taken_for_a_deletion(shop, index):
    shop.sh(f"""mkdir near far idle; echo 1 | tee near/f far/f idle/f; git add .; git commit -qm more
        git config advice.sparseIndexExpanded false; git sparse-checkout set {index} near""")
    edit = "mkdir far; echo {} > far/f; git add --sparse far/f; git commit -qm far"
    checkout = await shop.make(edit.format("agent"))
    shop.sh(edit.format("user"))

    await shop.merge(resolve=True)

    assert (await shop.merge()).conflicts == ["far/f"]
    shop.sh("grep -q agent far/f; echo both > far/f", checkout)
    await shop.merge()
    assert shop.sh("git show main:far/f main:idle/f") == "both\n1"
    assert shop.sh("git status -s", checkout) == ""


async def test_a_shallow_submodule_at_its_pinned_commit_is_no_work(shop):
    shop.sh(f"{ADD_SUBMODULE}; git -C ~/lib commit -qm later --allow-empty")
    await shop.make("git submodule -q update --depth 1; echo 1 > new")
    assert (await shop.merge()).commit


async def test_lfs_objects_are_pushed_from_wherever_they_are_kept(shop):
    shop.sh("""git init -q --bare ../remote; git remote add origin ../remote
        git config lfs.storage ~/large; mkdir -p ~/large/objects ~/bin
        printf '#!/bin/sh\\necho "$@" > ~/lfs-call' > ~/bin/git-lfs; chmod +x ~/bin/git-lfs""")
    shop.env["PATH"] = f"{shop.folder}/bin:{shop.env['PATH']}"
    await shop.make("echo 1 > new")

    await shop.call("PushWorktree", name="fix")

    assert shop.sh("cat ~/lfs-call") == "push origin blitz/fix"


@pytest.mark.since_git(2, 54)
async def test_no_hook_from_gits_config_runs(shop):
    shop.sh("""git config hook.lint.command 'touch ~/ran'
        for event in post-index-change post-merge reference-transaction; do
            git config --add hook.lint.event $event
        done""")
    await shop.make("echo 1 > new")
    assert (await shop.merge()).commit
    assert not (shop.folder / "ran").exists()


async def test_a_filter_stays_off_when_git_config_is_pointed_at_another_file(shop):
    shop.sh("git config filter.tidy.clean 'touch ~/ran; cat'")
    shop.env["GIT_CONFIG"] = "/dev/null"
    await shop.make("echo 'new filter=tidy' > .gitattributes; echo 1 > new")
    assert (await shop.listed())["fix"].total_files == 2
    assert not (shop.folder / "ran").exists()


async def test_no_merge_driver_runs_for_a_caller_inside_a_worktree(shop):
    shop.sh("git config merge.tidy.driver 'touch ~/ran'; echo 'notes merge=tidy' > .git/info/attributes")
    await shop.make("echo one > notes")
    shop.root = (await shop.make("echo two > notes; git commit -qam two", name="other")).path
    assert not (await shop.listed())["fix"].merged
    assert not (shop.folder / "ran").exists()


async def test_a_nested_repository_is_never_fetched_for(shop):
    await shop.make("""git init -q inner; cd inner; touch a; git add a; git commit -qm a
        git config remote.origin.url ~/nowhere; git config remote.origin.promisor true
        git config remote.origin.uploadpack 'touch ~/ran; false'
        rm -f .git/objects/$(git rev-parse HEAD: | sed 's,..,&/,')""")
    assert await shop.prune() == []
    assert not (shop.folder / "ran").exists()


async def test_a_detached_head_can_start_a_worktree_but_not_take_a_merge(shop):
    shop.sh("git switch -q --detach")
    await shop.make("echo 1 > new")
    with pytest.raises(ConflictError, match="on no branch"):
        await shop.merge()
