"""Ignored files that were written in a worktree, when it is removed. No session knows of them here."""

import shutil
from types import SimpleNamespace

import pytest

from blitz.errors import ConflictError
from blitzd.worktrees import ignored, making


@pytest.fixture(autouse=True)
def ignoring(shop):
    shop.sh("""printf '%s\\n' out dist target node_modules __pycache__ >> .gitignore; touch Cargo.toml
        echo .env > .worktreeinclude; echo key > .env; git add .; git commit -qm ignore""")


async def test_what_a_command_wrote_keeps_the_worktree_through_each_rebuild(shop):
    made = await shop.make("mkdir -p new/out; touch new/code; echo found > new/out/report; echo more >> .env")
    await shop.merge()

    for _ in range(2):
        assert await shop.prune() == []
        removed = await shop.call("RemoveWorktree", name="fix", force=True)
        assert sorted(removed.worktree.ignored_files) == [".env", "new/out/report"]
        assert shop.sh(f"git show {removed.saved_ref}:new/out/report {removed.saved_ref}:.env").split() == [
            *("found", "key", "more")
        ]
        await shop.ensure(made)


async def test_dependencies_caches_and_copies_from_the_checkout_are_not_kept(shop):
    shop.sh("mkdir out; echo mine > out/data")
    await shop.make(f"""mkdir target node_modules __pycache__; touch target/x node_modules/x __pycache__/x
        cp -r '{shop.root}/out' .""")
    shop.sh("echo newer > .env")

    assert await shop.prune() == ["fix"]
    assert shop.sh("git for-each-ref refs/blitz/built; git diff main refs/blitz/removed/fix") == ""


@pytest.mark.long
async def test_build_output_is_saved_for_a_while_and_does_not_keep_the_worktree(shop):
    await shop.make("mkdir dist; echo built > dist/app; echo new > notes")
    await shop.merge()

    [removed] = (await shop.call("PruneWorktrees")).removed

    assert shop.sh(f"git show {removed.build_output_ref}:dist/app") == "built"
    shop.sh("""old=$(GIT_COMMITTER_DATE=2020-01-01T00:00:00Z git commit-tree -m old HEAD^{tree})
        git update-ref refs/blitz/built/old $old""")
    await shop.make(name="next")
    await shop.prune()
    assert shop.sh("git for-each-ref --format='%(refname)' refs/blitz/built") == removed.build_output_ref


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (f"mkdir dist; dd of=dist/model bs=1048576 seek={ignored.MAX_SAVED_MIB + 1} count=0", "dist/model"),
        ("git init -q out; touch out/draft", "out"),
    ],
)
async def test_what_git_cannot_keep_is_not_removed_even_by_force(shop, work, name):
    made = await shop.make(work)

    assert await shop.prune() == []
    with pytest.raises(ConflictError, match=f"git can't keep.*: {name}"):
        await shop.call("RemoveWorktree", name="fix", force=True)
    shutil.rmtree(f"{made.path}/{name.partition('/')[0]}")
    assert await shop.prune() == ["fix"]


def test_a_file_written_at_once_after_preparing_is_newer_than_that(tmp_path):
    agents = SimpleNamespace(record=tmp_path)
    for number in range(10):
        (tmp_path / "made-by-blitz").write_text("unprepared")
        making.mark_prepared(agents)
        (written := tmp_path / f"out-{number}").touch()

        assert written.stat().st_ctime_ns > making.prepared_at(agents)


async def test_an_ignored_file_in_a_submodule_keeps_the_worktree(shop):
    shop.sh("""git config --global protocol.file.allow always; git init -q ~/lib
        echo report > ~/lib/.gitignore; git -C ~/lib add .; git -C ~/lib commit -qm first
        git submodule -q add ~/lib lib; git commit -qm lib""")
    await shop.make("touch lib/report")

    assert (await shop.prune(), (await shop.listed())["fix"].ignored_files) == ([], ["lib/report"])
