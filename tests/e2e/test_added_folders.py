import subprocess

import pytest

from tests.support.replies import call, say


def shell(command, **more):
    return call("run_shell_command", command=command, **more)


@pytest.fixture
def library(blitz, tmp_path):
    folder = tmp_path.resolve() / "library"
    subprocess.run(["git", "init", "-q", folder], env=blitz.env, check=True)
    for name, text in {"lib.py": "old\n", "gone.txt": "mine", "plans.txt": "The merger"}.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("flags", [[], ["--worktree"], ["--no-sandbox"]], ids=str)
@pytest.mark.parametrize("added", ["../library", ".."])
async def test_a_run_changes_an_added_folder_and_undo_takes_that_back(
    blitz, model, library, flags, added, request
):
    if "--no-sandbox" not in flags:
        request.getfixturevalue("sandboxed")
    blitz.write("a.txt", "a")
    blitz.commit_all()
    edit = call("replace_in_file", path=f"{library}/lib.py", old_text="old", new_text="new")
    model.script(
        edit,
        shell(f"cd {library}; rm gone.txt; mkdir made; echo x > made/x"),
        shell("echo b > a.txt"),
        say("Ok."),
    )
    ran = (await blitz.cli("--add-dir", added, *flags, "--permission-mode", "bypass", "--json", "go")).json

    assert ((library / "lib.py").read_text(), (library / "made/x").read_text()) == ("new\n", "x\n")
    assert (await blitz.cli("undo", ran["id"])).code == 0
    assert sorted(path.name for path in library.iterdir()) == [".git", "gone.txt", "lib.py", "plans.txt"]
    assert ((library / "lib.py").read_text(), blitz.read("a.txt")) == ("old\n", "a")


async def test_an_added_folder_is_under_the_same_rules_and_guards(blitz, model, library, sandboxed):
    blitz.write("a.txt", "a")
    blitz.commit_all()
    model.script(
        call("read_file", path=f"{library}/plans.txt"),
        shell(
            f"cat {library}/p*; echo x > {library}/.git/hooks/pre-commit; echo b > {blitz.workspace}/a.txt"
        ),
        call("create_file", path=f"{library}/.mcp.json", content="{}"),
        call("create_file", path=f"{blitz.workspace}/a.txt", content="b"),
        say("Ok."),
    )
    await blitz.cli(
        "--add-dir", "..", "--deny", "read(plans.txt)", "--deny", "write(.mcp.json)", "--worktree", "go"
    )

    assert "The merger" not in model.requests[-1].text
    assert not any((library / name).exists() for name in (".git/hooks/pre-commit", ".mcp.json"))
    assert blitz.read("a.txt") == "a"


@pytest.mark.parametrize(
    ("folder", "why"), [("nowhere", "not a folder"), ("~", "whole home"), ("/", "whole home")]
)
async def test_a_folder_that_cannot_be_added_is_refused(blitz, folder, why):
    refused = await blitz.cli("--add-dir", folder, "go")

    assert (refused.code, why in refused.err) == (2, True)
