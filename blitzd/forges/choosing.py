"""Telling from a git remote which forge it is on."""

import asyncio
import os
import re
from asyncio.subprocess import DEVNULL, PIPE
from urllib.parse import urlsplit

from blitz.errors import UsageError
from blitzd.forges.api import Api
from blitzd.forges.forge import Forge
from blitzd.forges.github import GitHub
from blitzd.forges.gitlab import GitLab
from blitzd.fs.paths import find_program
from blitzd.process.git import Git, without_redirects

_SCP_LIKE = re.compile(r"(?:[^@/]+@)?([^:/]+):(?!//)(.*)")
# Such as ssh.github.com, and the github.com-work that people put in their SSH settings.
_ALIAS = re.compile(r"(?:(?:alt)?ssh\.|www\.)?(github|gitlab)(?:\.com)?(?:[-_][\w-]+)?")


def host_and_path(address: str) -> tuple[str, str]:
    """Both are empty for a remote on this machine."""
    scp_like, parts = _SCP_LIKE.fullmatch(address), urlsplit(address)
    host, path = scp_like.groups() if scp_like else (parts.hostname or "", parts.path)
    if alias := _ALIAS.fullmatch(host := host.lower()):
        host = f"{alias[1]}.com"
    return host, path.strip("/").removesuffix(".git") if host else ""


async def forge_of(git: Git, remote: str) -> Forge:
    host, path = host_and_path(await git.text("remote", "get-url", "--", remote))
    if not host:
        # The address as it was written, before any `insteadOf`.
        host, path = host_and_path(await git.maybe("config", f"remote.{remote}.url") or "")
    if host and "." not in host:
        host = await _unaliased(host, git)
    is_gitlab = "gitlab" in host or (host and host in git.env.get("GITLAB_HOST", ""))
    is_gitlab = is_gitlab or ("github" not in host and (git.tree / ".gitlab-ci.yml").exists())
    name = "glab" if is_gitlab else "gh"
    if not (program := await asyncio.to_thread(find_program, name, os.get_exec_path(git.env), git.tree)):
        raise UsageError(
            f"a pull request needs {name}, which is not on PATH. Install it, and run `{name} auth login`."
        )
    api = Api(program, host, git.tree, without_redirects(git.env))
    return GitLab(api, path) if is_gitlab else GitHub(api, path)


async def _unaliased(host: str, git: Git) -> str:
    """The host that a name in the user's SSH settings stands for. `ssh -G` connects to nothing."""
    if host.startswith("-") or not (ssh := find_program("ssh", os.get_exec_path(git.env), git.tree)):
        return host
    process = await asyncio.create_subprocess_exec(
        ssh, "-G", host, env=git.env, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL
    )
    found = re.search(r"(?m)^hostname (\S+)", (await process.communicate())[0].decode(errors="replace"))
    return host_and_path(f"{found[1]}:")[0] if found else host
