from dataclasses import replace
from pathlib import Path

from blitzd.system.sandbox.backend import find_backend
from tests.system.conftest import Box


async def test_a_worktree_can_commit_but_not_move_the_users_branch(shop, require):
    require("bwrap")
    checkout = await shop.make()
    main = shop.sh("git pack-refs --all; git rev-parse main")
    box = Box(shop.folder, await find_backend(shop.env, shop.root))
    box.walls = replace(box.walls, workspace=Path(checkout.path), hidden=[shop.home.root])
    try:
        await box.ok("echo 1 > new; git add new; git commit -qm inside; git commit -q --amend -m again")
        await box.fails("git update-ref refs/heads/main HEAD")
        await box.fails(f"echo > '{shop.root}/.git/packed-refs' || touch '{shop.root}/x'")
        await box.fails('rm "$(git rev-parse --git-dir)/made-by-blitz"')
        await box.ok("git symbolic-ref HEAD refs/heads/main")
        await box.fails("git commit -qm moved")
    finally:
        await box.processes.close()
        await box.enclosure.close()
    assert shop.sh("git rev-parse main; git log -1 --format=%s blitz/fix").split() == [main, "again"]
