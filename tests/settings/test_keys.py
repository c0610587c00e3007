import asyncio
import stat

import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.errors import KeyringLocked

from blitz.errors import NotFoundError, UsageError
from blitz.paths import Home
from blitzd.settings.keys import KeyStore
from blitzd.settings.schema import Auth

AUTO, FILE = Auth(), Auth(store="file")
URL = "http://127.0.0.1:1/v1"


class MemoryKeyring(KeyringBackend):
    priority = 5
    viable = False  # So that the library never picks it by itself.
    locked = False

    def __init__(self):
        self.entries = {}

    def get_password(self, service, username):
        return self.entries.get((service, username))

    def set_password(self, service, username, password):
        if self.locked:
            raise KeyringLocked
        self.entries[service, username] = password

    def delete_password(self, service, username):
        del self.entries[service, username]


@pytest.fixture(autouse=True)
def ring(monkeypatch):
    ring = MemoryKeyring()
    monkeypatch.setattr(keyring, "get_keyring", lambda: ring)
    return ring


@pytest.fixture
def store(tmp_path):
    return KeyStore(Home(tmp_path))


@pytest.mark.parametrize("auth", [AUTO, FILE])
async def test_a_key_is_given_only_for_its_endpoint_until_it_is_deleted(store, ring, tmp_path, auth):
    key = await store.set("local", "secret-1", URL, auth)

    assert "secret-1" not in repr(key)
    assert await KeyStore(Home(tmp_path)).secret("local", URL) == "secret-1"
    assert await store.secret("local", None) is None

    await store.delete("local")

    assert (await store.secret("local", URL), ring.entries) == (None, {})
    with pytest.raises(NotFoundError):
        await store.delete("local")


async def test_the_keyring_holds_the_secret_for_this_home_alone(store, tmp_path):
    other = KeyStore(Home(tmp_path / "other"))
    key = await store.set("openai", "secret-1", None, AUTO)
    await other.set("openai", "secret-2", None, AUTO)

    assert (key.source, await store.secret("openai", None)) == ("keyring", "secret-1")
    assert "secret-1" not in (tmp_path / "keys.json").read_text()


async def test_with_no_keyring_it_goes_to_a_private_file(store, ring, tmp_path):
    ring.priority = 0
    key = await store.set("openai", "secret-1", None, AUTO)

    assert (key.source, ring.entries) == ("file", {})
    assert stat.S_IMODE((tmp_path / "keys.json").stat().st_mode) == 0o600


async def test_a_key_that_moves_to_the_file_leaves_the_keyring(store, ring):
    await store.set("openai", "secret-1", None, AUTO)
    await store.set("openai", "secret-2", None, FILE)

    assert (await store.secret("openai", None), ring.entries) == ("secret-2", {})


async def test_a_locked_keyring_says_what_to_do(store, ring):
    ring.locked = True
    with pytest.raises(UsageError, match=r"auth\.store file"):
        await store.set("openai", "secret-1", None, AUTO)


async def test_keys_set_at_once_are_all_kept(store):
    await asyncio.gather(*(store.set(f"p{n}", "secret", None, FILE) for n in range(10)))
    assert len(await store.all()) == 10


async def test_a_damaged_file_is_named_and_not_quoted(store, tmp_path):
    (tmp_path / "keys.json").write_text('{"openai": "secret-1"')
    with pytest.raises(UsageError, match=r"keys\.json is damaged") as raised:
        await store.all()
    assert "secret-1" not in str(raised.value)
