import subprocess
import venv

import pytest

from blitz.errors import ConflictError


@pytest.fixture
def site(shop):
    shop.sh("mkdir src; echo 'print(\"main\")' > src/till.py; git add .; git commit -qm code")
    venv.create(shop.root / ".venv", symlinks=True)
    shop.env["PATH"] = f"{shop.root}/.venv/bin:{shop.env['PATH']}"
    return next(shop.root.glob(".venv/lib/python*/site-packages"))


@pytest.mark.parametrize("how", ["pth", "finder", "PYTHONPATH"])
async def test_python_imports_the_worktrees_code(shop, site, how):
    checkout = await shop.make("echo 'print(\"worktree\")' > src/till.py")
    env = {**shop.env, "GIT_DIR": str(shop.root / ".git")}
    if how == "pth":
        (site / "__editable__.till.pth").write_text(f"{shop.root}/src\n")
    elif how == "finder":
        mapping = {"till": f"{shop.root}/src/till"}
        (site / "__editable___till_finder.py").write_text(f"MAPPING: dict[str, str] = {mapping}\n")
    else:
        env["PYTHONPATH"] = f"{shop.root}/src"
    env = await shop.environment(checkout, env)
    command = "python -c 'import till'; git branch --show-current"
    seen = subprocess.check_output(command, shell=True, cwd=checkout.path, env=env, text=True)
    assert seen.split() == ["worktree", "blitz/fix"]


async def test_an_install_that_cannot_be_turned_is_refused(shop, site):
    (site / "_till_editable_loader.py").write_text(f"install('{shop.root}/build')")
    with pytest.raises(ConflictError, match="wrong code"):
        await shop.environment(await shop.make(), shop.env)


async def test_a_virtualenv_that_is_not_active_imports_the_worktrees_code_too(shop, site):
    checkout = await shop.make("echo 'print(\"worktree\")' > src/till.py")
    (site / "__editable__.till.pth").write_text(f"{shop.root}/src\n")
    env = await shop.environment(checkout, {"PATH": "/bin"})
    command = [shop.root / ".venv/bin/python", "-c", "import till"]
    assert subprocess.check_output(command, cwd=checkout.path, env=env, text=True) == "worktree\n"
