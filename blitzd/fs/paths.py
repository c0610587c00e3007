"""Reading and changing paths that a sandboxed command may have arranged to mislead.

The functions that change files run outside the sandbox while commands may be moving things, so they follow
no link.
"""

import contextlib
import functools
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from blitzd.fs.files import draft_beside

_MAX_LINKS = 40
_TEXT_BYTES = 1024 * 1024
_ON_WINDOWS = re.compile(r"(?i)/mnt/[a-z]/(windows|program files.*|users/.*/appdata)(/|$)")

path_of = functools.lru_cache(1024)(Path)
"""A cached `Path()`: each command looks at much the same paths, and building one costs more than a stat."""

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def real(path: Path) -> Path:
    return path_of(os.path.realpath(path))


def real_paths(paths: Iterable[Path]) -> list[Path]:
    """`real` for a long list, as is resolved before each command. Each shared folder is looked at once."""

    @functools.cache
    def resolve(path: str) -> str:
        folder, _, name = path.rpartition("/")
        step = f"{resolve(folder).rstrip('/')}/{name}" if folder else path
        return os.path.realpath(step) if name == ".." or os.path.islink(step) else step  # noqa: PTH114

    return [path_of(resolve(str(path))) for path in paths]


def inside(path: Path, folder: Path) -> bool:
    """`is_relative_to`, at a small part of its cost."""
    return path.parts[: len(folder.parts)] == folder.parts


def inside_any(path: Path, folders: Iterable[Path]) -> bool:
    return any(inside(path, folder) for folder in folders)


def is_on_windows(path: Path) -> bool:
    """Whether it is among Windows' programs. Under WSL, each look at one is slow."""
    return bool(_ON_WINDOWS.match(str(path)))


def kind(path: Path) -> int:
    """The file type, like `stat.S_IFDIR`, of the path itself; 0 if it is missing or out of reach."""
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except OSError:
        return 0


def may_exist(path: Path) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def links_on_the_way(path: Path) -> list[Path]:
    """The links that are followed to resolve `path`."""
    links: list[Path] = []
    here, ahead = path_of("/"), list(path.parts)
    while ahead and len(links) < _MAX_LINKS:
        name = ahead.pop(0)
        step = here.parent if name == ".." else path_of(here, name)
        try:
            ahead[:0] = step.readlink().parts
            links.append(step)
        except OSError:
            here = step
    return links


def small_text(path: Path) -> str:
    """A file's first MiB as text. Empty if it can't be read, or is a pipe or device."""
    try:
        if not path.is_file():
            return ""
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return os.fsdecode(file.read(_TEXT_BYTES) or b"").replace("\0", "")
    except OSError:
        return ""


def unlock(folder: Path) -> None:
    """Give the owner full access. A command may have taken it away, to protect what it planted."""
    # Python raises the other two where the system can't change a mode without following a link.
    with contextlib.suppress(OSError, NotImplementedError, ValueError), _opened(folder.parent) as parent:
        mode = os.lstat(folder.name, dir_fd=parent).st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder.name, mode | stat.S_IRWXU, dir_fd=parent, follow_symlinks=False)


def remove(path: Path) -> None:
    with contextlib.suppress(OSError), _opened(path.parent) as parent:
        if stat.S_ISDIR(os.lstat(path.name, dir_fd=parent).st_mode):
            shutil.rmtree(path.name, dir_fd=parent)
        else:
            os.unlink(path.name, dir_fd=parent)


def read(path: Path) -> bytes:
    """Raises OSError for all but a plain file."""
    with _opened(path.parent) as parent:
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    with os.fdopen(descriptor, "rb") as file:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{path} is not a plain file")
        return file.read()


def write(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Put a new file in the place of whatever is at `path`, making the folders above it. Raises OSError."""
    with _opened(path.parent, make=True) as parent, draft_beside(path) as beside:
        draft = beside.name
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        try:
            os.rename(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
        except IsADirectoryError:
            shutil.rmtree(path.name, dir_fd=parent)
            os.rename(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)


def link(path: Path, target: Path) -> None:
    """Make `path` a link to `target`, unless it is one."""
    with contextlib.suppress(OSError):
        if path.readlink() == target:
            return
    remove(path)
    with contextlib.suppress(OSError), _opened(path.parent, make=True) as parent:
        os.symlink(target, path.name, dir_fd=parent)


@contextlib.contextmanager
def _opened(folder: Path, *, make: bool = False) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        descriptor = None
        for name in folder.parts:
            if make and descriptor is not None:
                with contextlib.suppress(OSError):
                    os.mkdir(name, dir_fd=descriptor)
            descriptor = os.open(name, _FOLDER, dir_fd=descriptor)
            stack.callback(os.close, descriptor)
        assert descriptor is not None
        yield descriptor


def find_program(name: str, folders: Iterable[str], workspace: Path) -> str | None:
    """The first `name` in `folders` that is outside the workspace, where an agent could have written it."""
    for folder in folders:
        found = shutil.which(name, path=folder) if folder.startswith("/") else None
        forms = (Path(os.path.realpath(form)) for form in (folder, found or folder))
        if found and not any(form.is_relative_to(os.path.realpath(workspace)) for form in forms):
            return found
    return None


def entries(folder: Path) -> list[Path]:
    """In order. Empty if the folder can't be read."""
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def has_any(folder: Path, names: str) -> bool:
    """`names` are separated by spaces."""
    return any(os.access(f"{folder}/{name}", os.F_OK) for name in names.split())
