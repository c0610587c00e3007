"""A forge's REST API, by way of `gh api` or `glab api`."""

import asyncio
import json
import os
import re
import signal
import time
from asyncio.subprocess import PIPE
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import HeaderParser
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from blitz.errors import BlitzError
from blitz.text import format_duration, one_line, sendable
from blitzd.process.tree import marked

TOKENS = frozenset(
    [
        "GH_TOKEN",
        "GITHUB_TOKEN",
        "GH_ENTERPRISE_TOKEN",
        "GITHUB_ENTERPRISE_TOKEN",
        "GITLAB_TOKEN",
        "GITLAB_ACCESS_TOKEN",
    ]
)
"""The variables that gh and glab may take their token from."""

_SECONDS = 120
_MAX_PAGES = 100
_KEPT_BYTES = 16 * 2**20
# GitHub asks for at least a minute after a limit that names no time.
_DEFAULT_WAIT_SECONDS = 60
_QUIET = {
    **dict.fromkeys(
        ["NO_COLOR", "GH_PROMPT_DISABLED", "GH_NO_UPDATE_NOTIFIER", "GLAB_NO_PROMPT", "DO_NOT_TRACK"], "1"
    ),
    **dict.fromkeys(["GH_TELEMETRY", "GLAB_CHECK_UPDATE", "GLAB_SEND_TELEMETRY"], "false"),
    **dict.fromkeys(["GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG"], ""),
}
_HEAD = re.compile(r"^HTTP/\S+ (\d{3})[^\n]*\n(.*?)\r?\n\r?\n", re.DOTALL | re.MULTILINE)
# A recent gh prints no log with colours in it without this flag, and an older one refuses the flag.
_ALLOW_ESCAPES = "--allow-escape-sequences"


class ForgeError(BlitzError):
    def __init__(self, message: str, http_status: int = 0, wait_seconds: float | None = None) -> None:
        super().__init__(message)
        self.http_status = http_status
        """0 if no answer came."""
        self.wait_seconds = wait_seconds
        """How long a rate limit lasts."""

    @property
    def may_pass(self) -> bool:
        return self.wait_seconds is not None or not 400 <= self.http_status < 500


@dataclass(frozen=True)
class Api:
    program: str
    host: str
    """Empty for the program's default."""
    folder: Path
    """The user's checkout, from whose remotes the program fills in a path's placeholders."""
    env: Mapping[str, str] = field(repr=False)

    async def get(self, path: str, **query: str) -> Any:
        return self._parsed((await self._request("GET", _with_query(path, query)))[1])

    async def send(self, method: str, path: str, **fields: object) -> Any:
        return self._parsed((await self._request(method, path, json.dumps(fields)))[1])

    async def text(self, path: str) -> str:
        return (await self._request("GET", path))[1]

    async def all(self, path: str, key: str = "", **query: str) -> list[Any]:
        """The items of every page. `key` names the list, where a page is an object."""
        items = []
        for page in range(1, _MAX_PAGES + 1):
            headers, body = await self._request(
                "GET", _with_query(path, query | {"per_page": "100", "page": str(page)})
            )
            items += self._parsed(body)[key] if key else self._parsed(body)
            if 'rel="next"' not in headers.get("link", "") and not headers.get("x-next-page"):
                break
        return items

    @property
    def _name(self) -> str:
        return Path(self.program).name

    def _parsed(self, body: str) -> Any:
        try:
            return json.loads(body)
        except ValueError:
            raise ForgeError(
                f"{self._name} gave an answer that is not JSON: {one_line(sendable(body), 200)}"
            ) from None

    async def _request(self, method: str, path: str, body: str = "") -> tuple[dict[str, str], str]:
        options = ["--include", "--method", method, *(["--hostname", self.host] if self.host else [])]
        options += ["--input", "-", "--header", "Content-Type: application/json"] if body else []
        out, err = await self._run(["api", *options, path], body)
        if _ALLOW_ESCAPES in err and method == "GET":
            out, err = await self._run(["api", *options, _ALLOW_ESCAPES, path], body)
        if not (head := _HEAD.search(out)):
            # gh exits before any request if nobody is logged in.
            status = 401 if "auth login" in err else 0
            raise ForgeError(f"{self._name} failed: {one_line(sendable(err or out), 400)}", status)
        headers = {name.lower(): value.strip() for name, value in HeaderParser().parsestr(head[2]).items()}
        status, text = int(head[1]), out[head.end() :]
        if status < 400:
            return headers, text
        if (seconds := _rate_limit(status, headers, text)) is not None:
            message = f"the forge's rate limit is met. Try again in {format_duration(seconds)}."
            raise ForgeError(message, status, seconds)
        remedy = f" See `{self._name} auth status`." if status in (401, 403, 404) else ""
        raise ForgeError(
            f"{self._name} got {status} from the forge: {one_line(sendable(text), 400)}{remedy}", status
        )

    async def _run(self, arguments: list[str], body: str) -> tuple[str, str]:
        process = await asyncio.create_subprocess_exec(
            *(self.program, *arguments),
            cwd=self.folder,
            env=marked({**self.env, **_QUIET}),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
        assert process.stdin
        try:
            async with asyncio.timeout(_SECONDS):
                process.stdin.write(body.encode())
                process.stdin.close()
                return await asyncio.gather(_ends_of(process.stdout), _ends_of(process.stderr))
        except TimeoutError:
            raise ForgeError(f"{self._name} gave no answer within {format_duration(_SECONDS)}.") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


async def _ends_of(stream: asyncio.StreamReader | None) -> str:
    """All of it, or its start and its end, since a job's log can be gigabytes."""
    kept = bytearray()
    while stream and (chunk := await stream.read(2**20)):
        kept += chunk
        if len(kept) > 2 * _KEPT_BYTES:
            del kept[2**16 : -_KEPT_BYTES]
    return kept.decode(errors="replace")


def _with_query(path: str, query: Mapping[str, str]) -> str:
    return f"{path}?{urlencode(query)}" if query else path


def _rate_limit(status: int, headers: Mapping[str, str], text: str) -> float | None:
    """The seconds to wait, if the answer says that a rate limit is met."""
    if status != 429 and not (status == 403 and ("retry-after" in headers or "rate limit" in text.lower())):
        return None
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return int(seconds)
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and (reset := headers.get("x-ratelimit-reset", "")).isdecimal()
    ):
        return max(int(reset) - time.time(), 1)
    return _DEFAULT_WAIT_SECONDS
