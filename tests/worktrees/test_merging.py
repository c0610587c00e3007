from pathlib import Path

import pytest

from blitz.errors import ConflictError, NotFoundError


@pytest.mark.parametrize("squash", [False, True])
async def test_the_users_own_edits_stay(shop, squash):
    checkout = await shop.make("sed -i.old 1d cart; rm cart.old; git commit -qam agent; echo 1 > new")
    shop.sh("""git config merge.autoStash true; echo 10 >> cart; git commit -qam user
        echo staged > notes; git add notes; echo more >> notes; echo unstaged > todo; echo key > .env""")
    before = shop.state().splitlines()[1:]
    assert (await shop.merge(squash=squash)).commit == shop.sh("git rev-parse HEAD")
    assert shop.state().splitlines()[1:] == before
    assert shop.sh("cat new .env; head -1 cart; tail -1 cart").split() == ["1", "key", "2", "10"]
    assert len(shop.sh("git log -1 --format=%p").split()) == (1 if squash else 2)
    assert shop.sh("git status -s", checkout) == ""
    assert not (await shop.merge()).commit
    assert await shop.prune() == ["fix"]
    assert shop.sh("git branch") == "* main"


@pytest.mark.parametrize(
    ("name", "then"), [(".env", ""), ("notes", ""), ("notes", "git add notes"), ("new", "")]
)
async def test_a_file_of_the_users_in_the_way_stops_the_merge(shop, name, then):
    await shop.make(f"echo agent > {name}; git add -f {name}; echo 1 > other")
    shop.sh(f"git config merge.autoStash true; echo mine > {name}; {then}")
    before = shop.state()
    with pytest.raises(ConflictError, match=f"your own {name}"):
        await shop.merge()
    assert (shop.state(), shop.sh(f"cat {name}")) == (before, "mine")


@pytest.mark.long
async def test_a_conflict_changes_nothing_until_it_is_resolved(shop):
    checkout = await shop.make("echo agent > notes; echo 1 > new")
    shop.sh("echo user > notes; echo user > todo; git commit -qam user")
    before = shop.state(), shop.sh("git status -s; git rev-parse HEAD", checkout)
    assert (await shop.merge()).conflicts == ["notes"]
    assert (shop.state(), shop.sh("git status -s; git rev-parse HEAD", checkout)) == before

    await shop.merge(resolve=True)
    assert "<<<<<<<" in shop.sh("cat notes", checkout)
    refused = await shop.merge()
    assert (refused.conflicts, refused.marked, shop.state()) == (["notes"], True, before[0])

    shop.sh("echo both > notes", checkout)
    assert (await shop.merge()).commit
    assert shop.sh("cat notes todo new").split() == ["both", "user", "1"]


async def test_when_signing_fails_the_worktree_stays(shop):
    checkout = await shop.make("echo 1 > new")
    shop.sh("git config commit.gpgSign true; git config gpg.program false")
    with pytest.raises(ConflictError, match="signing"):
        await shop.merge()
    assert await shop.prune() == []
    assert Path(checkout.path, "new").exists()


async def test_a_squash_by_hand_counts_as_merged(shop):
    checkout = await shop.make("echo 1 > notes; git commit -qam one; echo 2 > notes; git commit -qam two")
    assert not (await shop.listed())["fix"].merged
    shop.sh("git merge -q --squash blitz/fix; git commit -qm squashed; echo 3 > notes; git commit -qam later")
    assert (await shop.listed())["fix"].merged
    shop.sh("touch more", checkout)
    assert not (await shop.listed())["fix"].merged


async def test_it_works_with_no_identity(shop):
    shop.sh("printf '[user]\\nuseConfigOnly = true' > ~/.gitconfig")
    await shop.make("echo 1 > new")
    await shop.merge()
    assert shop.sh("git log -1 --format=%an") == "Blitz"


@pytest.mark.long
async def test_work_inside_a_submodule_is_never_dropped(shop):
    shop.sh("""git config --global protocol.file.allow always; git init -q ~/lib
        git -C ~/lib commit -qm first --allow-empty; git submodule -q add ~/lib lib; git commit -qm lib""")
    checkout = await shop.make("touch lib/new; echo 1 > new")
    for method, more in (("MergeWorktree", {}), ("RemoveWorktree", {"force": True})):
        with pytest.raises(ConflictError, match=r"lib in .* work of its own"):
            await shop.call(method, name="fix", **more)
    shop.sh("rm lib/new", checkout)
    await shop.merge()
    assert await shop.prune() == ["fix"]


async def test_a_nested_repository_is_not_pruned(shop):
    await shop.make("git init -q inner; touch inner/new")
    assert await shop.prune() == []


async def test_commits_that_head_has_left_behind_are_not_pruned(shop):
    await shop.make("echo 1 > notes; git commit -qam work; git switch -q --detach HEAD~")
    assert await shop.prune() == []
    assert "git switch blitz/fix" in (await shop.listed())["fix"].error


async def test_remove_refuses_unmerged_work_and_force_saves_it(shop):
    checkout = await shop.make("mkdir d; echo 1 > d/new; chmod 500 d")
    with pytest.raises(ConflictError, match="--force"):
        await shop.call("RemoveWorktree", name="fix")
    saved = (await shop.call("RemoveWorktree", name="fix", force=True)).saved_ref
    assert shop.sh(f"git show {saved}:d/new") == "1"
    assert not Path(checkout.path).exists()
    assert await shop.listed() == {}


async def test_push_commits_what_is_left(shop):
    await shop.make("echo 1 > new")
    with pytest.raises(NotFoundError, match="git remote add"):
        await shop.call("PushWorktree", name="fix")
    shop.sh("git init -q --bare ../remote; git remote add origin ../remote")
    await shop.call("PushWorktree", name="fix")
    assert shop.sh("git -C ../remote show blitz/fix:new") == "1"


@pytest.mark.long
async def test_a_conflict_with_no_markers_must_be_edited_or_staged(shop):
    checkout = await shop.make(r"printf 'agent\0' > blob; echo more >> notes")
    shop.sh(r"printf 'user\0' > blob; git rm -q notes; git add .; git commit -qm user")
    await shop.merge(resolve=True)

    assert list((await shop.merge()).conflicts) == ["blob", "notes"]
    shop.sh("git show :3:blob > blob", checkout)
    assert list((await shop.merge()).conflicts) == ["notes"]
    shop.sh("git add notes", checkout)
    assert (await shop.merge()).commit
    assert shop.sh("tr -d '\\0' < blob; cat notes") == "usera\nmore"


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("then", ["two", "a"])
@pytest.mark.long
async def test_a_second_merge_takes_only_the_new_work_even_if_that_is_a_revert(shop, squash, then):
    checkout = await shop.make("echo one > notes")
    shop.sh("echo user > todo; git commit -qam user")
    await shop.merge(squash=squash)
    assert (await shop.listed())["fix"].merged
    shop.sh(f"echo {then} > notes; git commit -qam more", checkout)

    assert await shop.prune() == []
    assert (await shop.merge(squash=squash)).worktree.total_files == 1
    assert shop.sh("cat notes todo") == f"{then}\nuser"
    assert await shop.prune() == ["fix"]


@pytest.mark.long
async def test_a_squash_that_was_reset_away_is_merged_whole(shop):
    checkout = await shop.make("echo one > notes")
    shop.sh("echo user > todo; git commit -qam user")
    await shop.merge(squash=True)
    shop.sh("git reset -q --hard HEAD^")
    shop.sh("echo two > new", checkout)

    await shop.merge(squash=True)

    assert shop.sh("cat notes new") == "one\ntwo"


async def test_a_file_that_the_user_deleted_is_not_brought_back(shop):
    await shop.make("echo one > notes")
    shop.sh("rm notes")
    before = shop.state()

    with pytest.raises(ConflictError, match="bring back notes"):
        await shop.merge()
    assert shop.state() == before


@pytest.mark.long
async def test_the_diff_and_the_merge_count_the_commits_of_another_base(shop):
    shop.sh("git switch -qc feature; echo f > f; git add f; git commit -qm f; git switch -q main")
    checkout = await shop.make("echo one > notes", base="feature")
    await shop.make(name="idle", base="feature")
    shop.sh("echo user > todo; git commit -qam user")
    listed, diff = await shop.listed(), await shop.worktrees.diff(checkout, shop.env)
    assert [line for line in diff.splitlines() if line.startswith("+++")] == ["+++ b/f", "+++ b/notes"]
    assert (listed["fix"].total_files, listed["idle"].total_files, listed["idle"].empty) == (2, 0, True)

    merged = await shop.merge()

    assert (merged.worktree.total_files, "cut from" in merged.warnings[0]) == (2, True)


@pytest.mark.parametrize("squash", [False, True])
async def test_a_merge_that_was_reverted_says_how_to_bring_it_back(shop, squash):
    await shop.make("echo one > notes")
    await shop.merge(squash=squash)
    revert = shop.sh("git revert --no-edit HEAD > /dev/null; git rev-parse --short HEAD")
    shop.sh("echo later > todo; git commit -qam later")

    with pytest.raises(ConflictError, match=f"git revert {revert}"):
        await shop.merge(squash=squash)

    shop.sh(f"git revert --no-edit {revert}")
    assert not (await shop.merge(squash=squash)).commit


@pytest.mark.long
async def test_what_is_kept_of_merged_work_expires_but_unmerged_work_stays(shop):
    shop.env["GIT_COMMITTER_DATE"] = "2020-01-01T00:00:00Z"
    made = {}
    for name in ("old", "went-on", "present", "recent"):
        if name == "recent":
            del shop.env["GIT_COMMITTER_DATE"]
        made[name] = await shop.make(f"echo 1 > {name}; git add .; git commit -qm {name}", name=name)
        await shop.merge(name, squash=True)
    shop.sh("echo 2 > went-on", made["went-on"])
    for name in ("old", "went-on", "recent"):
        await shop.call("RemoveWorktree", name=name, force=True)

    listing = "git for-each-ref --format='%(refname:lstrip=2)' --no-merged main refs/blitz"
    kept = ["merged/present", "merged/recent", "merged/went-on", "removed/recent", "removed/went-on"]
    assert shop.sh(listing).split() == kept
    await shop.ensure(made["old"])
    assert shop.sh("cat old recent", made["old"]) == "1\n1"
