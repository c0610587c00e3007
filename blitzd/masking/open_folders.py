"""Logins below the top of the folders outside the project that commands can read. Call it in a thread.

A toolchain's folder is mostly other people's code, which is large and full of made-up keys. So the search
leaves out the packages, and takes fewer values than it would in the project.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from blitzd.fs.paths import inside_any, real
from blitzd.masking.detection import Secret, secrets_in_file
from blitzd.masking.files import SecretFiles

# As deep as installs/maven/3.9/apache-maven/conf lies in mise's folder.
_TOOLCHAIN_LEVELS = 5
# In a toolchain, a folder with more subfolders than this is a store of packages, whatever its name.
_MAX_SUBFOLDERS = 100
_PACKAGES = re.compile(
    r"""
    \.?caches? | _cacache | _npx | repository | registry | registries | packages | pkgs | hosted | checkouts
    | artifacts | compiled | mod | store | gems | vendor | applications
    | tests? | examples? | samples? | docs? | man
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIBRARIES = {"lib", "lib64", "libexec", "include", "share", "src", "pkg"}
_IN_CACHE = re.compile(r"/(\.cache|Library/Caches|node_modules)(/|$)")
# Under WSL, PATH names many of these, and each look at one is slow.
_IN_WINDOWS = re.compile(r"(?i)/mnt/[a-z]/(windows|program files.*|users/.*/appdata)(/|$)")

# As in `your-key-here`, `user-preferences-v2` or `config.accessToken`.
_WORDS = re.compile(r"[A-Za-z][a-z]{,14}+(([ _.-][A-Za-z]|[A-Z](?=[a-z]{2}))[a-z]{,14}+|[_.-]v?\d)*\W?")
# As in `$1`, `$password`, `password,`, `getenv("KEY")` or `Option[String]`.
_EXPRESSION = re.compile(r"""\$(\d|[A-Za-z_]+)|[A-Za-z_.]+([,;]|[(\[<]([A-Za-z_.\[\]<>,;) ]*|["'].*))""")
_CHOSEN_BY_A_PERSON = re.compile(r"(?i)(pass(word|wd|phrase)?|pwd|secret)$")
_IN_TRANSLATIONS = re.compile(r"/(locales?|i18n|l10n|lang|messages|translations)/([^/]+/)?[^/]+$")
_LIVE_ENV_FILE = re.compile(r"\.env(?!.*test)(\..+)?")
_SENTENCE = re.compile(r"[A-Z]\S* .*")


@dataclass(frozen=True)
class Reach:
    """What commands can read outside the project, at one moment."""

    toolchains: Sequence[Path] = ()
    """Real paths."""
    own: Sequence[Path] = ()
    """The user's own folders: dependencies, and those that the settings open."""
    is_closed: Callable[[str], bool] = lambda _: False
    """Whether commands are kept from reading a real path."""


class OpenFolders:
    def __init__(self) -> None:
        self._reach = Reach()
        self._searches: dict[Path, SecretFiles] = {}

    def new_secrets(self, reach: Reach) -> list[Secret]:
        """Those in the files that are new, or that have changed since the last call."""
        self._reach = reach
        for folder in (*reach.own, *reach.toolchains):
            if folder not in self._searches and os.path.isdir(folder):  # noqa: PTH112
                root = real(folder)
                self._searches[folder] = self._search(
                    str(root), is_own=not inside_any(root, reach.toolchains)
                )
        files = (path for search in self._searches.values() for path in search.changed())
        # A value from a closed file must not be known, or masking would confirm guesses at it.
        files = (path for path in files if not reach.is_closed(os.path.realpath(path)))
        return [secret for path in files for secret in secrets_in_file(path) if _is_login(secret, path)]

    def _search(self, root: str, *, is_own: bool) -> SecretFiles:
        files = SecretFiles(partial(self._subfolders, root, is_own=is_own))
        if is_own or not (_IN_CACHE.search(root) or _IN_WINDOWS.match(root)):
            files.add_tree(Path(root))
        return files

    def _subfolders(self, root: str, folder: str, names: Sequence[str], *, is_own: bool) -> list[str]:
        if is_own:
            # A toolchain in such a folder has a search of its own.
            toolchains = set(map(str, self._reach.toolchains))
            names = [name for name in names if f"{folder}/{name}" not in toolchains]
        else:
            names = _without_packages(names) if folder.count("/", len(root)) < _TOOLCHAIN_LEVELS else []
        if folder.endswith("/Library"):
            # macOS asks the user's permission when a program lists most of the others.
            names = [name for name in names if name == "Preferences"]
        return [name for name in names if not self._reach.is_closed(f"{folder}/{name}")]


def _without_packages(names: Sequence[str]) -> list[str]:
    if len(names) > _MAX_SUBFOLDERS:
        return []
    libraries = _LIBRARIES if "bin" in names and "lib" in names else ()
    return [name for name in names if not (name in libraries or _PACKAGES.fullmatch(name))]


def _is_login(secret: Secret, file: Path) -> bool:
    """The project's code may have the same words, so outside `.env` those count only as a password."""
    name, value = secret.name, secret.value
    if _LIVE_ENV_FILE.fullmatch(file.name):
        return True
    if _EXPRESSION.fullmatch(value) or value.lower() in name.lower():
        return False
    if _WORDS.fullmatch(value) or _SENTENCE.fullmatch(value):
        return bool(_CHOSEN_BY_A_PERSON.search(name)) and not _IN_TRANSLATIONS.search(str(file))
    return True
