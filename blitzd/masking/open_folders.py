"""Logins below the top of the folders outside the project that commands can read. Call it in a thread.

A toolchain's folder is mostly other people's code, which is large and full of made-up keys. So the search
leaves out the packages, and takes fewer values than it would in the project.
"""

import os
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from blitzd.fs.paths import inside_any, is_on_windows, real
from blitzd.fs.stamps import cache_key, stamp_of
from blitzd.masking.detection import Secret
from blitzd.masking.files import SecretFiles
from blitzd.masking.program_data import CHOSEN_BY_A_PERSON
from blitzd.masking.program_search import ProgramSearch
from blitzd.masking.reading import secrets_in_file

# As deep as installs/maven/3.9/apache-maven/conf lies in mise's folder.
_TOOLCHAIN_LEVELS = 5
# In a toolchain, a folder with more subfolders than this is a store of packages, whatever its name.
_MAX_SUBFOLDERS = 100
_REMEMBERED_FILES = 8192
_PACKAGES = re.compile(
    r"""
    \.?caches? | _cacache | _npx | repository | registry | registries | packages | pkgs | hosted | checkouts
    | artifacts | compiled | mod | store | gems | vendor | applications
    | tests? | examples? | samples? | docs? | man
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIBRARIES = {"lib", "lib64", "libexec", "include", "share", "src", "pkg"}
_IN_EXAMPLES = re.compile(r"/(examples?|samples?|docs?|man|tests?|__tests__|spec|testdata|fixtures)/")
_IN_CACHE = re.compile(r"/(\.cache|Library/Caches|node_modules)(/|$)")

# As in `your-key-here`, `user-preferences-v2` or `config.accessToken`.
_WORDS = re.compile(r"[A-Za-z][a-z]{,14}+(([ _.-][A-Za-z]|[A-Z](?=[a-z]{2}))[a-z]{,14}+|[_.-]v?\d)*\W?")
# As in `$1`, `$password`, `password,`, `getenv("KEY")` or `Option[String]`.
_EXPRESSION = re.compile(r"""\$(\d|[A-Za-z_]+)|[A-Za-z_.]+([,;]|[(\[<]([A-Za-z_.\[\]<>,;) ]*|["'].*))""")
_IN_TRANSLATIONS = re.compile(
    r"/(locales?|i18n|l10n|lang|messages|translations)/([a-z]{2}([_-]\w+)?/.+|([^/]+/)?[^/]+)$"
)
_LIVE_ENV_FILE = re.compile(r"\.env(?!.*test)(\..+)?")
_SENTENCE = re.compile(r"[A-Z]\S* .*")


@dataclass(frozen=True)
class Reach:
    """What commands can read outside the project, at one moment."""

    toolchains: Sequence[Path] = ()
    """Real paths."""
    own: Sequence[Path] = ()
    """The user's own folders: dependencies, and those that the settings open."""
    programs: Sequence[Path] = ()
    """The folders of programs that Blitz does not know."""
    is_closed: Callable[[str], bool] = lambda _: False
    """Whether commands are kept from reading a real path, and all that is in it."""
    tracked_files: Callable[[Path], Collection[str]] = lambda _: ()
    """The paths of the files that git tracks, if a program's folder is a clone."""


class OpenFolders:
    def __init__(self) -> None:
        self._reach = Reach()
        self._searches: dict[Path, SecretFiles] = {}
        self._programs: dict[Path, ProgramSearch] = {}

    def new_secrets(self, reach: Reach) -> list[Secret]:
        """Those in the files that are new, or that have changed since the last call."""
        self._reach = reach
        for folder in reach.programs:
            if folder not in self._programs and not is_on_windows(folder):
                self._programs[folder] = ProgramSearch(folder)
        for folder in (*reach.own, *reach.toolchains):
            if folder not in self._searches and os.path.isdir(folder):  # noqa: PTH112
                self._searches[folder] = self._search(real(folder))
        files = (path for search in self._searches.values() for path in search.changed())
        # A value from a closed file must not be known, or masking would confirm guesses at it.
        files = (path for path in files if not reach.is_closed(os.path.realpath(path)))
        found = [secret for path in files for secret in _logins_in(path)]
        for root, program in self._programs.items():
            for path, secret in program.new_secrets(reach.is_closed, reach.tracked_files):
                is_made_up = _WORDS.fullmatch(secret.value) and _IN_EXAMPLES.search(str(path), len(str(root)))
                found += [secret] if _is_login(secret, path) and not is_made_up else []
        return found

    def _search(self, root: Path) -> SecretFiles:
        if not inside_any(root, self._reach.toolchains):
            files = SecretFiles(partial(self._open, self._without_toolchains))
        elif is_on_windows(root) or _IN_CACHE.search(str(root)) or inside_any(root, self._reach.programs):
            return SecretFiles()
        else:
            files = SecretFiles(partial(self._open, partial(_without_packages, str(root))))
        files.add_tree(root)
        return files

    def _open(
        self, choose: Callable[[str, Sequence[str]], list[str]], folder: str, names: Sequence[str]
    ) -> list[str]:
        """The subfolders that `choose` takes, and that commands can read."""
        names = choose(folder, names)
        if folder.endswith("/Library"):
            # macOS asks the user's permission when a program lists most of the others.
            names = [name for name in names if name == "Preferences"]
        return [name for name in names if not self._reach.is_closed(f"{folder}/{name}")]

    def _without_toolchains(self, folder: str, names: Sequence[str]) -> list[str]:
        """A toolchain in one of the user's own folders has a search of its own."""
        toolchains = set(map(str, self._reach.toolchains))
        return [name for name in names if f"{folder}/{name}" not in toolchains]


def _without_packages(root: str, folder: str, names: Sequence[str]) -> list[str]:
    if len(names) > _MAX_SUBFOLDERS or folder.count("/", len(root)) >= _TOOLCHAIN_LEVELS:
        return []
    libraries = _LIBRARIES if "bin" in names and "lib" in names else ()
    return [name for name in names if not (name in libraries or _PACKAGES.fullmatch(name))]


def _logins_in(file: Path) -> Sequence[Secret]:
    key = cache_key(stamp_of(file))
    return _remembered_logins(file, key) if key else _read_logins(file)


def _read_logins(file: Path) -> tuple[Secret, ...]:
    return tuple(secret for secret in secrets_in_file(file) if _is_login(secret, file))


@lru_cache(_REMEMBERED_FILES)
def _remembered_logins(file: Path, key: Hashable) -> tuple[Secret, ...]:
    """Spares each later run from reading the files that have not changed."""
    return _read_logins(file)


def _is_login(secret: Secret, file: Path) -> bool:
    """The project's code may have the same words, so outside `.env` those count only as a password."""
    name, value = secret.name, secret.value
    if _LIVE_ENV_FILE.fullmatch(file.name):
        return True
    if _EXPRESSION.fullmatch(value) or value.lower() in name.lower():
        return False
    is_words = _WORDS.fullmatch(value) or _SENTENCE.fullmatch(value)
    if _IN_TRANSLATIONS.search(str(file)):
        return not is_words and (value.isascii() or any(map(str.isdigit, value)))
    return not is_words or bool(CHOSEN_BY_A_PERSON.search(name))
