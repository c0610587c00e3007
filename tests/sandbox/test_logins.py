"""No limit on the search of an unknown program's folder leaves a private file open."""

import os
import random

import pytest

from blitzd.sandbox import logins
from blitzd.sandbox.logins import rules_for_program
from blitzd.sandbox.policy import deepest


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def write(path, mode):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    path.chmod(mode)
    return path


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("limit", [None, "room", "_MAX_ENTRIES", "_MAX_DEPTH"])
def test_private_data_is_always_closed_and_the_rest_is_open_within_the_limits(
    tmp_path, monkeypatch, seed, limit
):
    chance = random.Random(seed)
    room = chance.randint(1, 8) if limit == "room" else 200
    monkeypatch.setattr(logins, "_MIN_ENTRIES", 1)
    if limit and limit != "room":
        monkeypatch.setattr(logins, limit, chance.randint(1, 8))
    share, files = chance.choice([0.05, 0.5, 0.95]), {}
    for number in range(80):
        folders = chance.choices(["a", "b", "c", "private"], k=chance.randint(0, 4))
        path = write(
            tmp_path.joinpath(*folders, f"{number}.json"), 0o644 if chance.random() > share else 0o600
        )
        files[path] = bool(path.stat().st_mode & 0o004) and "private" not in folders
        write(path.parent / chance.choice(["run.sh", ".git/HEAD", "app.lock"]), 0o644)
    for folder in tmp_path.rglob("private"):
        folder.chmod(0o700)

    rules = rules_for_program(tmp_path, room)

    opened = {path for path in files if deepest(rules, path)}
    public = set(filter(files.get, files))
    assert opened <= public if limit else opened == public
    assert len(rules) <= 2 * room + 1


def test_a_subfolder_that_is_too_large_closes_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "_MAX_ENTRIES", 20)
    monkeypatch.setattr(logins, "_MIN_ENTRIES", 2)
    cached = [write(tmp_path / f"cache/{number}/data", 0o644) for number in range(15)]
    others = [write(tmp_path / f"{name}/data", 0o644) for name in ("bin", "plugins")]
    others += [write(tmp_path / f"node_modules/{number}", 0o644) for number in range(30)]

    rules = rules_for_program(tmp_path, 200)

    assert [path for path in (*cached, *others) if deepest(rules, path)] == others


def test_the_subfolders_share_the_limit_and_the_libraries_come_first(tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "_MAX_ENTRIES", 20)
    monkeypatch.setattr(logins, "_MIN_ENTRIES", 2)
    for name, size in {"a": 8, "b": 8, "c": 1, "lib": 8}.items():
        for number in range(size):
            write(tmp_path / f"{name}/{number}", 0o644)

    rules = rules_for_program(tmp_path, 200)

    assert [name for name in ("a", "b", "c", "lib") if not deepest(rules, tmp_path / name)] == ["b"]


@pytest.mark.parametrize(("public", "mode"), [("config.toml", 0o644), ("acme", 0o755)])
def test_a_folder_of_mostly_private_files_is_not_taken_for_a_strict_umask(tmp_path, public, mode):
    write(tmp_path / public, mode)
    private = [write(tmp_path / name, 0o600) for name in ("env", "secrets.sh", "session")]

    rules = rules_for_program(tmp_path, 200)

    assert not any(deepest(rules, path) for path in private)


def test_a_new_login_in_a_folder_that_is_remembered_is_closed(tmp_path, monkeypatch):
    for number in range(200):
        write(tmp_path / f"plugins/{number}/main.js", 0o644)
    monkeypatch.setattr("blitzd.fs.stamps.COARSEST_TICK_SECONDS", 0)
    assert rules_for_program(tmp_path, 200) == {tmp_path: True}
    folder = tmp_path / "plugins/7"
    before, login = folder.stat().st_ctime_ns, write(folder / "session", 0o600)
    while folder.stat().st_ctime_ns == before:
        folder.touch()

    assert not deepest(rules_for_program(tmp_path, 200), login)


def test_a_file_that_is_made_private_in_a_folder_that_is_remembered_is_closed(tmp_path, monkeypatch):
    monkeypatch.setattr("blitzd.fs.stamps.COARSEST_TICK_SECONDS", -1)
    login = write(tmp_path / "plugins/cloud/session", 0o644)
    assert rules_for_program(tmp_path, 200) == {tmp_path: True}

    login.chmod(0o600)

    assert not deepest(rules_for_program(tmp_path, 200), login)


@pytest.mark.parametrize("name", ["secrets/env", "tls/local.pem", "cloud/login.sh"])
def test_a_private_file_alone_in_its_folder_is_closed(tmp_path, name):
    login = write(tmp_path / name, 0o600)

    assert not deepest(rules_for_program(tmp_path, 200), login)


def test_under_a_strict_umask_a_folder_is_code_by_its_name_only_in_an_installation(tmp_path):
    os.umask(0o077)
    files = [write(tmp_path / name, 0o600) for name in ("share/data", "home/share/acme/session")]

    rules = rules_for_program(tmp_path, 200)

    assert [deepest(rules, path) for path in files] == [True, False]


def test_under_a_strict_umask_a_certificate_is_open_unless_it_holds_a_key(tmp_path):
    os.umask(0o077)
    certificate = "-----BEGIN CERTIFICATE-----"
    texts = {"corp.pem": certificate, "5ed36f99.0": certificate, "ca.pem": f"{certificate}\nPRIVATE KEY"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)

    rules = rules_for_program(tmp_path, 200)

    assert [deepest(rules, tmp_path / name) for name in texts] == [True, True, False]


@pytest.mark.parametrize(("name", "mode"), [("lib/libacme.so.1", 0o600), ("bin/acme", 0o700)])
def test_a_binary_that_was_downloaded_as_a_private_file_is_open(tmp_path, name, mode):
    binary = write(tmp_path / name, mode)

    assert deepest(rules_for_program(tmp_path, 200), binary)


def test_a_script_that_is_kept_from_other_users_is_closed_among_public_files(tmp_path):
    public, private = write(tmp_path / "app/main.sh", 0o644), write(tmp_path / "app/login.sh", 0o600)

    rules = rules_for_program(tmp_path, 200)

    assert [deepest(rules, path) for path in (public, private)] == [True, False]


@pytest.mark.parametrize("folder", ["bin", "lib/acme", "share", "versions/1/etc", "maven/conf"])
def test_a_private_file_among_a_programs_public_code_is_closed(tmp_path, folder):
    write(tmp_path / "maven/bin/m2.conf", 0o644)
    public, private = write(tmp_path / folder / "data", 0o644), write(tmp_path / folder / "me", 0o600)

    rules = rules_for_program(tmp_path, 200)

    assert [deepest(rules, path) for path in (public, private)] == [True, False]


def test_past_the_limit_on_data_the_largest_files_are_closed_but_no_code_or_model(tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "_MAX_DATA_BYTES", 250_000)
    sizes = {
        "acme.log": 300_000,
        "lib/index": 200_000,
        "lib/words": 100_000,
        "lib/main.js": 300_000,
        "config": 1,
    }
    for name, size in sizes.items():
        write(tmp_path / name, 0o644).write_bytes(bytes(size))
    write(tmp_path / "lib/weights", 0o644).write_bytes(b"GGUF" + bytes(300_000))

    rules = rules_for_program(tmp_path, 200)

    assert [name for name in (*sizes, "lib/weights") if not deepest(rules, tmp_path / name)] == [
        "acme.log",
        "lib/index",
    ]
