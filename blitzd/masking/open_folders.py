"""Logins below the top of the folders outside the project that commands can read. Call it in a thread.

Those folders are mostly other people's programs, which are large and full of made-up keys. So the search
leaves out the packages, and takes fewer values than it would in the project.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from blitzd.masking.detection import Secret, secrets_in_file
from blitzd.masking.files import SecretFiles

IsClosed = Callable[[str], bool]
"""Whether commands are kept from reading a real path."""

# As deep as ~/.local/share/mise/installs/maven/3.9/apache-maven/conf/settings.xml lies in mise's folder.
_LEVELS = 5
# A folder with more subfolders than this is a store of packages, whatever its name.
_MAX_SUBFOLDERS = 100
_STORES = r"\.?caches?|_cacache|_npx|repository|registry|registries|artifacts|compiled|pkgs|mod|store|gems"
_SAMPLES = r"tests?|examples?|samples?|docs?|man|locales?|i18n|vendor"
_LEFT_OUT = re.compile(rf"{_STORES}|{_SAMPLES}|applications", re.IGNORECASE)
_OF_INSTALLATION = {"bin", "sbin", "lib", "lib64", "libexec", "include", "share", "src", "pkg"}
# Under WSL, PATH names many of Windows' own folders, where each look is slow.
_TOP_ONLY = re.compile(
    r"(/\.cache|/Library/Caches|/node_modules|^/mnt/[a-z]/(?i:windows|program files.*|users/.*/appdata))(/|$)"
)
_PASSWORD_NAME = re.compile(r"(?i)(password|passwd|passphrase)$")
_CALL = re.compile(r"""[A-Za-z_.]+\(($|["')])""")
_WORDS = re.compile(r"[A-Za-z][a-z]{,14}([ _.-]([A-Za-z][a-z]{,14}|v?\d))*\W?")


class OpenFolders:
    def __init__(self, closed_now: Callable[[], IsClosed]) -> None:
        self._closed_now = cache(closed_now)
        self._files = SecretFiles(self._worth_entering)
        self._roots: set[Path] = set()
        self._levels_left: dict[str, int] = {}

    def new_secrets(self, folders: Iterable[Path]) -> list[Secret]:
        """Those in the files that are new, or that have changed since the last call."""
        self._closed_now.cache_clear()
        for folder in folders:
            if folder not in self._roots and os.path.isdir(folder):  # noqa: PTH112
                self._roots.add(folder)
                self._add(os.path.realpath(folder))
        # A value from a closed file must not be known, or masking would confirm guesses at it.
        files = (path for path in self._files.changed() if not self._closed_now()(os.path.realpath(path)))
        return [secret for path in files for secret in secrets_in_file(path) if _is_login(secret)]

    def _add(self, root: str) -> None:
        if not (_TOP_ONLY.search(root) or self._closed_now()(root)):
            self._levels_left[root] = _LEVELS
            self._files.add_tree(Path(root))

    def _worth_entering(self, folder: str, names: Sequence[str]) -> list[str]:
        if not (levels := self._levels_left[folder]) or len(names) > _MAX_SUBFOLDERS:
            return []
        if folder.endswith("/Library"):
            # macOS asks the user's permission when a program lists most of the others.
            names = [name for name in names if name == "Preferences"]
        if "bin" in names and "lib" in names:
            names = [name for name in names if name not in _OF_INSTALLATION]
        is_closed = self._closed_now()
        names = [name for name in names if not (_LEFT_OUT.fullmatch(name) or is_closed(f"{folder}/{name}"))]
        for name in names:
            self._levels_left.setdefault(f"{folder}/{name}", levels - 1)
        return names


def _is_login(secret: Secret) -> bool:
    """Not code, and not words such as `your-key-here`, which a project's own code may well have too."""
    if _CALL.match(secret.value):
        return False
    return not _WORDS.fullmatch(secret.value) or bool(_PASSWORD_NAME.search(secret.name))
