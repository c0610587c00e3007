"""Logins below the top of the folders outside the project that commands can read. Call it in a thread.

A toolchain's folder is mostly other people's code, which is large and full of made-up keys. So the search
leaves out the packages, and takes fewer values than it would in the project.
"""

import os
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from blitzd.fs.paths import inside_any, is_on_windows, real
from blitzd.fs.stamps import cache_key, stamp_of
from blitzd.masking.data_files import DataFiles
from blitzd.masking.detection import Secret, secrets_in_file, secrets_in_text
from blitzd.masking.files import SecretFiles
from blitzd.masking.program_data import secrets_in_data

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
# In a program's folder: examples, and the library of an interpreter that it brings.
_NOT_ITS_STATE = re.compile(r"/(examples?|samples?|docs?|man|(lib|lib64|share)/(python\d\.\d+|perl5|ruby))$")
_IN_CACHE = re.compile(r"/(\.cache|Library/Caches|node_modules)(/|$)")

# As in `your-key-here`, `user-preferences-v2` or `config.accessToken`.
_WORDS = re.compile(r"[A-Za-z][a-z]{,14}+(([ _.-][A-Za-z]|[A-Z](?=[a-z]{2}))[a-z]{,14}+|[_.-]v?\d)*\W?")
# As in `$1`, `$password`, `password,`, `getenv("KEY")` or `Option[String]`.
_EXPRESSION = re.compile(r"""\$(\d|[A-Za-z_]+)|[A-Za-z_.]+([,;]|[(\[<]([A-Za-z_.\[\]<>,;) ]*|["'].*))""")
_CHOSEN_BY_A_PERSON = re.compile(r"(?i)(pass(word|wd|phrase)?|pwd|secret)$")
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
    """The folders of programs that Blitz does not know. Each is one of the above, or lies in one."""
    is_closed: Callable[[str], bool] = lambda _: False
    """Whether commands are kept from reading a real path, and all that is in it."""


class OpenFolders:
    def __init__(self) -> None:
        self._reach = Reach()
        self._searches: dict[Path, SecretFiles] = {}

    def new_secrets(self, reach: Reach) -> list[Secret]:
        """Those in the files that are new, or that have changed since the last call."""
        self._reach = reach
        for folder in (*reach.own, *reach.toolchains, *reach.programs):
            if folder not in self._searches and os.path.isdir(folder):  # noqa: PTH112
                self._searches[folder] = self._search(real(folder))
        files = (path for search in self._searches.values() for path in search.changed())
        # A value from a closed file must not be known, or masking would confirm guesses at it.
        files = (path for path in files if not reach.is_closed(os.path.realpath(path)))
        return [secret for path in files for secret in _logins_in(path, inside_any(path, reach.programs))]

    def _search(self, root: Path) -> SecretFiles:
        is_slow = is_on_windows(root)
        if inside_any(root, self._reach.programs) and not is_slow:
            files = SecretFiles(partial(self._open, _with_state), DataFiles(self._is_closed).more_in)
        elif not inside_any(root, self._reach.toolchains):
            files = SecretFiles(partial(self._open, self._without_toolchains))
        elif is_slow or _IN_CACHE.search(str(root)):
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
        return [name for name in names if not self._is_closed(f"{folder}/{name}")]

    def _is_closed(self, path: str) -> bool:
        return self._reach.is_closed(path)

    def _without_toolchains(self, folder: str, names: Sequence[str]) -> list[str]:
        """A toolchain in one of the user's own folders has a search of its own."""
        toolchains = set(map(str, self._reach.toolchains))
        return [name for name in names if f"{folder}/{name}" not in toolchains]


def _with_state(folder: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if not _NOT_ITS_STATE.search(f"{folder}/{name}")]


def _without_packages(root: str, folder: str, names: Sequence[str]) -> list[str]:
    if len(names) > _MAX_SUBFOLDERS or folder.count("/", len(root)) >= _TOOLCHAIN_LEVELS:
        return []
    libraries = _LIBRARIES if "bin" in names and "lib" in names else ()
    return [name for name in names if not (name in libraries or _PACKAGES.fullmatch(name))]


def _logins_in(file: Path, is_programs: bool) -> Sequence[Secret]:
    key = cache_key(stamp_of(file))
    return _remembered_logins(file, is_programs, key) if key else _read_logins(file, is_programs)


def _read_logins(file: Path, is_programs: bool) -> tuple[Secret, ...]:
    found = secrets_in_file(file, secrets_in_data if is_programs else secrets_in_text)
    return tuple(secret for secret in found if is_login(secret, file))


@lru_cache(_REMEMBERED_FILES)
def _remembered_logins(file: Path, is_programs: bool, key: Hashable) -> tuple[Secret, ...]:
    """Spares each later run from reading the files that have not changed."""
    return _read_logins(file, is_programs)


def is_login(secret: Secret, file: Path) -> bool:
    """The project's code may have the same words, so outside `.env` those count only as a password."""
    name, value = secret.name, secret.value
    if _LIVE_ENV_FILE.fullmatch(file.name):
        return True
    if _EXPRESSION.fullmatch(value) or value.lower() in name.lower():
        return False
    is_words = _WORDS.fullmatch(value) or _SENTENCE.fullmatch(value)
    if _IN_TRANSLATIONS.search(str(file)):
        return not is_words and (value.isascii() or any(map(str.isdigit, value)))
    return not is_words or bool(_CHOSEN_BY_A_PERSON.search(name))
