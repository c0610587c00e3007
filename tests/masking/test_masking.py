from pathlib import Path

import pytest

from blitzd.core.errors import ToolError
from blitzd.masking.secrets import Secrets

TOKEN = "9fQ2xLm7Rt4VbN8cKd3Zw6Hy"
PEM = f"-----BEGIN PRIVATE KEY-----\n{TOKEN}+/\n{TOKEN[::-1]}==\n-----END PRIVATE KEY-----"


def secrets_of(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode())
    secrets = Secrets([folder])
    secrets.refresh()
    return secrets


@pytest.mark.parametrize(
    ("name", "form", "marker"),
    [
        (".env", "\ufeffAPI_KEY={}\r\nPORT=1\r\n", "API_KEY"),
        (".envrc", "export API_KEY='{}' # live\n", "API_KEY"),
        ("a/b/c/.env.production", '# API_KEY = "{}"\n', "API_KEY"),
        ("prod.env", "MAILER={}\n", "MAILER"),
        (".env", "DATABASE_URL=postgres://app:{}@db/shop\n", "DATABASE_URL"),
        (".env", "SLACK=https://hooks.example.com/services/{}\n", "SLACK"),
        (".env", 'DB="Server=db;Password={};Pooling=true"\n', "Password"),
        (".npmrc", "//localhost:4873/:_authToken={}\n", "_authToken"),
        ("config/secrets.yaml", "mail:\n  password: {}\n", "password"),
        ("secrets.yaml", "signing_key: |\n  {}\nport: 1\n", "signing_key"),
        ("credentials.json", '{{"type":"user","clientSecret":"{}"}}', "clientSecret"),
        ("config/master.key", "{}\n", "master.key"),
        (".netrc", "machine example.com login me password {}\n", "password"),
        ("settings.xml", "<server><id>hub</id>\n<password>{}</password></server>", "password"),
        ("NuGet.Config", '<add key="ClearTextPassword" value="{}" />', "ClearTextPassword"),
        (".config/pip/pip.conf", "[global]\nindex-url = https://me:{}@example.com/simple\n", "index-url"),
        (".config/pypoetry/auth.toml", '[pypi-token]\npypi = "{}"\n', "pypi"),
        (".config/pnpm/rc", "//localhost:4873/:_authToken={}\n", "_authToken"),
        ("deploy/secrets/db", "{}\n", "db"),
        (".Renviron", "API_KEY={}\n", "API_KEY"),
        ("My-Service-Account.JSON", '{{"clientSecret":"{}"}}', "clientSecret"),
        (".yarnrc", '"//localhost:4873/:_authToken" "{}"\n', "_authToken"),
        (".condarc", "channels:\n  - https://me:{}@example.com/c\n", "password"),
        (".pgpass", "db:5432:shop:app:{}\n", "password"),
        (".env", "HEADER='Bearer {}'\n", "HEADER"),
        (".env", 'API_KEYS=["{}"]\n', "API_KEYS"),
        (".envrc", "export SECRET=${{OTHER:-{}}}\n", "SECRET"),
        ("config/database.yml", "production:\n  password: {}\n", "password"),
        ("local_settings.py", "SECRET_KEY = '{}'\n", "SECRET_KEY"),
        ("config.json", '{{"token": "{}"}}', "token"),
        ("docker-compose.override.yml", "environment:\n  - API_KEY={}\n", "API_KEY"),
        (".zshrc", "export OPENAI_API_KEY={}\n", "OPENAI_API_KEY"),
        (".git/config", '[remote "origin"]\n\turl = https://me:{}@example.com/shop.git\n', "url"),
    ],
)
def test_only_the_value_is_masked_and_it_comes_back(tmp_path, name, form, marker):
    text = form.format(TOKEN)
    secrets = secrets_of(tmp_path, name, text)

    assert secrets.for_model(text) == form.format(f"[masked:{marker}]")
    assert secrets.unmasked_content(secrets.masked_content(text.encode()), text.encode(), "") == text.encode()


@pytest.mark.parametrize(
    ("name", "text"), [("id_rsa", PEM), (".env", f'A="{PEM}"'), (".env", "A=" + PEM.replace("\n", r"\n"))]
)
def test_each_line_of_a_private_key_is_masked_however_it_is_spelled(tmp_path, name, text):
    shown = secrets_of(tmp_path, name, text).for_model(f"{text}\n{PEM}")

    assert (TOKEN in shown, TOKEN[::-1] in shown, shown.count("BEGIN PRIVATE KEY")) == (False, False, 2)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env.example", f"API_KEY={TOKEN}"),
        (
            "compose.yml",
            f"password: postgres\nrevision: {TOKEN}\nkey: cache-v2-linux\nurl: db://a:postgres@db",
        ),
        ("settings.py", "password = form.password1\nSECRET_KEY = env('KEY_2')\nsecret = oauth2_secret"),
        ("settings.py", "# As in postgres://user:password123@host"),
        ("bunfig.toml", 'token = "$npm_token"'),
        ("test_settings.py", f"API_KEY = '{TOKEN}'"),
        ("credentials.py", "token = request.headers.get('x')\nTOKEN_VARIABLE = 'GITHUB_TOKEN'"),
        ("credentials.dart", "refreshToken: credentials.refreshToken,"),
        (".env", "TOKEN_TTL=3600\nUSE_AUTH=true\nAUTH_URL=https://auth.example.com/login\nAPI_KEY=${OTHER}"),
        (".env", f"NEXT_PUBLIC_KEY={TOKEN}\nSSL_KEY=./certs/dev.key\nPASSWORD=\nSECRET= # fill in\nA=b"),
    ],
)
def test_what_is_no_secret_stays(tmp_path, name, text):
    assert secrets_of(tmp_path, name, text).for_model(text) == text


def test_a_gem_servers_login_is_masked_and_bundlers_settings_are_not(tmp_path):
    form = '---\nBUNDLE_GEM__EXAMPLE__COM: "me:{}"\nBUNDLE_PATH__SYSTEM: "true"\n'
    form += 'BUNDLE_BUILD__PG: "--with-pg-dir=/opt/pg"\n'
    text = form.format("7f3a91bc")

    assert secrets_of(tmp_path, ".bundle/config", text).for_model(text) == form.format("[masked:password]")


def test_a_password_that_starts_with_a_dollar_is_masked_and_a_variable_is_not(tmp_path):
    form = "PASSWORD='{}'\nTOKEN=$S3_TOKEN\n"
    text = form.format("$UPER5ECRET99")

    assert secrets_of(tmp_path, ".env", text).for_model(text) == form.format("[masked:PASSWORD]")


def test_an_ordinary_word_is_masked_only_as_the_password(tmp_path):
    secrets = secrets_of(tmp_path, ".env", "DB_PASSWORD=postgres")
    form = "import postgres\n{{'DB_PASSWORD': '{0}'}}\npostgres://postgres:{0}@db/postgres"

    assert secrets.for_model(form.format("postgres")) == form.format("[masked:DB_PASSWORD]")


def test_two_values_of_one_name_each_return_to_their_own_line(tmp_path):
    text = f"#KEY={TOKEN}\nKEY={TOKEN[::-1]}\n"
    secrets = secrets_of(tmp_path, ".env", text)

    swapped = secrets.unmasked_content(b"KEY=[masked:KEY]\n#KEY=[masked:KEY#2]\n", text.encode(), ".env")

    assert swapped.decode() == f"KEY={TOKEN}\n#KEY={TOKEN[::-1]}\n"
    with pytest.raises(ToolError):
        secrets.unmasked_content(b"KEY=[masked:part-of-KEY]", text.encode(), ".env")


def test_diffs_show_neither_a_denied_file_nor_a_key_that_was_once_committed():
    feed = Secrets(is_denied=lambda path: path == "my notes").stream_filter()
    denied, removed = "diff --git a/my notes b/my notes\n", "diff --git a/.env b/.env\n--- a/.env\n@@ -1 @@\n"

    shown = feed(f"{denied}@@ -0 +2 @@\n+Buy\n") + feed(f"+the rival\n{removed}-API_KEY={TOKEN}\n")

    left_out = "[Left out: a rule denies reading this file.]\n"
    assert shown == f"{denied}{left_out}{removed}-API_KEY=[masked:API_KEY]\n"


@pytest.mark.parametrize("name", ["secrets.dart", "secrets.ts", "credentials.py.bak"])
def test_a_password_in_a_secrets_module_is_masked(tmp_path, name):
    secrets = secrets_of(tmp_path, name, "dbPassword = 'Xk9mPq2vLw8!'")

    assert secrets.for_model("Xk9mPq2vLw8!") == "[masked:dbPassword]"


def test_a_password_that_ends_in_a_comma_is_masked(tmp_path):
    secrets = secrets_of(tmp_path, ".env", "PASSWORD=swordfish,")

    assert secrets.for_model("PASSWORD=swordfish,") == "PASSWORD=[masked:PASSWORD]"


def test_a_marker_whose_name_is_part_of_a_value_stays_whole(tmp_path):
    secrets = secrets_of(tmp_path, ".env", f"refreshTokenValue={TOKEN}\nKEY=my1refreshTokenValue2")

    assert secrets.for_model(TOKEN) == "[masked:refreshTokenValue]"


def test_a_file_that_only_quotes_a_marker_can_be_edited():
    assert Secrets().unmasked_content(b"See [masked:KEY].", b"[masked:KEY]", "a.md") == b"See [masked:KEY]."


@pytest.mark.parametrize(
    ("command", "form"),
    [("git show HEAD~:.env", "PORT=1\nKEY={}\n"), ("git grep -n KEY HEAD~", "HEAD~:api/.env:2:KEY={}\n")],
)
def test_a_key_that_only_git_still_has_is_masked(command, form):
    assert Secrets().stream_filter(command)(form.format(TOKEN)) == form.format("[masked:KEY]")


@pytest.mark.parametrize(
    "command",
    [
        "cat tests/fixtures/credentials.json",
        "cat /home/me/.blitz/shop/tests/fixtures/credentials.json",
        "~/.local/bin/pytest tests/test_credentials.py",
        "source ~/.bashrc && cat tests/test_credentials.py",
        ". ~/.config/acme/env.sh; cat src/config.js",
        "ls ~/.cargo/bin/* && cat tests/test_login.py",
        "~/.local/bin/rg -g secrets.toml token",
        "mvn -s ~/.m2/settings.xml test",
        "grep -rn secret ~/.cargo/registry/src src",
        "cat ~/.cargo/registry/src/index/jwt-1.0/tests/secrets.toml",
        "cd ~/.julia/servers && ls; cd /srv/shop && cat secrets.toml",
    ],
)
def test_a_made_up_key_that_a_command_prints_from_the_project_is_not_masked(command):
    secrets = Secrets([Path("/home/me/.blitz/shop")], {"HOME": "/home/me"})

    assert secrets.stream_filter(command)(f"token = '{TOKEN}'") == f"token = '{TOKEN}'"


@pytest.mark.parametrize(
    ("command", "form"),
    [
        ("cat ~/.m2/work/settings.xml", "<server><password>{}</password></server>"),
        ("cat ${HOME}/.nuget/NuGet/config/NuGet.Config", '<add key="password" value="{}" />'),
        ("cat ~/.m2/work/*", "<password>{}</password>"),
        ("cd ~ && cat .julia/servers/pkg/auth.toml", "password = '{}'"),
        ("cd; cd .julia/servers\nhead pkg/auth.toml", "password = '{}'"),
        ("bash -c 'cd /home/me/.julia/servers/pkg; cat <auth.toml'", "password = '{}'"),
        ('cat "$HOME/Library/Application Support/acme/auth.toml"', "password = '{}'"),
        (r"cat ~/Library/Application\ Support/acme/auth.toml", "password = '{}'"),
        ("find ~/.julia -name auth.toml | xargs cat", "password = '{}'"),
        ("grep -rh pass ~/.julia --include=auth.toml", "password = '{}'"),
        ("D=~/.julia/servers/pkg; cat $D/auth.toml", "password = '{}'"),
        ("cat $HOME/.julia/servers/$(hostname)/auth.toml", "password = '{}'"),
        ("pushd ~/.julia/servers/pkg && cat auth.toml", "password = '{}'"),
        ("cd -- ~/.local/share/acme && cat profiles/default/auth.toml", "password = '{}'"),
        ("set -x; source ~/.config/acme/env.sh", "+ password={}"),
        ("grep -rn -A2 user ~/.julia", "/home/me/.julia/v-1-2/auth.toml-3-password = '{}'"),
        ("grep -rn pass ~/.julia", "/home/me/.julia/servers/pkg/auth.toml:3:password = '{}'"),
        ("cd ~/.m2 && grep -r pass .", "./work/settings.xml:  <password>{}</password>"),
    ],
)
def test_a_login_that_a_command_prints_from_deep_in_a_dot_folder_is_masked(command, form):
    masked = Secrets([Path("/home/me/shop")], {"HOME": "/home/me"}).stream_filter(command)(form.format(TOKEN))

    assert masked == form.format("[masked:password]")


def test_the_keys_of_a_property_list_are_not_taken_for_logins():
    listed = "<key>EnvironmentVariables</key><key>com.apple.security.app-sandbox</key>"

    assert Secrets([], {"HOME": "/home/me"}).stream_filter("cat ~/Library/LaunchAgents/*")(listed) == listed
