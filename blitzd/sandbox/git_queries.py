"""Asking git about a repository whose config can't be trusted. Call it in a thread."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from blitzd.fs.git_folders import git_folders
from blitzd.fs.paths import find_program, kind
from blitzd.process.tree import marked

_SECONDS = 60


def tracked_files(folder: Path, workspace: Path, env: Mapping[str, str]) -> set[str]:
    """Their paths, if the folder is the top of a clone."""
    listed = read_git(folder, workspace, env, "ls-files", "-z") if kind(folder / ".git") else b""
    return {f"{folder}/{os.fsdecode(name)}" for name in listed.split(b"\0")[:-1]}


def read_git(
    checkout: Path, workspace: Path, users_env: Mapping[str, str], *args: str, input: str = ""
) -> bytes:
    """Only for commands that read objects, refs and the index: they run nothing that a config names."""
    program = find_program("git", os.get_exec_path(users_env), workspace)
    try:
        own, common = git_folders(checkout)
        env = {"GIT_DIR": str(own), "GIT_COMMON_DIR": str(common), "GIT_LITERAL_PATHSPECS": "1"}
        env |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
        argv = [program or "git", "-c", "core.fsmonitor=false", *args]
        ran = subprocess.run(
            argv, cwd="/", env=marked(env), input=input.encode(), capture_output=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return b"" if ran.returncode else ran.stdout
