"""Every setting, with its type and default."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
)

from blitz.text import format_duration, parse_duration
from blitz.words import Agency, Effort, Mode, Verdict
from blitzd.core.rules import check_rule
from blitzd.core.sites import SitePattern

_DEFAULT_MAX_PROCESSES = 2048

_HOST = re.compile(r"((\*\.)?[\w-]+(\.[\w-]+)*|\[[\da-fA-F:]+\])(:\d{1,5})?")
_SHOWN_SERVER_KEYS = {"type", "command", "cwd", "agents", "timeout", "startup_timeout", "enabled", "sandbox"}


def default_max_memory_mib(system: Path = Path("/")) -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _cgroup_limits(system, "memory", ("memory.max", "memory.limit_in_bytes"))
    return min([installed, *limits]) * 3 // 4 >> 20


def default_max_processes(system: Path = Path("/")) -> int:
    """At most half of what the system allows, which the daemon and the other runs share."""
    allowed = [resource.getrlimit(resource.RLIMIT_NPROC)[0], *_cgroup_limits(system, "pids", ("pids.max",))]
    return min([_DEFAULT_MAX_PROCESSES, *(each // 2 for each in allowed if each > 1)])


def _cgroup_limits(system: Path, controller: str, files: tuple[str, ...]) -> Iterator[int]:
    """The limits of the daemon's cgroup and of its ancestors, under cgroups v1 or v2."""
    try:
        lines = (system / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            for name in files:
                # The file holds "max" when there is no limit.
                with suppress(OSError, ValueError):
                    yield int((system / "sys/fs/cgroup" / controllers / folder / name).read_text())


def _seconds(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else _not_boolean(value)


def _not_boolean(value: object) -> object:
    # pydantic would take true for 1.
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _normalized_word(value: object) -> object:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _url(value: str) -> str:
    if not value.startswith(("http://", "https://")):
        raise ValueError("it must start with http:// or https://")
    return value.rstrip("/")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _network(value: object) -> object:
    if isinstance(value, bool):
        return "on" if value else "off"
    if _normalized_word(value) in ("ask", "on", "off"):
        return _normalized_word(value)
    if isinstance(value, list | tuple) and all(_HOST.fullmatch(str(host).strip()) for host in value):
        hosts = tuple(str(host).strip().lower() for host in value)
        for host in hosts:
            SitePattern.parse(host)
        return hosts
    raise ValueError('it must be "ask", "on", "off" or a list of hosts, like ["a.example", "*.b.example"]')


Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_as_list)]
Rules = Annotated[tuple[Annotated[str, AfterValidator(check_rule)], ...], BeforeValidator(_as_list)]
StricterRules = Annotated[
    tuple[Annotated[str, AfterValidator(lambda text: check_rule(text, Verdict.DENY))], ...],
    BeforeValidator(_as_list),
]
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0), PlainSerializer(format_duration)]
_NUMBER = BeforeValidator(_not_boolean)
Count = Annotated[int, Field(ge=1, lt=2**31), _NUMBER]
Dollars = Annotated[float, Field(ge=0), _NUMBER]
Cap = Annotated[float, Field(gt=0), _NUMBER]
Ports = Annotated[
    tuple[Annotated[int, Field(ge=1, le=65535), _NUMBER], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, int | str) else value),
    Field(max_length=64),
]
AnyCase = BeforeValidator(_normalized_word)
MediaKind = Annotated[Literal["image", "pdf", "audio", "video"], AnyCase]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


class General(Table):
    default_agent: str = "blitz"
    default_model: str | None = None
    fallback_models: Texts = ()
    summarizer_model: str | None = None
    reviewer_model: str | None = None
    speech_model: str | None = None
    agency_level: Annotated[Agency, AnyCase] = Agency.HIGH
    permission_mode: Annotated[Mode | None, AnyCase] = None
    add_dirs: Texts = ()
    max_turns: Count = 100
    max_retries: Annotated[int, Field(ge=0), _NUMBER] = 6
    max_background_runs: Count = 8
    background_run_timeout: Duration = 2 * 3600
    max_daily_cost_usd: Cap | None = None
    notify: Annotated[str | None, BeforeValidator(lambda value: "" if value is False else value)] = None
    notify_urls: Texts = ()


class Tools(Table):
    max_background_agents: Count = 4
    background_agent_timeout: Duration = 1800
    background_agent_max_turns: Count = 50
    background_agent_max_cost_usd: Cap | None = None
    shell_timeout: Duration = 120
    check_timeout: Duration = 1800


class Worktrees(Table):
    setup: str | None = None
    setup_timeout: Duration = 900


class Checks(Table):
    command: str | None = None
    prove: bool = True
    test_files: Texts = ()
    report: str | None = None


class PullRequests(Table):
    poll_interval: Duration = 60
    follow_timeout: Duration = 14 * 24 * 3600
    max_revisions: Count = 5


class Undo(Table):
    enabled: bool = True
    max_mib: Count = 8192


class Agents(Table):
    as_tools: bool = False


class Permissions(Table):
    allow: Rules = ()
    ask: StricterRules = ()
    deny: StricterRules = ()


class Sandbox(Table):
    enabled: bool = True
    network: Annotated[Literal["ask", "on", "off"] | tuple[str, ...], PlainValidator(_network)] = "ask"
    writable: Texts = ()
    readable: Texts = ()
    env_allowlist: Texts = ()
    ports: Ports = ()
    max_memory_mib: Count = default_max_memory_mib()
    max_processes: Count = default_max_processes()
    max_temp_mib: Count = 32 * 1024


class ApiProtocol(StrEnum):
    OPENAI = "openai"
    ANTHROPIC = "anthropic"


class Provider(Table):
    """A compatible server, or overrides for a provider that Blitz already knows."""

    protocol: Annotated[ApiProtocol | None, AnyCase] = None
    base_url: Annotated[str, AfterValidator(_url)] | None = None
    api_key_env: str | None = None
    route: Annotated[Literal["auto", "litellm"], AnyCase] = "auto"
    max_concurrent_requests: Count | None = None
    first_token_timeout: Duration = 600
    stall_timeout: Duration = 600


class Pricing(Table):
    input_per_mtok: Dollars | None = None
    output_per_mtok: Dollars | None = None
    cached_per_mtok: Dollars | None = None
    cache_write_per_mtok: Dollars | None = None
    audio_per_mtok: Dollars | None = None
    """For a million tokens of audio input."""
    input_per_mchar: Dollars | None = None
    """For a million characters sent to a speech model."""


class ModelSettings(Table):
    context_window: Annotated[int, Field(ge=1024)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    max_tokens: Count | None = None
    effort: Annotated[Effort | None, AnyCase] = None
    thinking_budget: Annotated[int, Field(ge=0), _NUMBER] | None = None
    input_media: Annotated[tuple[MediaKind, ...], BeforeValidator(_as_list)] | None = None


def _without_secrets(servers: dict[str, Any]) -> dict[str, Any]:
    """Hide all but a few fields, since arguments and URLs hold keys as often as variables and headers do."""
    return {
        name: {key: value if key in _SHOWN_SERVER_KEYS else "(hidden)" for key, value in entry.items()}
        for name, entry in servers.items()
        if isinstance(entry, dict)
    }


class Mcp(Table):
    idle_timeout: Duration = 600
    servers: Annotated[dict[str, Any], PlainSerializer(_without_secrets)] = Field(default_factory=dict)
    """Each server is validated only when it is used, so that a bad entry stops no run."""


class LanguageServer(Table):
    command: str | None = None
    args: tuple[str, ...] = ()
    extensions: Texts = ()
    options: str | None = None
    """Its initialization options, as JSON."""
    enabled: bool = True
    timeout: Duration = 60
    idle_timeout: Duration = 600


class Web(Table):
    search: Annotated[Literal["searxng", "brave", "tavily"] | None, AnyCase] = None
    search_url: Annotated[str, AfterValidator(_url)] | None = None
    search_key_env: str | None = None
    timeout: Duration = 30
    chromium: str | None = None


class Auth(Table):
    store: Annotated[Literal["auto", "file"], AnyCase] = "auto"


class Daemon(Table):
    idle_timeout: Duration = 3600
    # Capped, since clients, systemd and launchd wait only so long for the daemon to exit.
    stop_timeout: Annotated[Duration, Field(le=40)] = 10
    keep_awake: bool = True


class Settings(Table):
    blitz: General = General()
    daemon: Daemon = Daemon()
    tools: Tools = Tools()
    agents: Agents = Agents()
    worktrees: Worktrees = Worktrees()
    checks: Checks = Checks()
    pull_requests: PullRequests = PullRequests()
    undo: Undo = Undo()
    permissions: Permissions = Permissions()
    sandbox: Sandbox = Sandbox()
    auth: Auth = Auth()
    mcp: Mcp = Mcp()
    web: Web = Web()
    lsp: dict[str, LanguageServer] = Field(default_factory=dict)
    providers: dict[str, Provider] = Field(default_factory=dict)
    pricing: dict[str, Pricing] = Field(default_factory=dict)
    model_settings: dict[str, ModelSettings] = Field(default_factory=dict)

    @property
    def key_variables(self) -> list[str]:
        named = [*(provider.api_key_env for provider in self.providers.values()), self.web.search_key_env]
        return list(filter(None, named))
