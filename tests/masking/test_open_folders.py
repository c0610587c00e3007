"""Logins anywhere in the folders that commands can read are masked, however they are printed."""

import pytest

from blitzd.masking import files
from tests.masking.homes import TOKEN, secrets_in, write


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


@pytest.mark.parametrize("folder", ["code/shop", "code/lib", ".m2"])
def test_a_secret_at_the_end_of_a_large_settings_file_is_masked(tmp_path, folder):
    write(tmp_path / folder / "main.tfstate", '{"size": 1},\n' * 50_000 + f'"password": "{TOKEN}"')

    assert secrets_in(tmp_path).for_model(TOKEN) == "[masked:password]"
