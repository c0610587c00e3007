"""Getting a plugin's files from a git repository."""

import asyncio
import os
import re
from dataclasses import replace
from pathlib import Path

from blitz.errors import BlitzError, UsageError
from blitz.text import one_line
from blitzd.core.caller import Caller
from blitzd.fs.paths import find_program
from blitzd.process.git import Git, without_redirects

_SECONDS = 120
_PROTOCOLS = ("https", "http", "ssh", "git", "file")
_URL = re.compile(rf"({'|'.join(_PROTOCOLS)})://[^-].*|(\w[\w.-]*@)?\w[\w.-]*:(?!:|//).+")
# A plain ref name only: git would take a leading - or +, a colon or a star as an instruction.
_REF = re.compile(r"\w[\w./+@-]*")
_CREDENTIALS = re.compile(r"(?<=http://)[^/]*@|(?<=https://)[^/]*@")
_UNATTENDED = {
    "GIT_ALLOW_PROTOCOL": ":".join(_PROTOCOLS),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "60",
}


def is_git_url(text: str) -> bool:
    return bool(_URL.fullmatch(text)) and text.isprintable()


def without_credentials(url: str) -> str:
    return _CREDENTIALS.sub("", url)


async def fetch(url: str, ref: str, folder: Path, caller: Caller) -> str:
    """Check one commit out in an empty folder, and return its id."""
    if ref and not _REF.fullmatch(ref):
        raise UsageError(f"bad ref {one_line(ref, 70)!r}. Give a branch, a tag or a full commit id.")
    git = await _git(folder, caller)
    await git.raw("init", "-q", "--template=")
    git = await git.without_scripts(keep_known=False)
    shown = without_credentials(url)
    try:
        async with asyncio.timeout(_SECONDS):
            fetched = await git.run("fetch", "-q", "--depth=1", "--no-tags", "--", url, ref or "HEAD")
    except TimeoutError:
        raise BlitzError(
            f"{shown} did not arrive within {_SECONDS} s. Clone it yourself, and install that folder."
        ) from None
    if fetched.code:
        raise BlitzError(
            f"git can't fetch {shown}: {without_credentials(fetched.complaint).rstrip('.')}. "
            "Check the URL and the ref, and that git reaches it without asking for a password."
        )
    await git.raw("checkout", "-q", "--detach", "FETCH_HEAD")
    return await git.text("rev-parse", "HEAD")


async def _git(folder: Path, caller: Caller) -> Git:
    path = [each for each in caller.env.get("PATH", os.defpath).split(":") if each.startswith("/")]
    program = await asyncio.to_thread(find_program, "git", path, caller.workspace)
    if not (program := program or await asyncio.to_thread(find_program, "git", ["/usr/bin"], folder)):
        raise UsageError("git is not on PATH. Install it, or install the plugin from a folder.")
    kept = without_redirects(caller.env)
    git = Git(program, folder, folder, kept | _UNATTENDED | {"PATH": ":".join(path)})
    # The user's own line-ending setting could break a plugin's scripts.
    return replace(git, settings=(*git.settings, "core.autocrlf=false"))
