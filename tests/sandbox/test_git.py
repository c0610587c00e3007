import pytest

WORK = """set -e
echo 1 > new; git add new; git commit -qm inside
git switch -qc topic; echo 2 > new; git stash -q; git stash pop -q; git commit -qam again
git switch -q -; git merge -q topic; git branch -qd topic"""
ADD_SUBMODULE = """git init -q ~/lib; git -C ~/lib commit -qm first --allow-empty
git -c protocol.file.allow=always submodule -q add ~/lib libs/one; git commit -qm submodule"""


@pytest.fixture(autouse=True)
def repository(box):
    box.outside("git init -qb main; git commit -qm first --allow-empty")


async def test_commits_branches_and_stashes_work(box):
    await box.ok(WORK)
    assert box.outside("git log -1 --format=%s; git status --short") == "again"


async def test_hooks_and_config_cannot_be_changed(box):
    box.outside("rm -r .git/hooks")
    for command in ("echo > .git/hooks/pre-commit", "git config core.fsmonitor x", "mv .git old"):
        assert "git's hooks and config" in await box.fails(command)
    await box.fails("echo >> .git/config || mv .git/hooks .git/old || rm .git/config")


async def test_hooks_and_config_that_lie_in_the_workspace(box):
    box.write("team.gitconfig", '[core] hooksPath = "tools/my hooks" ; ours\n')
    box.write("check.sh")
    box.outside("""git config include.path ../team.gitconfig; git config --global core.hooksPath .githooks
        ln -s ../../check.sh .git/hooks/pre-commit""")
    for path in ("team.gitconfig", "tools/my hooks/pre-push", ".githooks/pre-push", "check.sh"):
        await box.fails(f"mkdir -p \"$(dirname '{path}')\"; echo > '{path}'")
    await box.fails("mv tools old")


async def test_a_hooks_folder_is_found_behind_a_byte_order_mark_and_an_optional_prefix(box):
    box.write("../.gitconfig", "\ufeff[core]\nhooksPath = :(optional).githooks\n")
    await box.fails("mkdir -p .githooks; echo > .githooks/pre-push")


async def test_what_is_planted_does_not_outlive_the_command(box):
    box.outside("mkdir hooks; rm -r .git/hooks; ln -s ../hooks .git/hooks")
    plant = "echo ../x > .git/commondir; touch .git/config.worktree; ln -sfn ../x .git/hooks; chmod 500 .git"
    await box.ok(plant)
    assert box.outside("ls .git | grep co; readlink .git/hooks") == "config\n../hooks"
    await box.start(f"{plant}; echo planted; sleep 999", until="planted")
    await box.processes.close()
    assert not (box.root / ".git/commondir").exists()


async def test_the_config_of_a_worktree_is_frozen(box):
    box.outside("git config extensions.worktreeConfig true; git worktree add -q ../other")
    for name in ("config.worktree", "worktrees/other/config.worktree", "worktrees/other/commondir"):
        await box.fails(f"echo > .git/{name}")


async def test_submodules_are_guarded_too(box):
    box.outside(ADD_SUBMODULE)
    await box.ok(f"cd libs/one\n{WORK}")
    await box.ok("touch .git/modules/libs/config")
    for path in (".git/modules/libs/one/config", ".git/modules/libs/one/hooks/x", "libs/one/.git"):
        await box.fails(f"echo >> {path}")


@pytest.mark.parametrize(
    ("setup", "folder"), [("git worktree add -q ../linked", "../linked"), (ADD_SUBMODULE, "libs/one")]
)
async def test_a_workspace_whose_repository_lies_elsewhere(box, setup, folder):
    box.outside(setup)
    box.set(workspace=(box.root / folder).resolve())
    await box.ok(WORK)
    await box.fails('git config a.b c || touch "$(git rev-parse --git-path hooks)/x" || echo > .git')
    await box.fails(f"touch '{box.root}/x' || echo > '{box.root}/.git/HEAD'")


@pytest.mark.parametrize("target", ["{store}", "{store}/worktrees/linked", "worktrees/forged"])
async def test_a_forged_git_file_opens_no_repository(box, target):
    box.outside("git worktree add -q ../linked")
    store = box.root / ".git"
    workspace = box.write("../other/.git", f"gitdir: {target.format(store=store)}\n").parent
    box.write("../other/worktrees/forged/gitdir", f"{workspace}/.git\n")
    box.write("../other/worktrees/forged/commondir", f"{store}\n")
    box.set(workspace=workspace)
    await box.fails(f"touch '{store}/objects/x' || touch '{store}/worktrees/linked/x'")


@pytest.mark.parametrize("hidden", ["private", "private/deep/key", "private/key"])
@pytest.mark.parametrize("readable", [[], ["private/deep/open"]])
async def test_what_is_hidden_is_never_committed_as_empty_or_deleted(box, hidden, readable):
    for name in ("key", "deep/key", "deep/open", "more/key"):
        box.write(f"private/{name}", "s3cret")
    box.outside("git add .; git commit -qm private")
    box.set(hidden=[box.root / hidden], readable=[box.root / name for name in readable])
    await box.fails("git commit -am all || { git add -A; git commit -m all; }")
    assert box.outside("git log -1 --format=%s; git status --short") == "private"


async def test_a_command_that_only_reads_gives_git_lfs_a_folder_to_write(box):
    box.env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "the user's"}
    assert await box.ok('mkdir "$(git config lfs.storage)" && git config a.b', read_only=True) == "the user's"
    await box.fails("git config lfs.storage")


@pytest.fixture
def branches(box):
    """`other` changes one guarded file, adds one, and deletes one."""
    for name in (".claude/agents/qa.md", ".claude/agents/old.md", ".mcp.json", "code"):
        box.write(name, "main\n")
    box.outside("""git add .; git commit -qm main; git switch -qc other; git rm -q .claude/agents/old.md
        echo other | tee .claude/agents/{qa,new}.md .mcp.json code; git add .; git commit -qm other
        git switch -q main; echo 'git checkout -q other' > ../switch""")
    box.set(frozen=[box.root / ".claude/agents", box.root / ".mcp.json"])


@pytest.mark.parametrize(
    "commands",
    [
        ["git checkout other; echo more >> code; git commit -a -m work"],
        ["git merge other", "echo more >> code; git commit -am work"],
        ["git reset --hard other", "echo more >> code; git commit -am work"],
        ["sh ../switch; true", "echo more >> code; git commit -am work"],
    ],
)
async def test_a_switch_of_branches_is_whole_although_it_changes_guarded_files(box, branches, commands):
    for command in commands:
        await box.ok(command)
    assert box.outside("git show --name-only --format= HEAD") == "code"
    assert box.outside("git status -s; ls .claude/agents; cat .claude/agents/qa.md .mcp.json").split() == [
        *("new.md", "qa.md", "other", "other")
    ]


async def test_a_switch_is_no_way_to_write_a_guarded_file(box, branches):
    crafted = """blob=$(echo planted | git hash-object -w --stdin)
        git update-index --cacheinfo 100644,$blob,.mcp.json
        git branch evil $(git commit-tree -m x $(git write-tree))
        git read-tree HEAD; git status -s"""
    await box.ok(crafted)
    assert "put back" in await box.ok("git checkout evil")
    await box.ok("git checkout -f main")
    await box.fails("git checkout main; echo x > .claude/agents/qa.md")
    assert "put back" in await box.ok("git checkout main; echo x > .c'l'aude/agents/more.md")
    assert box.outside("cat .mcp.json .claude/agents/*").split() == ["main"] * 3


async def test_a_switch_keeps_the_users_edit_of_a_guarded_file_and_a_reset_its_files(box, branches):
    box.outside("git switch -q other; echo mine > .mcp.json")
    await box.ok("git reset main")
    assert box.outside("cat .claude/agents/qa.md") == "other"
    await box.ok("git reset --hard other")
    assert box.outside("cat .mcp.json") == "mine"


async def test_a_merge_that_stops_at_a_conflict_keeps_its_guarded_files(box, branches):
    box.outside("echo mine > code; git commit -qam mine")
    await box.fails("git merge other")
    await box.ok("echo both > code; git commit -qam merged")
    assert box.outside("git diff --name-only other; git status -s") == "code"


async def test_a_long_command_never_has_guarded_files_open_and_cannot_commit_half_a_switch(box, branches):
    with pytest.raises(OSError, match="command of its own"):
        await box.run("git checkout other; python3 -V; git commit -am work")
    await box.fails("git checkout -b new; python3 -V; echo x > .c'l'aude/agents/qa.md")
    await box.ok("git checkout -b newer; python3 -V; git commit --allow-empty -m work")
    assert box.outside("cat code .claude/agents/qa.md") == "main\nmain"
