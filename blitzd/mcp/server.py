"""One server's definition."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, ConfigDict, model_validator

from blitz.text import sendable
from blitzd.settings.schema import AnyCase, Duration, Table, Texts
from blitzd.system.environment import looks_secret

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_URL = re.compile(r"\w+://\S+")
# A shorter value turns up in other text by chance.
_SHORTEST_SECRET = 6
_SHORTEST_TOKEN_IN_PATH = 20


def _text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_text)]


class Entry(Table):
    """As it is written, in any of the files."""

    model_config = ConfigDict(str_strip_whitespace=False, defer_build=True)

    type: Annotated[Literal["stdio", "http", "streamable-http", "streamablehttp", "sse"] | None, AnyCase] = (
        None
    )
    command: str = ""
    args: tuple[Text, ...] = ()
    env: Mapping[str, Text] = {}
    cwd: str = ""
    url: str = ""
    headers: Mapping[str, Text] = {}
    agents: Texts | None = None
    timeout: Duration = 120
    startup_timeout: Duration = 30
    enabled: bool = True
    disabled: bool = False
    sandbox: bool = True

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.is_on and bool(self.command.strip()) == bool(self.url.strip()):
            raise ValueError("give it either a command or a url")
        if any(sendable(text) != text for _, text in self.texts()):
            raise ValueError("it holds a NUL or a broken character")
        return self

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled

    def texts(self) -> Iterator[tuple[str, str]]:
        """Each text that may hold a variable, after the name or flag that says what it is."""
        yield from (("", text) for text in (self.command, self.cwd, self.url))
        for before, word in zip(("", *self.args), self.args, strict=False):
            name, equals, value = word.partition("=")
            if equals and re.fullmatch(r"[\w-]+", name):
                yield name, value
            yield before if before.startswith("-") and "=" not in before and word[:1] != "-" else "", word
        yield from self.env.items()
        yield from self.headers.items()

    def filled(self, env: Mapping[str, str]) -> Self:
        """With its variables replaced. Raises KeyError for one that is not set."""

        def fill(text: str) -> str:
            return _VARIABLE.sub(lambda m: env[m[1]] if m[2] is None else env.get(m[1]) or m[2], text)

        return self.model_copy(
            update={
                **{name: fill(getattr(self, name)).strip() for name in ("command", "cwd", "url")},
                "args": tuple(map(fill, self.args)),
                "env": {name: fill(value) for name, value in self.env.items()},
                "headers": {name: fill(value).strip() for name, value in self.headers.items()},
            }
        )

    def secret_variables(self, env: Mapping[str, str]) -> set[str]:
        """Those of `env` that it uses, and that are secret by their own look or by where it puts them."""
        return {
            name
            for label, text in self.texts()
            for name, _ in _VARIABLE.findall(text)
            if env.get(name) and (looks_secret(name, env[name]) or name in "".join(_secrets_in(label, text)))
        }


def _secrets_in(label: str, text: str) -> Iterator[str]:
    if looks_secret(label.replace("-", "_"), text):
        yield text
        # The token alone, without `Bearer`.
        yield from text.split()[-1:]
    for url in _URL.findall(text):
        try:
            parts = urlsplit(url)
        except ValueError:
            yield url
            continue
        yield from (parts.password or parts.username or "", unquote(parts.password or ""))
        pairs = (pair.partition("=") for pair in parts.query.split("&"))
        yield from (value for name, _, value in pairs if looks_secret(name.replace("-", "_"), ""))
        if parts.scheme.startswith("http"):
            yield from (step for step in parts.path.split("/") if len(step) >= _SHORTEST_TOKEN_IN_PATH)


@dataclass(frozen=True)
class Server:
    name: str
    source: str
    """The file that defines it, or the editor."""
    entry: Entry = field(repr=False)
    """With its variables filled in."""
    target: str
    """Its command or URL, fit to be shown."""
    secret_variables: Mapping[str, str] = field(repr=False)
    plugin_root: str = ""

    def redact(self, text: str) -> str:
        """`text` without the secrets that the server was given, which it may well repeat."""
        return redacted(text, self.entry, self.secret_variables)


def redacted(text: str, entry: Entry, variables: Mapping[str, str]) -> str:
    secrets = {*variables.values(), *(each for pair in entry.texts() for each in _secrets_in(*pair))}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET and not (secret.startswith("/") and secret.count("/") > 2):
            text = text.replace(secret, "[secret]")
    return text
