import asyncio
import shutil
from pathlib import Path

import pytest

from blitz.errors import BlitzError, ConflictError, UsageError


async def test_ten_at_once_from_a_remote_tracking_branch(shop):
    shop.sh("git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main")
    made = await asyncio.gather(*(shop.make(base="origin/main") for _ in range(10)))
    assert len({each.path for each in made}) == 10
    assert set(shop.sh("git branch --format='%(refname:short)'").split()) == {
        "main",
        *(c.branch for c in made),
    }
    assert all(shop.sh("git status -s; cat notes", each) == "a" for each in made)


async def test_the_base_is_the_callers_head(shop):
    head = shop.sh("git switch -qc feature; git commit -qm more --allow-empty; git rev-parse HEAD")
    first = await shop.make("git commit -qm agent --allow-empty")
    assert first.base == head
    for where in ({"within": first}, {"directory": first.path}):
        inner, _ = await shop.plan(**where)
        assert (inner.base, inner.workspace) == (shop.sh("git rev-parse HEAD", first), str(shop.root))
    shop.sh("git worktree add -q ../linked main")
    assert (await shop.plan(directory=shop.folder / "linked"))[0].base == shop.sh("git rev-parse main")


async def test_names(shop):
    planned, _ = await shop.plan("Fix the cart's total, please")
    assert planned.branch == "blitz/fix-cart-s-total"
    with pytest.raises(ConflictError, match="exists"):
        await shop.plan(name=planned.name)
    shop.worktrees.abandon(planned)
    await shop.plan(name=planned.name)
    assert [(await shop.plan(hint))[0].name for hint in ("修复", "run 7", "run")] == [
        "work",
        "run-7-work",
        "run-work",
    ]
    for name in ("../up", "a b", "-x", "x.lock", "run-3"):
        with pytest.raises(UsageError, match="can't name"):
            await shop.plan(name=name)


async def test_no_repository_no_commit_and_no_such_base(shop):
    shop.sh("mkdir ../plain; git init -q ../new")
    with pytest.raises(UsageError, match="git init"):
        await shop.plan(directory=shop.folder / "plain")
    with pytest.raises(UsageError, match="no commit"):
        await shop.plan(directory=shop.folder / "new")
    with pytest.raises(UsageError, match="--base nope"):
        await shop.plan(base="nope")


async def test_uncommitted_work_stays_behind_unless_asked_for(shop):
    shop.sh("echo mine >> notes; git rm -q todo; printf 'a\\0b' > uv.lock")
    before = shop.state()
    [left_behind] = (await shop.plan())[1]
    assert "--include-changes" in left_behind
    checkout = await shop.make(include_changes=True)
    assert (await shop.worktrees.changes(checkout, shop.env)).files == ["notes", "todo", "uv.lock"]
    assert shop.state() == before


async def test_only_ignored_files_are_included(shop):
    shop.sh("printf '.env\\nloose\\nlate' > .worktreeinclude; echo late >> .gitignore; touch .env loose late")
    assert shop.sh("git status -s --ignored", await shop.make()) == "!! .env"


async def test_a_failure_leaves_no_branch(shop):
    shop.sh("echo x > notes; git commit -qam second; echo y > notes")
    with pytest.raises(BlitzError, match="don't apply"):
        await shop.make(base="HEAD~", include_changes=True)
    assert shop.sh("git branch; git worktree list | wc -l").split() == ["*", "main", "1"]
    await shop.plan(name="fix")


async def test_one_deleted_by_hand_is_rebuilt_from_its_branch(shop):
    checkout = await shop.make("echo kept > notes; git commit -qam work")
    assert await shop.ensure(checkout) == (checkout, False)
    shutil.rmtree(checkout.path)
    assert (await shop.listed())["fix"].missing
    assert await shop.prune() == []
    assert await shop.ensure(checkout) == (checkout, True)
    assert shop.sh("cat notes", checkout) == "kept"


async def test_a_removed_one_is_rebuilt_but_its_name_starts_afresh(shop):
    old = await shop.make("echo old > new")
    await shop.call("RemoveWorktree", name="fix", force=True)
    await shop.make("test ! -e new", name="fix")
    with pytest.raises(ConflictError, match="now belongs"):
        await shop.ensure(old)
    await shop.prune()
    await shop.ensure(old)
    assert Path(old.path, "new").exists()


@pytest.mark.long
async def test_after_starts_from_the_earlier_result(shop):
    second = await shop.make("echo 2 >> new", after=await shop.make("echo 1 > new"))
    assert (await shop.worktrees.changes(second, shop.env)).added == 1
    await shop.merge()
    await shop.merge(second.name)
    assert shop.sh("cat new") == "1\n2"


async def test_changes_cover_commits_edits_and_untracked_files(shop):
    checkout = await shop.make("""mkdir d; echo 1 > d/f; git add d; git commit -qm d; rm -r d; ln -s /usr d
        echo x > notes; rm todo; mkdir todo; echo 1 > todo/é; touch .env""")
    before = shop.sh("git status -s", checkout)
    changes = await shop.worktrees.changes(checkout, shop.env)
    assert (changes.files, changes.added, changes.removed) == (["d", "notes", "todo", "todo/é"], 3, 2)
    assert "+++ b/todo/é" in await shop.worktrees.diff(checkout, shop.env)
    assert shop.sh("git status -s", checkout) == before


async def test_no_script_of_the_agents_runs(shop):
    shop.sh("""git config core.hooksPath hooks; git config filter.tidy.clean ./script
        git config filter.tidy.required true; git config diff.tidy.textconv ./script""")
    checkout = await shop.make("""printf '#!/bin/sh\\ntouch ~/ran; cat' > script; chmod +x script; mkdir hooks
        for hook in post-merge post-index-change reference-transaction; do cp script hooks/$hook; done
        echo 'new filter=tidy diff=tidy' > .gitattributes; echo 1 > new; rm -r .git
        echo 'gitdir: /nowhere' > .git""")
    shop.sh("git config core.fsmonitor ./script")
    assert "+++ b/new" in await shop.worktrees.diff(checkout, shop.env)
    shop.sh("git config filter.tidy.required false")
    assert (await shop.merge()).commit
    assert not (shop.folder / "ran").exists()
