"""The user's other files are closed to commands, and what builds need of them is not."""

import re
import shlex
import socket
from pathlib import Path

import pytest

from blitzd.sandbox.policy import SandboxPolicy, lay_out
from blitzd.sandbox.private import find_private
from blitzd.sandbox.seatbelt import profile
from blitzd.sandbox.toolchains import installations_on_path


async def test_of_the_home_only_toolchains_and_declared_dependencies_can_be_read(box):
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
    for name in (*needed, *closed):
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


@pytest.mark.parametrize(
    "setup",
    [
        "true",
        "mkdir -p dotfiles/config; ln -s dotfiles/config .config",
        "mkdir ../disk; ln -s ../disk .cache",
    ],
)
async def test_of_the_dotfiles_only_a_toolchains_can_be_read(box, setup):
    box.outside(f"cd ~; {setup}; mkdir -p .local/bin; ln -s ~/.local/share/mytool/1/bin/mytool .local/bin")
    needed = [".cargo/config.toml", ".config/pip/pip.conf", ".cache/ms-playwright/chromium", ".bazelrc"]
    needed += [".local/share/mise/installs/x", ".local/lib/python3/x.py", ".newlang/bin/x", ".newlang/lib/x"]
    needed += [".local/share/mytool/1/bin/mytool", ".onpath/runtime/x", ".profile"]
    closed = [".config/acme/hosts.yml", ".acme/session", ".acmerc", ".local/share/acme/db", ".cache/acme/jwt"]
    closed += [".local/state/acme/log", ".newlang/login", ".ruby_history", ".config/google-drive/x", ".env"]
    closed += ["snap/acme/login", "Library/Application Support/Acme/login", ".claude/settings.json"]
    closed += [".python-gitlab.cfg", ".node-red/flows_cred.json", ".git/objects/x", ".certs/key.pem"]
    closed += ["Library/Preferences/acme/login", "dotfiles/acme/login", ".duckdb/stored_secrets/s3"]
    closed += [".config/hardhat-nodejs/vars.json"]
    needed += [
        ".local/share/cmake-4.1/x",
        ".certs/proxy.pem",
        ".config/git/ignore",
        "Library/Preferences/pnpm/rc",
    ]
    box.write("../.npmrc", f"cafile={box.home}/.certs/proxy.pem\r\n")
    box.outside("ln -s .config/git/ignore ~/.fdignore")
    for number, name in enumerate([*needed, *closed, ".onpath/bin/x", "dotfiles/bin/x"]):
        box.write(f"../{name}", f"{number} ")
    env = {
        "PATH": f"{box.home}/.local/bin:{box.home}/.onpath/bin:{box.home}/dotfiles/bin",
        "XDG_CONFIG_HOME": f"{box.home}/.config",
    }
    box.set(private=find_private([box.root], box.home, env))

    read = await box.ok(f"cd ~; cat {shlex.join([*needed, *closed])} 2>/dev/null; true")

    assert [[*needed, *closed][int(number)] for number in read.split()] == needed
    assert "`[sandbox] readable`" in await box.fails("cat ~/.config/acme/hosts.yml")
    box.set(readable=[box.home / ".config/acme"])
    assert await box.ok("cat ~/.config/acme/hosts.yml") == str(len(needed))


async def test_a_home_with_nothing_to_open_looks_empty_to_programs(box):
    (box.home / ".gitconfig").unlink()
    box.outside("mkdir ../../shop ../.acme; git init -q ../../shop")
    shop = box.folder / "shop"
    box.set(workspace=shop, readable=[], private=find_private([shop], box.home, {}))

    assert await box.ok("ls -A ~; git status --short; echo done") == "done"


def test_a_workspace_in_a_dot_folder_closes_only_the_repositories_beside_it(tmp_path):
    for name in ("nvim/.git", "other/.git", "pip"):
        (tmp_path / ".config" / name).mkdir(parents=True)

    private = find_private([tmp_path / ".config/nvim"], tmp_path, {})

    assert [private.hides(tmp_path / ".config" / name) for name in ("other", "pip")] == [True, False]


def test_a_workspace_in_a_toolchains_folder_leaves_that_open(tmp_path):
    for name in ("dev/Mine/.git", "dev/Other/.git", "packages"):
        (tmp_path / ".julia" / name).mkdir(parents=True)

    private = find_private([tmp_path / ".julia/dev/Mine"], tmp_path, {})

    assert [private.hides(tmp_path / ".julia" / name) for name in ("dev/Other", "packages")] == [True, False]


async def test_a_toolchain_that_is_installed_during_a_run_can_be_read(box):
    box.set(private=find_private([box.root], box.home, {}))
    await box.ok("true")

    box.write("../.cache/ms-playwright/chromium", "browser")
    for name in (".cache/acme/jwt", ".npmrc", ".config/pypoetry/auth.toml", "other/plan"):
        box.write(f"../{name}", "private")
    box.outside("ln -s ~/other ~/.cache/zig")

    read = "cat ~/.cache/*/* ~/.npmrc ~/.config/*/* ~/other/* 2>/dev/null; true"
    assert await box.ok(read) == "browser"


@pytest.mark.parametrize(("umask", "shown"), [("022", "data program"), ("077", "program")])
async def test_what_a_program_on_the_path_keeps_from_other_users_is_closed(box, umask, shown):
    box.outside(f"""umask {umask}; mkdir -p ~/.acme/bin ~/.acme/ssh ~/.acme/state; cd ~/.acme
        echo program >bin/acme; echo data >data; echo key >ssh/id; touch install; chmod 700 ssh install""")
    box.set(private=find_private([box.root], box.home, {"PATH": f"{box.home}/.acme/bin"}))
    await box.ok("true")
    box.outside("cd ~/.acme; echo login | tee session >state/id; chmod 600 session state/id")

    read = await box.ok("cd ~/.acme; cat bin/acme data session ssh/id state/id 2>/dev/null | sort")

    assert read.split() == shown.split()


@pytest.mark.parametrize(
    "install",
    [
        "mkdir dist; echo 'echo ran' >dist/main; echo {} >package.json; run='cat package.json; sh dist/main'",
        "mkdir -p store/1; cp /bin/echo store/1; run='store/1/echo ran'",
        "mkdir store; printf '#!/bin/sh\\necho ran' >store/main; chmod -R 700 .; run=store/main",
        "mkdir -p app/{bin,share}; echo ran >app/share/data; run='cat app/share/data'",
        "mkdir app; seq -f app/%g.js 900 | xargs touch app/id; echo ran >app/z.js; run='cat app/z.js'",
        "mkdir -p app/config; echo ran >app/config/main.py; run='cat app/config/main.py'",
        "mkdir app; echo ran >app/main.py; touch README; chmod 644 README; run='cat app/main.py'",
        "mkdir -p venv/bin; echo ran >venv/pyvenv.cfg; run='cat venv/pyvenv.cfg'",
        "mkdir conda-meta ssl; echo ran >ssl/cacert.pem; run='cat ssl/cacert.pem'",
        "mkdir lib conf; touch lib/modules; echo ran >conf/security; run='cat conf/security'",
        "mkdir store; echo ran >store/a.sh; ln -s store current; run='cat current/a.sh'",
        "mkdir conf; touch bin/m2.conf; echo ran >conf/logging; run='cat conf/logging'",
        "mkdir -m 755 v; for n in $(seq 20); do mkdir v/$n; echo ran >v/$n/a.sh; done; run='cat v/1/a.sh'",
        "mkdir logs; seq 3500 | xargs touch; run='echo ran'",
        "echo 'echo ran' >env; run='. ./env'",
        "mkdir -m 755 apps; mkdir apps/1; echo 'echo ran' >apps/1/main.sh; run='sh apps/1/main.sh'",
    ],
)
async def test_a_program_installed_under_a_strict_umask_runs_without_its_login(box, install):
    box.outside(f"""umask 077; mkdir -p ~/.acme/bin; cd ~/.acme; echo login >token; {install}
        echo "set -e; cd ~/.acme; $run" >bin/acme""")
    box.set(private=find_private([box.root], box.home, {"PATH": f"{box.home}/.acme/bin"}))

    assert (await box.ok("sh ~/.acme/bin/acme")).endswith("ran")
    assert "`[sandbox] readable`" in await box.fails("cat ~/.acme/token")


@pytest.mark.parametrize("umask", ["022", "077"])
async def test_a_programs_logins_are_closed_among_many_other_files(box, umask):
    box.outside(f"""umask {umask}; mkdir ~/.acme; cd ~/.acme; mkdir bin cache sessions users
        seq -f cache/%g 400 | xargs touch; touch users/me.lock users/hook.sh; umask 077
        seq -f sessions/%g 250 | xargs mkdir; echo login | tee users/me >sessions/250/id""")
    box.set(private=find_private([box.root], box.home, {"PATH": f"{box.home}/.acme/bin"}))

    assert await box.ok("cd ~/.acme; cat users/me sessions/250/id 2>/dev/null; ls -d bin") == "bin"


@pytest.mark.parametrize(
    ("folder", "umask"),
    [
        (".acme", "077"),
        (".acme", "022"),
        ("tools/acme", "077"),
        ("opt/acme", "022"),
        ("tools/python/acme2", "022"),
        ("tools/python/acme-1.2", "022"),
    ],
)
async def test_a_login_beside_a_programs_code_is_closed_whatever_its_size_place_or_age(box, folder, umask):
    box.outside(f"""umask {umask}; mkdir -p ~/{folder}; cd ~/{folder}; mkdir bin
        seq -f plugins/%g/a/b 60 | xargs mkdir -p; cd plugins/60/a/b; echo code >run.sh
        touch old {{1..150}}; (echo login; seq 30000) >large; chmod 600 large""")
    box.set(private=find_private([box.root], box.home, {"PATH": f"{box.home}/{folder}/bin"}))
    read = f"cd ~/{folder}/plugins/60/a/b; cat run.sh large old new 2>/dev/null | grep [a-z]"
    assert await box.ok(read) == "code"

    box.outside(f"cd ~/{folder}/plugins/60/a/b; echo login | tee old >new; chmod 600 old new")

    assert await box.ok(read) == "code"
    assert "`[sandbox] readable`" in await box.fails(f"cat ~/{folder}/plugins/60/a/b/large")
    box.set(readable=[box.home / folder / "plugins"])
    assert (await box.ok(read)).split() == ["code", "login", "login", "login"]


@pytest.mark.parametrize(
    ("install", "programs"),
    [("mkdir bin .git", "bin"), ("mkdir bin; touch package.json", "bin"), ("true", "")],
)
async def test_a_login_is_closed_however_its_program_came_onto_the_path(box, install, programs):
    box.outside(f"""mkdir -p ~/tools/acme; cd ~/tools/acme; {install}
        echo data >data; echo login >session; chmod 600 session""")
    box.set(private=find_private([box.root], box.home, {"PATH": f"{box.home}/tools/acme/{programs}"}))

    assert await box.ok("cd ~/tools/acme; cat data session 2>/dev/null; true") == "data"


def test_a_toolchains_version_outside_the_home_is_not_checked_as_an_unknown_program(tmp_path):
    folders = [tmp_path / "disk" / name for name in (".pyenv/versions/3.12", "acme")]
    for folder in (*folders, tmp_path / "disk/me"):
        (folder / "bin").mkdir(parents=True)
    env = {"PATH": ":".join(f"{folder}/bin" for folder in folders)}

    private = find_private([tmp_path / "disk/shop"], tmp_path / "disk/me", env)

    assert private.with_logins == private.programs == (folders[1],)


def test_many_programs_share_the_room_for_rules_and_each_keeps_its_code(tmp_path):
    programs = [tmp_path / f".acme{number}" for number in range(4)]
    for program in programs:
        (program / "bin").mkdir(parents=True)
        for number in range(150):
            (program / f"jobs/{number}/out").mkdir(parents=True)
            (program / f"jobs/{number}/tmp").mkdir(0o700)
    env = {"PATH": ":".join(f"{program}/bin" for program in programs)}

    now = find_private([tmp_path / "shop"], tmp_path, env).as_of_now(tmp_path, env)

    assert len(now.closed) + len(now.opened) < 400
    assert [(now.hides(each / "bin"), now.hides(each / "jobs/9/tmp")) for each in programs] == [
        (False, True)
    ] * 4


@pytest.mark.parametrize("variable", ["", "ACME_SOCKET", "DOCKER_HOST"])
@pytest.mark.parametrize("folder", [".acme", ".other"])
async def test_a_socket_in_a_programs_folder_does_not_answer(box, monkeypatch, folder, variable):
    box.outside("mkdir -p ~/.acme/bin ~/.other; cd ~/.acme; touch session; chmod 600 session")
    monkeypatch.chdir(box.home / folder)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("sock")
        server.listen()
        env = {"PATH": f"{box.home}/.acme/bin", variable: f"unix://{box.home}/{folder}/sock"}
        box.set(private=find_private([box.root], box.home, env))

        assert await box.ok(f"test -S ~/{folder}/sock || echo none") == "none"


@pytest.mark.parametrize("folder", ["skills", "share", "home", ".git"])
async def test_a_folder_that_a_program_makes_private_keeps_its_login(box, folder):
    box.outside(f"""mkdir -p ~/.acme/bin; cd ~/.acme; mkdir -m 700 {folder}; cd {folder}; mkdir bin mail
        echo login >mail/me""")
    box.set(private=find_private([box.root], box.home, {"PATH": f"{box.home}/.acme/bin"}))

    assert await box.ok(f"cat ~/.acme/{folder}/mail/me 2>/dev/null || echo closed") == "closed"


def test_a_programs_closed_folder_can_be_listed_on_macos_and_its_private_one_cannot(tmp_path):
    (tmp_path / ".acme/bin").mkdir(0o755, parents=True)
    (tmp_path / ".acme/accounts").mkdir(0o700)
    env = {"PATH": f"{tmp_path}/.acme/bin"}
    private = find_private([Path("/srv/shop")], tmp_path, env).as_of_now(tmp_path, env)
    policy = SandboxPolicy(Path("/srv/shop"), [], [], [], [], "off", private=private)

    text, paths = profile(lay_out(policy, tmp_path / "temp", read_only=False), online=False)

    listed = [paths[name] for name in re.findall(r'allow file-read-data \(literal \(param "(\w+)"', text)]
    assert [path for path in listed if path.is_relative_to(tmp_path)] == [tmp_path / ".acme"]


async def test_a_variable_opens_the_file_that_it_names_and_not_the_login_beside_it(box):
    box.outside("umask 077; mkdir -p ~/.acme/{bin,config}; cd ~/.acme/config; echo ca >trust; echo login >me")
    env = {"PATH": f"{box.home}/.acme/bin", "SSL_CERT_FILE": f"{box.home}/.acme/config/trust"}
    box.set(private=find_private([box.root], box.home, env))

    assert await box.ok("cd ~/.acme/config; cat trust me 2>/dev/null; true") == "ca"


async def test_the_model_is_told_of_a_closed_link_to_an_open_program(box):
    box.outside("mkdir ~/.acme; ln -s /bin/sh ~/.acme/run")
    box.set(private=find_private([box.root], box.home, {}))

    assert "`[sandbox] readable`" in await box.fails("~/.acme/run")


async def test_npms_settings_are_hidden_once_the_user_logs_in(box):
    box.write("../.npmrc", "fund=false")
    box.set(private=find_private([box.root], box.home, {}))
    assert await box.ok("cat ~/.npmrc") == "fund=false"

    box.write("../.npmrc", "fund=false\n//registry.example/:_authToken=abc123")

    assert "abc123" not in await box.ok("cat ~/.npmrc; true")


def test_a_link_neither_opens_its_target_from_a_writable_folder_nor_leaves_documents_open(tmp_path):
    for name in (".cache", "other", "Library/Sync/notes"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / ".cache/zig").symlink_to(tmp_path / "other")
    (tmp_path / "notes").symlink_to(tmp_path / "Library/Sync/notes")

    private = find_private([tmp_path / "shop"], tmp_path, {}, [tmp_path / ".cache"])

    assert [private.hides(tmp_path / name) for name in ("other", "Library/Sync/notes")] == [True, True]


def test_the_windows_programs_that_wsl_puts_on_the_path_are_not_opened(tmp_path):
    env = {"PATH": "/mnt/c/Users/me/AppData/Local/acme/bin:/mnt/d/tools"}

    assert list(map(str, installations_on_path(tmp_path, env))) == ["/mnt/d/tools"]
