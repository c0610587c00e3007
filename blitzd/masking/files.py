"""Which files may hold secrets, and finding them in a tree. Call whatever reads the disk in a thread."""

import heapq
import os
import re
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.stamps import Stamp, cache_key, has_changed

_FIRST_WORDS = r"([^._-]*+[._-])*"
# These two take a name in lower case.
_SECRET_FILE = re.compile(
    rf"""
    \.env([._~-].*)? | .+\.env(\.\w+)? | \.envrc(\..+)? | \.flaskenv | \.dev\.vars(\..+)?
    | \.?npmrc | \.yarnrc(\.yml)? | \.?bunfig\.toml | \.renviron | nix\.conf
    | \.(conda|gem)rc | \.pypirc | \.netrc | \.pgpass
    | auth\.(json|toml) | settings([._-].+)?\.xml | nuget\.config | local\.(properties|settings\.json)
    | {_FIRST_WORDS}(secrets?|credentials?)([._-].*)? | (?=.*\.json$).*(service[_-]?account|adminsdk).*
    | .+\.(pem|key|p8|tfvars) | id_(rsa|dsa|ecdsa|ed25519)[\w-]*
    """,
    re.VERBOSE,
)
# Files that mostly hold other settings, so only obvious secrets count in them.
_SETTINGS_FILE = re.compile(
    rf"""
    {_FIRST_WORDS}
    (local|override|private|(?<!\.)config|(app)?settings|application|database|compose|env|exports|keys?|tokens?)
    ([._-].*)? \.(json|ya?ml|toml|ini|conf|cfg|properties|py|php|rb|exs|lua|[cm]?[jt]s|(ba|z|fi)?sh)
    | .*\.(tfstate|kubeconfig) | kubeconfig | gradle\.properties | \.mcp\.json | \.gitconfig
    | \.([a-z]+rc|bash_aliases|zshenv|(z|r|bash_)?profile)(\.local)? | (post)?activate | env
    | pip\.conf | uv\.toml | \.sbtopts | config | startup\.jl
    | \.?((access|api|auth|refresh|session)[_-]?)?token | \.?api[_-]?key
    """,
    re.VERBOSE,
)
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|tmpl|tpl|dist)s?($|[._-])", re.IGNORECASE)
_NOT_IN_USE = re.compile(rf"{_TEMPLATE.pattern}|(^|[._-])(test|spec)s?[._-]", re.IGNORECASE)
_SECRET_PATHS = (".bundle/config", "/pnpm/rc", "/conda-meta/state")
_BACKUPS = ("~", *(mark + word for mark in "._-" for word in ("bak", "backup", "old", "orig", "save")))
_BUILD_SCRIPTS = (".gradle", ".kts", ".sbt", ".clj")
_BUILD_TOOLS_FOLDER = re.compile(r"/\.(gradle|sbt|lein)/")
# One match and a look at the ending rule out most of a large tree's names. Captures would slow it.
_WORTH_A_LOOK = re.compile(
    re.sub(r"\((?!\?)", "(?:", f"{_SECRET_FILE.pattern} | {_SETTINGS_FILE.pattern}"), re.VERBOSE
)
_ENDINGS_WORTH_A_LOOK = (*_BACKUPS, *_BUILD_SCRIPTS, *(Path(each).name for each in _SECRET_PATHS))
_SECRET_FOLDERS = {"secrets", ".secrets"}
# Other people's code and made-up keys, in great numbers.
_SKIPPED_FOLDERS = {".git", "node_modules", "site-packages", "__pycache__", "testdata", "fixtures"}
_LOGIN_FOLDERS = (".", ".gradle", ".m2", ".nuget/NuGet", ".sbt/1.0", ".config/fish")
_MAX_FOLDERS = 20_000
# A rescan checks this many of the shallowest folders, and as many of the rest in turn, so that its cost
# does not grow with the repository.
_FOLDERS_PER_SCAN = 256


class _Unlisted(NamedTuple):
    """Folders are listed in this order: the shallowest first, but a store of packages after all others."""

    is_in_store: bool
    depth: int
    path: str
    width: int
    """How many folders its level would have, if every branch forked as its own does."""


def is_template(name: str) -> bool:
    return bool(_TEMPLATE.search(name))


def is_in_use(name: str) -> bool:
    """Whether a file is neither a template nor a test."""
    return not _NOT_IN_USE.search(name)


def original_of(path: str) -> str:
    """The file that this one is a backup of, going by its name, or else itself."""
    return next((path.removesuffix(ending) for ending in _BACKUPS if path.endswith(ending)), path)


def is_secret_file(path: str) -> bool:
    folder, _, name = (path := original_of(path)).rpartition("/")
    is_named = _SECRET_FILE.fullmatch(name.lower()) or folder.rpartition("/")[2] in _SECRET_FOLDERS
    is_named = is_named or path.endswith(_SECRET_PATHS)
    return bool(is_named) and not is_template(name)


def may_hold_secrets(path: str) -> bool:
    name = (path := original_of(path)).rpartition("/")[2]
    is_settings = _SETTINGS_FILE.fullmatch(name.lower()) or is_users_build_script(path)
    return is_secret_file(path) or bool(is_settings and is_in_use(name))


def is_users_build_script(path: str) -> bool:
    """Gradle, sbt and Leiningen take the logins for all of a user's builds as code."""
    return path.endswith(_BUILD_SCRIPTS) and bool(_BUILD_TOOLS_FOLDER.search(path))


def login_folders(user_home: Path) -> list[Path]:
    """Where shells and package managers keep logins that commands need, and so can print."""
    return [user_home / name for name in _LOGIN_FOLDERS]


class SecretFiles:
    """Finds the files that may hold secrets, and notices when one is made or changed."""

    def __init__(self, enter: Callable[[str, Sequence[str]], Sequence[str]] = lambda _, names: names) -> None:
        """`enter` takes a folder of a tree and the names of its subfolders, and returns those to search."""
        self._enter = enter
        self._files: dict[str, Stamp | None] = {}
        self._folders: dict[str, Stamp | None] = {}
        self._top_only: dict[str, Stamp | None] = {}
        self._unlisted: list[_Unlisted] = []
        """A heap."""
        self._shallow: list[str] = []
        self._deep: deque[str] = deque()

    def add_tree(self, root: Path) -> None:
        heapq.heappush(self._unlisted, _Unlisted(False, 0, str(root), 1))
        self._files.setdefault(f"{root}/.git/config", None)

    def add_folder(self, folder: Path) -> None:
        """Watch only the files directly in `folder`. It need not exist yet, and may be a file itself."""
        if str(folder) not in self._top_only:
            self._top_only[str(folder)] = None
            self.add_file(folder)

    def add_file(self, path: Path) -> None:
        if may_hold_secrets(str(path)):
            self._files.setdefault(str(path), None)

    def watches_top_of(self, folder: str) -> bool:
        return folder in self._top_only

    def changed(self) -> Iterator[Path]:
        """The files that are new, or that have changed since the last call."""
        for folder in self._top_only:
            if has_changed(folder, self._top_only):
                self._list(folder, self._top_only[folder])
        due = [*self._shallow, *islice(self._deep, _FOLDERS_PER_SCAN)]
        self._deep.rotate(-_FOLDERS_PER_SCAN)
        for folder in due:
            if has_changed(folder, self._folders):
                self._descend(_Unlisted(False, 0, folder, 1))
        while self._unlisted and len(self._folders) < _MAX_FOLDERS:
            unlisted = heapq.heappop(self._unlisted)
            if (folder := unlisted.path) not in self._folders:
                (self._shallow if len(self._shallow) < _FOLDERS_PER_SCAN else self._deep).append(folder)
                has_changed(folder, self._folders)
                self._descend(unlisted)
        self._unlisted.clear()
        return (Path(file) for file in self._files if has_changed(file, self._files))

    def _descend(self, folder: _Unlisted) -> None:
        subfolders = self._list(folder.path, self._folders[folder.path])
        width = folder.width * len(subfolders)
        for path in subfolders:
            heapq.heappush(self._unlisted, _Unlisted(width > _MAX_FOLDERS, folder.depth + 1, path, width))

    def _list(self, folder: str, stamp: Stamp | None) -> list[str]:
        """Note the folder's secret files, and return its subfolders."""
        key = cache_key(stamp)
        try:
            files, folders = _remembered_listing(folder, key) if key else _listing(folder)
        except OSError:
            return []
        for file in files:
            self._files.setdefault(f"{folder}/{file}", None)
        return [f"{folder}/{name}" for name in self._enter(folder, folders)]


def _listing(folder: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the folder's secret files, and of its subfolders."""
    files, folders = [], []
    is_secret = folder.rpartition("/")[2] in _SECRET_FOLDERS
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders += [] if entry.name in _SKIPPED_FOLDERS else [entry.name]
                continue
            name = entry.name.lower()
            is_likely = is_secret or name.endswith(_ENDINGS_WORTH_A_LOOK) or _WORTH_A_LOOK.fullmatch(name)
            if is_likely and may_hold_secrets(entry.path):
                files.append(entry.name)
    # In order, so that a value has the same marker in each run.
    return tuple(sorted(files)), tuple(sorted(folders))


@lru_cache(_MAX_FOLDERS)
def _remembered_listing(folder: str, key: Hashable) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Spares each later run in a checkout from listing the folders that have not changed."""
    return _listing(folder)
