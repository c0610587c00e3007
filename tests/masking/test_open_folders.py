"""Logins anywhere in the folders that commands can read are masked, however they are printed."""

import os
import time
from pathlib import Path

import pytest

from blitz.words import Verdict
from blitzd.core.caller import Caller
from blitzd.core.rules import Rule
from blitzd.masking import files
from blitzd.policy.gate import Gate
from blitzd.policy.paths import build_path_policy
from blitzd.policy.run_policy import RunPolicy
from blitzd.settings.schema import Sandbox

TOKEN = "9fQ2xLm7Rt4VbN8cKd3Zw6Hy"
PROGRAMS = (".acme", "tools/acme", "opt/acme", "tools/pyenv")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install(program, umask=0o022, data=()):
    """A program that Blitz does not know, with a script beside each file of `data`."""
    before = os.umask(umask)
    try:
        write(program / "bin/acme", "")
        for name, text in dict(data).items():
            write(program / name, text)
            write((program / name).with_name("run.sh"), "")
    finally:
        os.umask(before)


def secrets_in(home, deny=()):
    shop, env = (
        home / "code/shop",
        {"HOME": str(home), "PATH": ":".join(f"{home}/{name}/bin" for name in PROGRAMS)},
    )
    write(shop / "package.json", '{"dependencies": {"lib": "file:../lib"}}')
    write(home / "code/lib/package.json", "{}")
    (home / "data").symlink_to("disk")
    rules = [Rule.parse(text, Verdict.DENY, "--deny") for text in deny]
    paths = build_path_policy(
        Caller(shop, shop, env), Sandbox(readable=["~/data", "~/go", "~/.cargo"]), rules, [], sandboxed=True
    )
    return RunPolicy(Gate(paths, rules, []), None, None, None, None).secrets([shop], env, shop)


@pytest.mark.parametrize(
    ("name", "form", "value"),
    [
        (".m2/work/eu/settings.xml", "<password>{}</password>", "correct-horse-battery-staple"),
        (".sdkman/candidates/maven/3.9/conf/settings.xml", "<password>{}</password>", TOKEN),
        (".nvm/versions/node/v22/etc/npmrc", "//npm/:_authToken={}", "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed"),
        (".pyenv/versions/3.12/pip.conf", "index-url = https://me:{}@pypi.example/simple", TOKEN),
        (".gradle/init.d/repo.gradle", "credentials {{ password '{}' }}", "hunter2-hunter2"),
        (".sbt/1.0/plugins/repo.sbt", 'credentials += Credentials("Nexus", "repo", "me", "{}")', TOKEN),
        (".lein/profiles.clj", '{{:auth {{:password "{}"}}}}', TOKEN),
        (".julia/servers/pkg/token", "{}\n", TOKEN),
        ("code/lib/src/server/.env.production.local", "API_KEY={}", TOKEN),
        ("code/lib/examples/a/b/c/d/e/.env", "JWT_SECRET={}", "purple-monkey-dishwasher"),
        ("code/lib/services/messages/.env", "API_KEY={}", TOKEN),
        ("code/lib/server/.env", "API_KEY={}", "purple-monkey-dishwasher"),
        ("code/lib/server/.env", "API_KEY={}", "purpleMonkeyDishwasher"),
        ("code/lib/keys/old.pem", "------BEGIN PRIVATE KEY-----\n {}\n------END PRIVATE KEY-----", TOKEN),
        ("code/lib/i18n/scripts/sync/secrets.yml", "password: {}", "correct-horse-battery"),
        (".m2/work/settings.xml", "<password>{}</password>", "Correct horse battery staple"),
        (".m2/settings-work.xml.bak", "<password>{}</password>", TOKEN),
        (".config/git/config", '[url "https://oauth2:{}@git.example/"]', TOKEN),
        (".virtualenvs/shop/bin/postactivate", "export API_KEY={}", TOKEN),
        (".bazelrc", "build --remote_header=x-api-key={}", TOKEN),
        (".gradle/init.gradle", "password '{}'", "Xk9$mPq2vLw8"),
        (".gradle/init.d/lab.gradle", "value = '{}'", "glpat-Zq8xK2mP_vL4nR7t-1yB"),
        ("disk/reports/2024/config.yml", "api_key: {}", TOKEN),
    ],
)
def test_a_login_deep_in_an_open_folder_is_masked(tmp_path, name, form, value):
    write(tmp_path / name, form.format(value))

    assert secrets_in(tmp_path).for_model(value).startswith("[masked:")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".sbt/1.0/plugins/credentials.sbt", 'val token = sys.env.get("TOKEN")'),
        (".gradle/init.d/credentials.gradle", 'password = findProperty("nexusPassword", "")'),
        ("code/lib/demo/.env.test", "STORAGE_KEY=user-preferences-v2\nAPI_KEY=your-api-key-here"),
        ("code/lib/locales/en/auth.json", '{"password": "Password"}'),
        ("code/lib/messages/en/auth.json", '{"forgotPassword": "Forgot your password?"}'),
        ("code/lib/locales/ja/admin/credentials.json", '{"password": "パスワードを入力してください"}'),
        ("code/lib/src/credentials.dart", "refreshToken: refreshToken,"),
        ("code/lib/bin/token", "token = response.access_token\napi_key = get_api_key(user)"),
        (".gradle/init.gradle", "readPassword('Nexus password: ')"),
        ("code/lib/scripts/rotate-secrets.sh", "PASSWORD=$password\nSECRET=$1"),
        ("code/lib/src/Credentials.scala", "  token: Option[String],\n  val key = config.accessToken"),
        (".claude/skills/k8s/secret.yaml", "password: password"),
        ("go/pkg/mod/jwt/.env", f"TOKEN={TOKEN}"),
        (".cargo/registry/src/jwt/secrets.toml", f"token = '{TOKEN}'"),
        (".cache/uv/archive/secrets.toml", f"token = '{TOKEN}'"),
    ],
)
def test_code_and_made_up_keys_in_an_open_folder_are_not_masked(tmp_path, name, text):
    write(tmp_path / name, text)

    assert secrets_in(tmp_path).for_model(text) == text


@pytest.mark.parametrize(
    ("folder", "umask", "within"),
    [(".acme", 0o077, "libexec"), (".acme", 0o022, ""), ("tools/acme", 0o022, ""), ("opt/acme", 0o022, "")],
)
@pytest.mark.parametrize(
    ("name", "form", "value"),
    [
        ("plugins/cloud/session", "{}\n", TOKEN),
        ("plugins/cloud/session", "{}\n", "k3Jd9xQ2mP"),
        ("plugins/cloud/auth", "{}", "5c7bcf11286a8d0db41711f76ba35f7ae7927ab0"),
        ("plugins/cloud/me.json", '{{"version":1,"sid":"{}"}}', "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed"),
        ("lib/a/b/c/d/e/f/hosts", "eu.example me {}\r\n", TOKEN),
        ("cache/store/state.db", "SQLite format 3\0\0\1{}\0", TOKEN),
        ("plugins/db/default.ini", "[eu]\nuser = me\npassword = {}\n", "correct-horse-battery-staple"),
        ("plugins/cloud/me.json", '{{"token":"{}"}}', "abcdef.0123456789abcdef"),
        ("plugins/cloud/me.json", '{{"token":"{}"}}', "glpat-xYzAbQwErTyUiOpLkJhG"),
        ("plugins/cloud/servers.xml", "<password>{}</password>", "Tr0ub4dor&3x"),
        ("plugins/cloud/me.plist", "<key>password</key>\n<string>{}</string>", "Tr0ub4dor&3x"),
        ("plugins/cloud/hosts", "machine eu.example login me password {}", "Tr0ub4dor&3x"),
        ("plugins/cloud/jar", "".join(f"{TOKEN[::-1]}{number}\n" for number in range(30)) + "sid {}", TOKEN),
        ("plugins/cloud/login.sh", "export ACME_TOKEN={}", TOKEN),
        ("python3.11/pip.conf", "index-url = https://me:{}@pypi.example/simple", TOKEN),
        ("plugins/test/natasha", "natasha: {}", TOKEN),
        ("plugins/tokens/release", "{}", TOKEN),
        ("plugins/chat/room", "https://chat.example/services/{}", TOKEN),
        ("plugins/db/remote", "postgres://me:{}@db/shop", "hunter2-hunter2"),
    ],
)
def test_an_unknown_programs_login_is_masked_whatever_its_files_name(
    tmp_path, folder, umask, within, name, form, value
):
    install(tmp_path / folder, umask, {Path(within, name): form.format(value)})

    assert secrets_in(tmp_path).for_model(value).startswith("[masked:")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deploys", "shop 5c7bcf11286a8d0db41711f76ba35f7ae7927ab0"),
        ("manifest.json", '{"sha256": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"}'),
        ("SHA256SUMS", "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08  acme.tgz"),
        ("symbols", "vkCmdBeginRenderPass2 lib/x86_64-linux-gnu/libz abcdefghijklmnopqrstuvwxyz0123456789"),
        ("source", "https://git.example/acme/archive/5c7bcf11286a8d0db41711f76ba35f7ae7927ab0.tgz"),
        ("index", "\n".join(f"{TOKEN}{number}" for number in range(30))),
        ("main.js", f"const id = '{TOKEN}'"),
        ("session.json", '{"author": "me", "commit_id": "5c7bcf11286a8d0db41711f76ba35f7ae7927ab0"}'),
        (
            "shop.json",
            '{"projectId": "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed", "board": "esp32s3-devkitc-1-n8r8"}',
        ),
        ("last-run", "PASS: tests/test_cartTotal.sh\nPassword: authentication failed for user"),
        ("deploy.yaml", "existingSecret: shop-postgres-credentials"),
        ("play.yml", "update_password: on_create\npassword = var.db_password"),
        ("examples/web/.env", "API_KEY=your-api-key-goes-here"),
        ("acme.log", f"request {TOKEN} done"),
    ],
)
def test_an_unknown_programs_checksums_and_names_are_not_masked(tmp_path, name, text):
    install(tmp_path / ".acme", data={f"plugins/{name}": text})

    assert secrets_in(tmp_path).for_model(text) == text


@pytest.mark.parametrize(
    "name", ["tools/pyenv/versions/3.12/state", ".acme/lib/python3.12/state", "tools/acme/state"]
)
def test_a_known_toolchain_or_another_project_is_not_searched_as_a_program_is(tmp_path, name):
    for folder in (".acme", "tools/pyenv", "tools/acme"):
        install(tmp_path / folder)
    (tmp_path / "tools/acme/.git").mkdir()
    write(tmp_path / name, TOKEN)

    assert secrets_in(tmp_path).for_model(TOKEN) == TOKEN


def test_a_program_with_a_manifest_is_searched_as_a_program(tmp_path):
    install(tmp_path / ".acme", data={"package.json": "{}", "plugins/session": TOKEN})

    assert secrets_in(tmp_path).for_model(TOKEN) == "[masked:session]"


def test_the_path_to_a_random_name_is_not_masked_with_it(tmp_path):
    install(tmp_path / ".acme", data={"state": f"/Users/FirstLast/Library/Caches/{TOKEN}"})

    assert secrets_in(tmp_path).for_model("/Users/FirstLast/code") == "/Users/FirstLast/code"


def test_a_full_cache_crowds_out_neither_an_old_login_nor_a_new_one(tmp_path, monkeypatch):
    old, other = TOKEN[::-1], TOKEN.swapcase()
    cache = {f"cache/{number}": "" for number in range(1000)}
    install(tmp_path / ".acme", data=cache | {"z/z/session": old, "z/z/other": other})
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: time.time_ns() / 1e9 + 1)
        (secrets := secrets_in(tmp_path)).refresh()

    write(tmp_path / ".acme/z/z/new", TOKEN)

    assert secrets.for_model(f"{old} {TOKEN} {other}") == f"[masked:session] [masked:new] {other}"


@pytest.mark.parametrize(
    ("command", "form"),
    [
        ("cat ~/.acme/plugins/state.json", '{{"token":"{}"}}'),
        ("cd $HOME/.acme && head -c 99 plugins/*", '{{"token":"{}"}}'),
        ("jq -r .token ~/.acme/plugins/state.json", "{}"),
        ("cat ~/.acme/plugins/state.json 2>&1 | cut -d: -f2", "{}"),
        ("head ~/.acme/plugins/state.json; grep -n key signer.py", '{{"token":"{}"}}'),
        ("python3 -m json.tool ~/.acme/plugins/state.json", '{{"token":"{}"}}'),
        ("grep -r token ~", '{home}/.acme/plugins/state.json:{{"token":"{}"}}'),
    ],
)
@pytest.mark.parametrize("home", ["disk/me", "link/me"])
def test_a_login_in_a_file_too_large_to_search_is_masked_as_it_is_printed(tmp_path, home, command, form):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk")
    install(tmp_path / home / ".acme", data={"plugins/state.json": f'{{"token":"{TOKEN}"}}' + " " * 100_000})
    secrets = secrets_in(tmp_path / home)
    assert secrets.for_model(TOKEN) == TOKEN

    shown = secrets.stream_filter(command)(form.format(TOKEN, home=tmp_path / home))

    assert TOKEN not in shown
    assert "[masked:" in shown


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("~/.acme/bin/acme cat x", TOKEN),
        ("ls ~/.acme | head", TOKEN),
        ("cat ~/.acme-x/y x.json", TOKEN),
        ("cat ~/.acme/config.json; docker ps --no-trunc", TOKEN),
        ("cat ~/.acme/config.json orders.json", TOKEN),
        ("grep -n id ~/.acme/config.json README", f"README:1:{TOKEN}"),
        ("rg --files ~/.acme", f"~/.acme/jobs/{TOKEN}/out"),
        ("cat ~/.acme/logs/*", f"trace {TOKEN}"),
        ("cd ~/.acme && grep token lib/main.js", "const token = options.token2"),
        ("grep -r token ~/.acme", "~/.acme/lib/main.js:const token = options.Token2"),
    ],
)
def test_output_that_is_not_a_programs_data_is_not_searched_as_such(tmp_path, command, text):
    install(tmp_path / ".acme")
    (secrets := secrets_in(tmp_path)).refresh()

    assert secrets.stream_filter(command)(text) == text


def test_closed_files_neither_crowd_out_an_open_login_nor_are_read(tmp_path):
    closed = {f"{number}": TOKEN[::-1] for number in range(1000)}
    install(
        tmp_path / ".acme", 0o077, closed | {"z/data": "", "z/state": "", "z/bin/z": "", "z/lib/hosts": TOKEN}
    )

    assert secrets_in(tmp_path).for_model(f"{TOKEN} {TOKEN[::-1]}") == f"[masked:hosts] {TOKEN[::-1]}"


def test_a_store_of_folders_does_not_crowd_out_a_deeper_login(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_FOLDERS", 50)
    for number in range(60):
        (tmp_path / f"code/lib/data/{number}").mkdir(parents=True)
    write(tmp_path / "code/lib/server/api/.env", f"API_KEY={TOKEN}")

    assert secrets_in(tmp_path).for_model(TOKEN) == "[masked:API_KEY]"


def test_a_new_login_in_one_of_many_packages_is_masked_at_once_beside_a_deep_tree(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_FOLDERS_PER_SCAN", 30)
    shop = tmp_path / "code/shop"
    (shop / "/".join("a" * 100)).mkdir(parents=True)
    for number in range(20):
        (shop / f"packages/{number}").mkdir(parents=True)
    (secrets := secrets_in(tmp_path)).refresh()

    write(shop / "packages/9/.env", f"API_KEY={TOKEN}")

    assert secrets.for_model(TOKEN) == "[masked:API_KEY]"


def test_a_login_among_a_dependencys_many_packages_is_masked(tmp_path):
    for number in range(150):
        write(tmp_path / f"code/lib/packages/{number}/.env", f"API_KEY={TOKEN}" if number == 149 else "")

    assert secrets_in(tmp_path).for_model(TOKEN) == "[masked:API_KEY]"


@pytest.mark.parametrize("name", ["Documents/shop/.env", ".m2/denied/.env", ".m2/work/denied.env"])
def test_masking_confirms_no_guess_at_a_closed_file(tmp_path, name):
    write(tmp_path / name, f"API_KEY={TOKEN}")
    write(link := tmp_path / ".m2/eu/.env", "")
    secrets = secrets_in(tmp_path, ["read(~/.m2/denied)", "read(~/.m2/work/denied.env)"])
    secrets.refresh()

    link.unlink()
    link.symlink_to(tmp_path / name)

    assert secrets.for_model(TOKEN) == TOKEN
