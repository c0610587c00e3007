"""The keys that `blitz auth` stores, and those that runs wait for after a restart."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from pydantic import TypeAdapter, ValidationError

from blitz.errors import BlitzError, NotFoundError, UsageError
from blitz.fingerprints import fingerprint
from blitz.paths import Home, make_private
from blitzd.fs.files import write_atomically
from blitzd.settings.schema import Auth

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend


T = TypeVar("T")

LOGIN_PREFIX = "mcp:"
"""How the names of MCP servers' tokens begin."""


@dataclass(frozen=True)
class StoredKey:
    base_url: str | None
    """The only endpoint that the key may be sent to. None means the provider's default URL."""
    fingerprint: str
    secret: str | None = field(default=None, repr=False)
    """None if the secret is in the OS keyring."""

    @property
    def source(self) -> str:
        return "keyring" if self.secret is None else "file"


_FILE = TypeAdapter(dict[str, StoredKey])


class KeyStore:
    """keys.json lists every key, so the keyring, which may prompt, is opened only to use a secret."""

    def __init__(self, home: Home) -> None:
        self._path = home.root / "keys.json"
        self._service = f"blitz:{home.root}"
        self._writing = asyncio.Lock()

    async def all(self) -> dict[str, StoredKey]:
        return await asyncio.to_thread(self.read)

    async def secret(self, provider: str, base_url: str | None) -> str | None:
        """The provider's key, if it was set for this endpoint."""
        key = (await self.all()).get(provider)
        if key is None or key.base_url != base_url:
            return None
        secret = key.secret or await _in_keyring(
            lambda backend: backend.get_password(self._service, provider)
        )
        # A write cut short between the keyring and the file would pair a new key with an old endpoint.
        return secret if secret and fingerprint(secret) == key.fingerprint else None

    async def set(self, provider: str, secret: str, base_url: str | None, auth: Auth) -> StoredKey:
        async with self._writing:
            keys = await self.all()
            # The library gives a priority of 1 or more to the backends that it recommends.
            if auth.store == "auto" and await _in_keyring(lambda backend: backend.priority >= 1):
                await _in_keyring(lambda backend: backend.set_password(self._service, provider, secret))
                key = StoredKey(base_url, fingerprint(secret))
            else:
                await self._remove_from_keyring(provider, keys.get(provider))
                key = StoredKey(base_url, fingerprint(secret), secret)
            await asyncio.to_thread(self._write, keys | {provider: key})
            return key

    async def delete(self, provider: str) -> None:
        async with self._writing:
            keys = await self.all()
            if provider not in keys:
                raise NotFoundError(f"no key is stored for {provider}. See `blitz auth list`.")
            await self._remove_from_keyring(provider, keys.pop(provider))
            await asyncio.to_thread(self._write, keys)

    async def _remove_from_keyring(self, provider: str, key: StoredKey | None) -> None:
        def remove(backend: "KeyringBackend") -> None:
            if backend.priority >= 1 and backend.get_password(self._service, provider) is not None:
                backend.delete_password(self._service, provider)

        if key and key.source == "keyring":
            await _in_keyring(remove)

    def read(self) -> dict[str, StoredKey]:
        """As `all`, but it blocks."""
        try:
            return _FILE.validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise UsageError(f"can't read {self._path}: {error.strerror}.") from error
        except ValidationError:
            # The cause quotes the file, keys and all.
            raise UsageError(f"{self._path} is damaged. Remove it, and run `blitz auth set` again.") from None

    def _write(self, keys: dict[str, StoredKey]) -> None:
        make_private(self._path.parent)
        try:
            write_atomically(self._path, _FILE.dump_json(keys, indent=2), mode=0o600)
        except OSError as error:
            raise BlitzError(f"can't write {self._path}: {error.strerror}.") from error


async def _in_keyring(use: "Callable[[KeyringBackend], T]") -> T:
    def work() -> T:
        # Slow to import, and most runs never need it.
        import keyring

        return use(keyring.get_keyring())

    try:
        return await asyncio.to_thread(work)
    except Exception as error:  # Backends let their own libraries' errors through.
        raise UsageError(
            f"the OS keyring can't be used ({type(error).__name__}). Unlock it, or run "
            "`blitz config set auth.store file` and store the key again."
        ) from error


class KeyClaim:
    def __init__(self, fingerprints: Collection[str]) -> None:
        self.fingerprints = fingerprints
        self.found: dict[str, str] = {}
        """Fingerprint -> secret."""
        self.grown = asyncio.Event()

    def offer(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if (known_as := fingerprint(secret)) in self.fingerprints:
                self.found[known_as] = secret
                self.grown.set()


class WantedKeys:
    """The keys that runs wait for after a restart. They are held in memory, and only while wanted."""

    def __init__(self) -> None:
        self._claims: set[KeyClaim] = set()

    @property
    def wanted(self) -> set[str]:
        return {each for claim in self._claims for each in claim.fingerprints if each not in claim.found}

    def offer(self, secrets: Collection[str]) -> None:
        for claim in self._claims:
            claim.offer(secrets)

    @contextmanager
    def claim(self, fingerprints: Collection[str]) -> Iterator[KeyClaim]:
        self._claims.add(claim := KeyClaim(fingerprints))
        try:
            yield claim
        finally:
            self._claims.remove(claim)


def valid_secret(secret: str, origin: str) -> str:
    # An HTTP library would refuse such a header, and quote it in its error.
    if not re.fullmatch(r"[ -~]+", secret := secret.strip()):
        raise UsageError(
            f"{origin} is empty, or holds a line break or a character outside ASCII. Copy it again."
        )
    return secret
