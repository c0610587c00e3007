"""The devices that may use the page at its public address, and the codes by which they pair.

Each is a file named by a hash of its secret, so that any process can add or revoke one with no lock.
"""

import hashlib
import json
import os
import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from blitz.errors import NotFoundError, UsageError
from blitz.paths import Home, make_private
from blitz.text import one_line

CODE_SECONDS = 300

# With no letter that looks like another, since a code may be typed. Twelve of these make 60 bits.
_ALPHABET = "23456789ABCDEFGHJKLMNPQRSTUVWXYZ"
_CODE_LENGTH = 12
_ID_LENGTH = 8
_HOST = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?|[0-9a-f:]+")


@dataclass(frozen=True)
class Device:
    id: str
    name: str
    paired_at: float
    seen_at: float


def public_origin(typed: str) -> str:
    """Such as https://blitz.example:8443, as a browser writes it. Raises UsageError."""
    try:
        url = urlsplit(typed.strip())
        host, port = (url.hostname or "").encode("idna").decode(), url.port
    except ValueError as error:
        raise UsageError(f"bad --public-url: {error}.") from None
    if url.scheme != "https" or not _HOST.fullmatch(host):
        raise UsageError(
            "--public-url must be like https://HOST. Without HTTPS, anyone on the way could take over."
        )
    if url.path.strip("/") or url.query or url.fragment or "@" in url.netloc:
        raise UsageError(
            "--public-url takes only a host and a port. Other pages on that host could use this one."
        )
    return f"https://{f'[{host}]' if ':' in host else host}{'' if port in (None, 443) else f':{port}'}"


@dataclass(frozen=True)
class Devices:
    home: Home

    @property
    def origin(self) -> str:
        """Raises NotFoundError."""
        with suppress(FileNotFoundError):
            return self.home.public_url.read_text().strip()
        raise NotFoundError("the page has no public address yet. Run `blitz ui --public-url URL` first.")

    def publish(self, origin: str) -> None:
        for folder in (self.home.root, self.home.public_url.parent, self._devices, self._codes):
            make_private(folder)
        self.home.public_url.write_text(f"{origin}\n")

    def new_code(self) -> str:
        """It takes the place of any earlier one."""
        for earlier in self._codes.iterdir():
            earlier.unlink(missing_ok=True)
        code = "".join(secrets.choice(_ALPHABET) for _ in range(_CODE_LENGTH))
        (self._codes / _hashed(code)).touch()
        return "-".join(re.findall("....", code))

    def pair(self, code: str, name: str) -> str | None:
        """The new device's secret, or None if the code is wrong, used or old."""
        file = self._codes / _hashed(re.sub(r"[\s-]", "", code).upper())
        try:
            age = time.time() - file.stat().st_mtime
            file.unlink()
        except FileNotFoundError:
            return None
        if abs(age) > CODE_SECONDS:
            return None
        secret = secrets.token_urlsafe(32)
        self._file_of(secret).write_text(json.dumps({"name": one_line(name, 60), "paired_at": time.time()}))
        return secret

    def knows(self, secret: str) -> bool:
        return self._file_of(secret).exists()

    def note_seen(self, secret: str) -> None:
        # Unlike `touch`, this can't bring back a file that has just been revoked.
        with suppress(FileNotFoundError):
            os.utime(self._file_of(secret))

    def all(self) -> list[Device]:
        found = []
        for file in self._devices.glob("*.json"):
            facts = {"name": "unknown", "paired_at": 0}
            # A damaged file still lets its device in, so it is listed all the same.
            with suppress(FileNotFoundError):
                with suppress(ValueError, TypeError):
                    facts |= json.loads(file.read_bytes())
                paired_at = facts["paired_at"] if isinstance(facts["paired_at"], float) else 0
                found.append(
                    Device(file.stem[:_ID_LENGTH], str(facts["name"]), paired_at, file.stat().st_mtime)
                )
        return sorted(found, key=lambda device: device.paired_at)

    def revoke(self, device: Device) -> None:
        for file in self._devices.glob(f"{device.id}*.json"):
            file.unlink(missing_ok=True)

    @property
    def _devices(self) -> Path:
        return self.home.public_url.with_name("devices")

    @property
    def _codes(self) -> Path:
        return self.home.public_url.with_name("codes")

    def _file_of(self, secret: str) -> Path:
        return self._devices / f"{_hashed(secret)}.json"


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
