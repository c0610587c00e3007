"""A Blitz home for one evaluation, with the user's models and nothing else of theirs."""

import subprocess
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomlkit

from blitz.errors import UsageError
from blitz.paths import Home
from blitzd.settings.keys import KeyStore
from blitzd.settings.schema import Auth

CHECKOUT = Path(__file__).resolve().parent.parent


async def furnish(scratch: Home, own: Home, providers: Collection[str]) -> None:
    settings = _lowered(_read(own.config))
    kept = ("providers", "pricing", "model_settings")
    config = {key: table for key, table in settings.items() if key in kept}
    config |= {
        "permissions": {"deny": _lowered(settings.get("permissions", {})).get("deny", [])},
        "blitz": {"notify": False},
        "tools": {"check_timeout": "1m"},
        "undo": {"enabled": False},
    }
    scratch.prepare()
    scratch.config.write_text(tomlkit.dumps(config), encoding="utf-8")
    # The keyring files a key under its home, so a copy of keys.json would not find it.
    keys = KeyStore(own)
    for provider, key in (await keys.all()).items():
        if provider in providers and (secret := await keys.secret(provider, key.base_url)):
            await KeyStore(scratch).set(provider, secret, key.base_url, Auth(store="file"))


def secret_places(own: Home) -> list[Path]:
    """The checks, in every worktree and in history; and the real home, which a scratch daemon won't hide."""
    listing = subprocess.run(
        ["git", "worktree", "list", "--porcelain"], cwd=CHECKOUT, capture_output=True, text=True
    ).stdout
    trees = [Path(line.partition(" ")[2]) for line in listing.splitlines() if line.startswith("worktree ")]
    places = {CHECKOUT, own.root, Path.home() / ".blitz", *(trees if (CHECKOUT / ".git").exists() else [])}
    return sorted(place for place in places if place.exists())


def _read(config: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UsageError(f"can't read {config}: {error}. Mend that file.") from error


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()}
