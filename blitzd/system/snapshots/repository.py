"""What snapshots borrow from the user's repository, which they only read."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from blitzd.system.git_folders import git_folders
from blitzd.system.paths import small_text
from blitzd.system.snapshots.changes import SnapshotError
from blitzd.system.snapshots.git import ShadowGit, names_in

# Our own git directory uses SHA-1, so another format's objects don't match.
_OBJECT = re.compile(r"pack/pack-[0-9a-f]{40}\.(pack|idx)|[0-9a-f]{2}/[0-9a-f]{38}")
_SHA256 = re.compile(r"^\s*objectformat\s*=\s*sha256", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Repository:
    index: Path
    common: Path
    exclude_files: list[Path]

    @classmethod
    def of(cls, git: ShadowGit) -> Self:
        own, common = git_folders(git.root)
        return cls(own / "index", common, [git.users_excludes_file(), common / "info/exclude"])

    def ignoring(self) -> list[str]:
        """The options that have `ls-files` ignore what the user's git does."""
        files = (f"--exclude-from={path}" for path in self.exclude_files if path.is_file())
        return ["--exclude-standard", *files]

    def tracked_but_ignored(self, git: ShadowGit) -> list[str]:
        if _SHA256.search(small_text(self.common / "config")):
            # Only a git directory of the same format can read the user's index.
            git = replace(git, folder=git.folder / "sha256")
            git.init(sha256=True)
        # An index that can't be read costs only these few files.
        with suppress(SnapshotError):
            return names_in(git.run("ls-files", "-z", "-c", "-i", *self.ignoring(), index=self.index))
        return []

    def ignored(self, git: ShadowGit) -> dict[str, int]:
        """The inode of each ignored path that our index lacks. A folder ends in a slash and is not opened."""
        inodes = {}
        for path in names_in(git.run("ls-files", "-z", "-o", "-i", "--directory", *self.ignoring())):
            with suppress(OSError):
                inodes[path] = os.lstat(f"{git.root}/{path}").st_ino
        return inodes

    def lend_objects(self, git: ShadowGit) -> None:
        """Spare git from copying content that is committed.

        Hard links, because an alternate would lose its objects to a `git gc` or an `rm -rf .git`.
        Across file systems there are none, and git makes copies.
        """
        own = self.common / "objects"
        borrowed = [own / line for line in small_text(own / "info/alternates").splitlines()[:1]]
        with suppress(OSError):
            for source in (file for folder in (own, *borrowed) for file in folder.glob("*/*")):
                name = f"{source.parent.name}/{source.name}"
                target = git.folder / "objects" / name
                if _OBJECT.fullmatch(name) and not source.is_symlink() and not target.exists():
                    target.parent.mkdir(exist_ok=True)
                    os.link(source, target)
