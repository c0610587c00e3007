"""Every login in the data that is open in an unknown program's folder is masked, whatever prints it."""

import random
import sqlite3
import string
import subprocess
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from blitzd.masking import reading
from blitzd.masking.detection import Secret, named_secrets
from blitzd.masking.excerpts import excerpts
from blitzd.masking.mask import MARKER
from blitzd.sandbox import logins
from tests.masking.homes import TOKEN, install, secrets_in, write

PADDING = "# nothing to see here\n" * 15_000
CERTIFICATE = "\n".join(
    [
        "-----BEGIN CERTIFICATE-----",
        *(f"{TOKEN[::-1]}{line}" for line in range(25)),
        "-----END CERTIFICATE-----",
    ]
)
LOGINS = [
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
    ("plugins/db/me.json", '{{"password":"{}","port":1}}', "&a,b c;hunter"),
    ("plugins/db/me.ini", "api_key = {}", "MyOwnSecret2024"),
    ("plugins/db/me.yml", "password: |\n  {}\n", "correct-horse-battery-staple"),
    ("plugins/db/me.config", '<add key="ClearTextPassword" value="{}" />', TOKEN),
    ("plugins/ide/4312.lock", '{{"pid":1,"authToken":"{}"}}', "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed"),
    ("plugins/logs/today", "GET / Authorization: Bearer {} 200", TOKEN),
    ("plugins/docs/state.json", '{{"token":"{}"}}', "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed"),
    ("plugins/tls/client", "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", "A/b+Cd/EfG+h"),
    ("plugins/db/remote", "https://{}@git.example/shop", "glpat-xYzAbQwErTyUiOpLkJhG"),
    ("plugins/db/me.json", '{{"db_pass": "{}"}}', "#Kq2m'Lp9Zr"),
    ("plugins/db/me.json", '{{"saved":"{{\\"password\\":\\"{}\\"}}"}}', "hunter2-hunter2"),
    ("plugins/db/me.toml", 'password = """\n{}\n"""', "correct-horse-battery-staple"),
    ("plugins/db/me.ini", "Server=db;Uid=me;Pwd={};", "hunter2-hunter2"),
    ("plugins/db/me.ini", "secret" + " " * 50 + "= {}", "k3Jd9xQ2mP"),
    ("plugins/acme.log", "\x1b[36mtoken\x1b[0m={}", TOKEN),
    ("plugins/deploy.sh", 'curl -H "Authorization: Bearer {}"', TOKEN),
    ("plugins/fixtures/state", "{}", TOKEN),
    ("plugins/vpn", f"{CERTIFICATE}\naccount {{}}", TOKEN),
    ("plugins/db/me.xml", "<secret>{}</secret>", "My$ecretPass!"),
    ("plugins/db/me.ini", "client_secret = '{}'", "x9<Kq2mLp#Zr"),
    ("plugins/cloud/hosts", "machine eu.example password {}", "Tr0ub4dor&3x"),
    ("plugins/cloud/me.json", '{{"Authorization": "Bearer {}"}}', "xYzAbQwErTyUiOpLkJhG"),
    ("plugins/acme.log", "sent Authorization: Bearer eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtZSJ9.{}", TOKEN),
    ("plugins/acme.log", "INFO access_token: ya29.{}", TOKEN),
    ("plugins/history", "acme login --password {}", "Tr0ub4dor!x9"),
    ("plugins/db/me.yml", "password: >-\n  {}\n", "correct-horse-battery-staple"),
    ("plugins/db/me.xml", '<option name="password" value="{}"/>', "correct-horse-battery-staple"),
    ("plugins/deploy.sh", "GH={}", f"ghp_{TOKEN}"),
    ("plugins/cloud/me.json", '{{"sid":"{}"}}', "s_kejo3duxa7plemi9vobu2cawez5rtoq8"),
    ("plugins/cloud/me.json", '{{"auth":"{}"}}', "kejo3duxa7plemi9"),
    ("plugins/wrap", "#!/bin/sh\nexport ACME_TOKEN={}", TOKEN),
]


@pytest.mark.parametrize(
    ("folder", "umask", "within"),
    [(".acme", 0o077, "libexec"), (".acme", 0o022, ""), ("tools/acme", 0o022, ""), ("opt/acme", 0o022, "")],
)
@pytest.mark.parametrize(("name", "form", "value"), LOGINS)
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
        ("paginators.json", '{"result_key": "ReservedEc2Instances"}'),
        ("tests/users.json", '{"password": "letmein"}'),
        ("chats/1.jsonl", '{"text":"TENANT = 1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed"}'),
        ("chats/2", PADDING + '{"text":"login({password: userPassword})"}'),
        ("requests", "".join(f"idempotency_key={TOKEN}{number}\n" for number in range(200))),
        ("picture.json", f'{{"image": "{TOKEN * 100}"}}'),
        ("usage", "acme login --password $S3_PASSWORD"),
        ("notes", "Give the password again.\npassword\nretries=12345678x"),
        ("acme.log", f"request {TOKEN} done"),
    ],
    ids=lambda text: text[-30:],
)
def test_an_unknown_programs_checksums_and_names_are_not_masked(tmp_path, name, text):
    install(tmp_path / ".acme", data={f"plugins/{name}": text})

    assert secrets_in(tmp_path).for_model(text) == text


@pytest.mark.parametrize("name", ["tools/pyenv/versions/3.12/state", ".acme/lib/python3.12/state"])
def test_a_known_toolchain_is_not_searched_as_a_program_is(tmp_path, name):
    for folder in (".acme", "tools/pyenv"):
        install(tmp_path / folder)
    write(tmp_path / name, TOKEN)

    assert secrets_in(tmp_path).for_model(TOKEN) == TOKEN


def test_a_program_with_a_manifest_is_searched_as_a_program(tmp_path):
    install(tmp_path / ".acme", data={"package.json": "{}", "plugins/session": TOKEN})

    assert secrets_in(tmp_path).for_model(TOKEN) == "[masked:session]"


def test_the_path_to_a_random_name_is_not_masked_with_it(tmp_path):
    install(tmp_path / ".acme", data={"state": f"/Users/FirstLast/Library/Caches/{TOKEN}"})

    assert secrets_in(tmp_path).for_model("/Users/FirstLast/code") == "/Users/FirstLast/code"


def test_closed_files_neither_crowd_out_an_open_login_nor_are_read(tmp_path):
    closed = {f"{number}": TOKEN[::-1] for number in range(1000)}
    install(
        tmp_path / ".acme", 0o077, closed | {"z/data": "", "z/state": "", "z/bin/z": "", "z/lib/hosts": TOKEN}
    )

    assert secrets_in(tmp_path).for_model(f"{TOKEN} {TOKEN[::-1]}") == f"[masked:hosts] {TOKEN[::-1]}"


@pytest.mark.parametrize(
    ("name", "form", "value"), [each for each in LOGINS if each[1:] != ("{}\n", "k3Jd9xQ2mP")]
)
def test_a_login_is_masked_anywhere_in_a_large_file(tmp_path, name, form, value):
    text = form.format(value).removeprefix("#!/bin/sh")
    install(tmp_path / ".acme", 0o077, {f"share/acme/{name}": f"{PADDING}{text}\n{PADDING}"})

    assert secrets_in(tmp_path).for_model(value).startswith("[masked:")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("before", range(0, 48, 8))
def test_a_login_across_two_blocks_of_a_long_line_is_masked_whole(tmp_path, encoding, before):
    install(tmp_path / ".acme")
    characters = reading._BLOCK_BYTES // (2 if encoding == "utf-16" else 1) - before - 12
    text = f'{{"notes":"{" " * characters}","token":"{TOKEN}","more":"{" " * 1_100_000}"}}'
    (tmp_path / ".acme/state.json").write_text(text, encoding)

    assert MARKER.fullmatch(secrets_in(tmp_path).for_model(TOKEN))


def test_each_of_many_logins_is_masked_among_many_ids(tmp_path):
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_letters + string.digits * 2, k=32)) for _ in range(1000)]
    tokens, ids = words[:500], words[500:]
    rows = (f'{{"id":"{id}","token":"{token}"}}' for id, token in zip(ids, tokens, strict=True))
    install(tmp_path / ".acme", data={"accounts.json": f"[{','.join(rows)}]"})
    secrets = secrets_in(tmp_path)

    assert secrets.for_model(" ".join(tokens)).count("[masked:token") == len(tokens)
    assert secrets.for_model(" ".join(ids)) == " ".join(ids)


def test_a_login_among_many_files_is_masked_and_so_is_each_later_one(tmp_path):
    old, new, edited = TOKEN[::-1], TOKEN.swapcase(), TOKEN
    cache = {f"cache/{number}/data": "" for number in range(1100)}
    install(tmp_path / ".acme", data=cache | {"z/z/old": old})
    (secrets := secrets_in(tmp_path)).refresh()

    write(tmp_path / ".acme/cache/999/new", new)
    write(tmp_path / ".acme/cache/998/data", edited)

    assert secrets.for_model(f"{old} {new} {edited}") == "[masked:old] [masked:new] [masked:data]"


@pytest.mark.parametrize("private", ["cloud", "cloud/state"])
def test_a_login_that_opens_during_a_run_is_masked(tmp_path, private):
    install(tmp_path / ".acme", data={"cloud/state": TOKEN})
    (tmp_path / ".acme" / private).chmod(0o700)
    secrets = secrets_in(tmp_path)
    assert secrets.for_model(TOKEN) == TOKEN

    (tmp_path / ".acme" / private).chmod(0o755)

    assert secrets.for_model(TOKEN) == "[masked:state]"


def test_a_link_to_a_closed_file_is_not_read(tmp_path):
    install(tmp_path / ".acme")
    write(tmp_path / "Documents/state", TOKEN)
    (tmp_path / ".acme/state").symlink_to(tmp_path / "Documents/state")

    assert secrets_in(tmp_path).for_model(TOKEN) == TOKEN


@pytest.mark.parametrize("folder", [".acme", "tools/acme"])
def test_a_program_that_is_installed_as_a_virtualenv_is_searched(tmp_path, folder):
    install(tmp_path / folder, data={"pyvenv.cfg": "", "var/state": TOKEN})

    assert secrets_in(tmp_path).for_model(TOKEN) == "[masked:state]"


@pytest.mark.parametrize("part", ["share/other", "bin", "versions/1"])
@pytest.mark.parametrize("is_new", [False, True])
def test_the_open_data_of_a_program_that_is_not_on_the_path_is_searched(tmp_path, is_new, part):
    secrets = secrets_in(tmp_path) if is_new else None
    install(tmp_path / ".other", data={f"{part}/state": TOKEN})

    assert (secrets or secrets_in(tmp_path)).for_model(TOKEN) == "[masked:state]"


def test_in_a_clone_the_files_that_git_tracks_are_searched_as_code_and_caches_are_left_out(tmp_path):
    clone, constant, key = tmp_path / "tools/acme", TOKEN[::-1], TOKEN.swapcase()
    install(clone, data={"table": constant, "defaults": f"api_key = {key}"})
    subprocess.run("git init -q && git add .", shell=True, cwd=clone, check=True)
    install(clone, data={"state": TOKEN, "target/CACHEDIR.TAG": "", "target/table": constant})

    shown = secrets_in(tmp_path).for_model(f"{TOKEN} {key} {constant}")

    assert shown == f"[masked:state] [masked:api_key] {constant}"


@pytest.mark.parametrize(("start", "shown"), [(b"\0\xff", "[masked:token]"), (b"GGUF", TOKEN)])
def test_a_large_binary_file_is_searched_unless_its_format_holds_no_state(tmp_path, start, shown):
    install(tmp_path / ".acme")
    (tmp_path / ".acme/state").write_bytes(start + bytes(1_100_000) + f"token={TOKEN}\1\2".encode())

    assert secrets_in(tmp_path).for_model(TOKEN) == shown


@pytest.mark.parametrize("name", ["access_token", "github"])
def test_a_login_is_masked_in_a_database_that_is_full_of_ids(tmp_path, name):
    install(tmp_path / ".acme")
    ids = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))) for number in range(300)]
    with closing(sqlite3.connect(tmp_path / ".acme/state.db")) as database, database:
        database.execute("CREATE TABLE settings (name, value)")
        database.executemany("INSERT INTO settings VALUES (?, ?)", [(name, TOKEN), *((id, 1) for id in ids)])

    shown = secrets_in(tmp_path).for_model(f"{ids[0]} {TOKEN}")

    assert shown.startswith(f"{ids[0]} [masked:")


def test_data_that_is_closed_for_its_size_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "_MAX_DATA_BYTES", len(PADDING))
    install(tmp_path / ".acme", data={"history": TOKEN + PADDING})

    assert secrets_in(tmp_path).for_model(TOKEN) == TOKEN


NAMES = """
    token secret password passwd passphrase credentials apiKey db_pass authorization creds pat jwt cookie dsn
    webhook db_pwd api_custom_headers op_session salt pepper pw pin mnemonic
"""


@pytest.mark.parametrize("name", NAMES.split())
def test_the_excerpts_keep_each_name_that_makes_a_value_a_secret(name):
    text = f"{PADDING[:5000]}\n{name} = k3Jd9xQ2mP\n"

    assert list(named_secrets(excerpts(text))) == list(named_secrets(text)) == [Secret(name, "k3Jd9xQ2mP")]
