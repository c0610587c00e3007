"""The user's other files are closed to commands, and what builds need of them is not."""

import pytest

from blitzd.sandbox.private import find_private


@pytest.mark.parametrize("loose_files", [1, 40])
async def test_of_the_home_only_toolchains_and_declared_dependencies_can_be_read(box, loose_files):
    box.outside("""cd ~; mkdir -p code/shop Documents dotfiles/ssh; ln -s code projects
        mv .gitconfig dotfiles; ln -s dotfiles/.gitconfig; ln -s dotfiles/ssh .ssh
        ln -s dotfiles .dotfiles""")
    box.write("../code/shop/package.json", '{"dependencies": {"lib": "file:../lib"}}')
    box.write("../code/shop/.venv/pyvenv.cfg", f"home = {box.home}/pythons/3/bin")
    box.write("../code/lib/package.json", '{"dependencies": {"base": "link:../base"}}')
    needed = ["code/base/package.json", "pythons/3/bin/python3", "jdks/21/release", "go/bin/lint", ".nvm/x"]
    needed += ["keys/shop.env", "code/linked/package.json"]
    box.outside("""cd ~; mkdir -p work/client/.git code/shop/node_modules
        ln -s ~/keys/shop.env code/shop/.env; ln -s ~/code/linked ~/Documents code/shop/node_modules""")
    closed = ["code/other/package.json", "Documents/cv", "go/src/other/main.go", "dotfiles/ssh/id", "note-0"]
    closed += ["work/client/plan", "keys/other.env"]
    for name in (*needed, *closed, *(f"note-{n}" for n in range(loose_files))):
        box.write(f"../{name}", f"{name} ")
    shop = box.home / "code/shop"
    env = {"JAVA_HOME": f"{box.home}/jdks/21", "OLDPWD": f"{box.home}/code/other", "SRC": f"{box.home}/code"}
    env["PROJECTS"] = f"{box.home}/work"
    box.set(workspace=shop, private=find_private([shop], box.home, env))

    read = await box.ok(f"cd ~; cat {' '.join([*needed, *closed])} projects/other/* 2>/dev/null; true")

    assert read.split() == needed
    assert await box.ok("git config user.name; ls ..") == "Test\nbase\nlib\nlinked\nshop"
    box.set(readable=[box.home / "Documents"])
    assert await box.ok("cat ~/Documents/cv") == "Documents/cv"


def test_a_workspace_in_a_dot_folder_closes_only_the_repositories_beside_it(tmp_path):
    for name in ("nvim/.git", "other/.git", "pip"):
        (tmp_path / ".config" / name).mkdir(parents=True)

    private = find_private([tmp_path / ".config/nvim"], tmp_path, {})

    assert [private.hides(tmp_path / ".config" / name) for name in ("other", "pip")] == [True, False]
