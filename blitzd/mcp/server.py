"""One server's definition."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from blitz.text import sendable
from blitzd.masking.detection import looks_secret
from blitzd.settings.schema import AnyCase, Duration, Table, Texts

PROJECT_DIR = "CLAUDE_PROJECT_DIR"
PLUGIN_DATA = "CLAUDE_PLUGIN_DATA"

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_URL = re.compile(r"\w+://\S+")
# A shorter secret is not redacted, since it would turn up in other text by chance.
_MIN_SECRET = 6
_MIN_TOKEN = 12
_TOKEN_IN_PATH = re.compile(r"(?=.*\d).{20,}")
# Redacting a password such as `postgres`, or the path of a key file, would garble a server's answers.
_ORDINARY = re.compile(r"[a-z]{,11}|(/[\w .-]+){2,}")


def _text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


def _spaced(value: object) -> object:
    return " ".join(map(str, value)) if isinstance(value, list) else value


def _table_or_flag(value: object) -> object:
    return {} if value is None or isinstance(value, bool) else value


Text = Annotated[str, BeforeValidator(_text)]
Transport = Literal["stdio", "http", "streamable-http", "streamablehttp", "sse"]


class OAuthClient(Table):
    """For a server that does not let clients register themselves."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, defer_build=True)

    client_id: str = ""
    callback_port: int = Field(default=0, ge=0, le=65535)
    scopes: Annotated[str, BeforeValidator(_spaced)] = ""


class Entry(Table):
    """A server's definition, as written in any file."""

    model_config = ConfigDict(str_strip_whitespace=False, defer_build=True)

    type: Annotated[Transport | None, AnyCase] = None
    command: str = ""
    args: tuple[Text, ...] = ()
    env: Mapping[str, Text] = {}
    cwd: str = ""
    url: str = ""
    headers: Mapping[str, Text] = {}
    oauth: Annotated[OAuthClient, BeforeValidator(_table_or_flag)] = Field(default_factory=OAuthClient)
    agents: Texts | None = None
    timeout: Duration = 120
    startup_timeout: Duration = 30
    enabled: bool = True
    disabled: bool = False
    sandbox: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_on and bool(self.command.strip()) == bool(self.url.strip()):
            raise ValueError("give it either a command or a url")
        if any(sendable(text) != text for _, text in self.texts()):
            raise ValueError("it holds a NUL or a broken character")
        return self

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled

    @property
    def has_key(self) -> bool:
        """It says itself who the user is, so it takes no login."""
        return any(name.lower() == "authorization" for name in self.headers) or bool(
            re.match(r"\w+://[^/]*@", self.url)
        )

    def texts(self) -> Iterator[tuple[str, str]]:
        """(label, text) for each text that may hold a variable. The label is its key or flag, if any."""
        yield from (("", text) for text in (self.command, self.cwd, self.url))
        for before, word in zip(("", *self.args), self.args, strict=False):
            name, equals, value = word.partition("=")
            if equals and re.fullmatch(r"[\w-]+", name):
                yield name, value
            follows_flag = before.startswith("-") and "=" not in before and not word.startswith("-")
            yield (before if follows_flag else ""), word
        yield from self.env.items()
        yield from self.headers.items()

    def filled(self, env: Mapping[str, str]) -> Self:
        """A copy with its variables expanded. Raises KeyError for a variable that is not set."""

        def value(variable: re.Match[str]) -> str:
            name, default = variable.groups()
            return env[name] if default is None else env.get(name) or default

        return self.mapped(lambda text: _VARIABLE.sub(value, text))

    def mapped(self, fill: Callable[[str], str]) -> Self:
        """A copy with `fill` applied to each text that may hold a variable."""
        return self.model_copy(
            update={
                **{name: fill(getattr(self, name)).strip() for name in ("command", "cwd", "url")},
                "args": tuple(map(fill, self.args)),
                "env": {name: fill(value) for name, value in self.env.items()},
                "headers": {name: fill(value).strip() for name, value in self.headers.items()},
            }
        )

    def secret_variables(self, env: Mapping[str, str]) -> set[str]:
        """The variables of `env` that the entry uses, and that look secret or stand where a secret goes."""

        def is_secret(name: str, label: str, text: str) -> bool:
            # Not the $HOME in a key's path, nor the $USER beside a password.
            could_be = len(env[name]) >= _MIN_TOKEN and not env[name].startswith("/")
            return looks_secret(name, env[name]) or (could_be and name in "".join(_secrets_in(label, text)))

        return {
            name
            for label, text in self.texts()
            for name, _ in _VARIABLE.findall(text)
            if env.get(name) and is_secret(name, label, text)
        }

    def secrets(self) -> set[str]:
        return {secret for label, text in self.texts() for secret in _secrets_in(label, text) if secret}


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
        yield from (value for name, _, value in pairs if looks_secret(name.replace("-", "_"), f"{name}=…"))
        if parts.scheme.startswith("http"):
            yield from (step for step in parts.path.split("/") if _TOKEN_IN_PATH.fullmatch(step))


@dataclass(frozen=True)
class Server:
    name: str
    source: str
    """The file that defines it, or the editor."""
    entry: Entry = field(repr=False)
    """Its variables are expanded, except PROJECT_DIR and PLUGIN_DATA, which depend on the run."""
    target: str
    """Its command or URL, with secrets redacted."""
    secret_variables: Mapping[str, str] = field(repr=False)
    plugin_root: str = ""

    def redact(self, text: str) -> str:
        """`text` without the secrets that the server was given, which it may well repeat."""
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text

    @cached_property
    def _secrets(self) -> list[str]:
        """The secrets to redact, longest first, since one may contain another."""
        every = self.entry.secrets().union(self.secret_variables.values())
        distinctive = (each for each in every if len(each) >= _MIN_SECRET and not _ORDINARY.fullmatch(each))
        return sorted(distinctive, key=len, reverse=True)


def target_of(entry: Entry) -> str:
    """The entry's command or URL as written, with anything that may be a secret redacted."""
    text = entry.url or " ".join([entry.command, *entry.args])
    secrets = entry.model_copy(update={"env": {}, "headers": {}}).secrets()
    # The longest first, since one may hold another. Of `--key=VALUE`, only the value goes.
    for secret in sorted(secrets, key=len, reverse=True):
        is_flag = secret.startswith("-") and secret.partition("=")[2] in secrets
        if not (is_flag or _VARIABLE.fullmatch(secret)):
            text = text.replace(secret, "[secret]")
    return text
