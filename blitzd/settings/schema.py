"""Every setting, with its type, default and meaning. `make docs` lists them in the manual from here."""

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
    """The agent of a new session."""
    default_model: str | None = None
    """`provider/model`. If unset, one is chosen from the keys at hand."""
    fallback_models: Texts = ()
    """Models to go on with, in order, when the run's own is out of quota or down."""
    summarizer_model: str | None = None
    """Writes summaries when the context fills. If unset, the run's model does."""
    reviewer_model: str | None = None
    """Decides on the network, the web and MCP calls in `auto` mode. If unset, the run's model does."""
    speech_model: str | None = None
    """Gives agents the tool `generate_audio`."""
    agency_level: Annotated[Agency, AnyCase] = Agency.HIGH
    """How far an agent goes unasked: `low`, `medium`, `high` or `extreme`."""
    permission_mode: Annotated[Mode | None, AnyCase] = None
    """If unset, `accept-edits` in the background or in a worktree, and otherwise `default`."""
    add_dirs: Texts = ()
    """More folders to work in, as with `--add-dir`. A relative path starts at the workspace."""
    max_turns: Count = 100
    """The most replies in one run."""
    max_retries: Annotated[int, Field(ge=0), _NUMBER] = 6
    """How often a failed call to the model is tried again."""
    max_background_runs: Count = 8
    """How many background runs and tasks work at once. The rest queue."""
    background_run_timeout: Duration = 2 * 3600
    """The working time of a background run."""
    max_daily_cost_usd: Cap | None = None
    """The most that all runs together may spend in a calendar day."""
    notify: Annotated[str | None, BeforeValidator(lambda value: "" if value is False else value)] = None
    """A command to run in place of desktop notifications, or `false` for none."""
    notify_urls: Texts = ()
    """Apprise URLs that get notifications too. A project can't set them."""


class Tools(Table):
    max_background_agents: Count = 4
    """How many background tasks of one session work at once."""
    background_agent_timeout: Duration = 1800
    """The working time of a background task."""
    background_agent_max_turns: Count = 50
    """The most replies in a task whose agent sets no limit."""
    background_agent_max_cost_usd: Cap | None = None
    """The cost cap of each background task."""
    shell_timeout: Duration = 120
    """For a command that names no timeout of its own."""
    check_timeout: Duration = 1800
    """For a check, and for a git hook."""


class Worktrees(Table):
    setup: str | None = None
    """A command that prepares each new worktree, in place of Blitz's own copying and installing."""
    setup_timeout: Duration = 900
    """For that command."""


class Checks(Table):
    command: str | None = None
    """The default for `--check`: a command, or `auto`."""
    prove: bool = True
    """Whether a change that passes its check gets a proof."""
    test_files: Texts = ()
    """Globs for the project's tests, in place of the usual names."""
    report: str | None = None
    """The JUnit XML file that the check writes."""


class PullRequests(Table):
    poll_interval: Duration = 60
    """The time between two looks at a request that is followed."""
    follow_timeout: Duration = 14 * 24 * 3600
    """How long a request is followed."""
    max_revisions: Count = 5
    """How many revisions are pushed. `blitz resume` grants as many again."""


class Undo(Table):
    enabled: bool = True
    """Whether Blitz keeps what runs replace, for `blitz undo`."""
    max_mib: Count = 8192
    """The disk space for that, for all workspaces together."""


class Agents(Table):
    as_tools: bool = False
    """Also offer each of the first 40 agents as a tool, `agent_<name>`."""


class Permissions(Table):
    allow: Rules = ()
    """Rules for what passes without asking."""
    ask: StricterRules = ()
    """Rules for what always asks. They beat `allow`."""
    deny: StricterRules = ()
    """Rules for what is refused. They beat the others."""


class Sandbox(Table):
    enabled: bool = True
    """`false` runs commands with no sandbox, as `--no-sandbox` does."""
    network: Annotated[Literal["ask", "on", "off"] | tuple[str, ...], PlainValidator(_network)] = "ask"
    """`"ask"`, `"on"`, `"off"` or a list of hosts."""
    writable: Texts = ()
    """More files and folders that commands can write. They must exist."""
    readable: Texts = ()
    """Hidden or closed paths to open for reading. A socket named here can be connected to."""
    env_allowlist: Texts = ()
    """Variables that commands get although they look like secrets."""
    ports: Ports = ()
    """Up to 64 TCP ports of your loopback that offline commands reach."""
    max_memory_mib: Count = default_max_memory_mib()
    """A command that uses more is killed. The default is 3/4 of the machine's memory or the cgroup's."""
    max_processes: Count = default_max_processes()
    """A command with more is killed. The default is 2,048, or half of the system's limit if that is less."""
    max_temp_mib: Count = 32 * 1024
    """A command that fills the session's `$TMPDIR` beyond this is killed."""


class ApiProtocol(StrEnum):
    OPENAI = "openai"
    ANTHROPIC = "anthropic"


class Provider(Table):
    """A compatible server, or overrides for a provider that Blitz already knows."""

    protocol: Annotated[ApiProtocol | None, AnyCase] = None
    """`openai` or `anthropic`, for a server of your own. Leave it out for a provider that Blitz knows."""
    base_url: Annotated[str, AfterValidator(_url)] | None = None
    """The server's address. It wins over the shell's variable."""
    api_key_env: str | None = None
    """The variable that holds its key. Your own server never gets another provider's key."""
    route: Annotated[Literal["auto", "litellm"], AnyCase] = "auto"
    """`litellm` turns the direct route off."""
    max_concurrent_requests: Count | None = None
    """Across all runs. If unset, there is no limit."""
    first_token_timeout: Duration = 600
    """The longest silence before a reply starts. Keep-alives stretch it to six times that."""
    stall_timeout: Duration = 600
    """The longest silence within a reply. Keep-alives stretch it likewise."""


class Pricing(Table):
    input_per_mtok: Dollars | None = None
    """US dollars for a million tokens of input."""
    output_per_mtok: Dollars | None = None
    """For a million tokens of output."""
    cached_per_mtok: Dollars | None = None
    """For a million tokens that are read from the prompt cache."""
    cache_write_per_mtok: Dollars | None = None
    """For a million tokens that are written to the prompt cache."""
    audio_per_mtok: Dollars | None = None
    """For a million tokens of audio input."""
    input_per_mchar: Dollars | None = None
    """For a million characters sent to a speech model."""


class ModelSettings(Table):
    context_window: Annotated[int, Field(ge=1024)] | None = None
    """In tokens. If unset, a local server's own, else the price table's, else 128,000."""
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """From 0 to 2. If unset, the provider's."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Above 0, and at most 1. If unset, the provider's."""
    max_tokens: Count | None = None
    """The longest reply."""
    effort: Annotated[Effort | None, AnyCase] = None
    """`minimal`, `low`, `medium`, `high`, `xhigh` or `max`. If unset, the provider's."""
    thinking_budget: Annotated[int, Field(ge=0), _NUMBER] | None = None
    """At least 1,024 tokens and at most three quarters of `max_tokens`. 0 turns thinking off."""
    input_media: Annotated[tuple[MediaKind, ...], BeforeValidator(_as_list)] | None = None
    """What the model takes besides text: any of `image`, `pdf`, `audio` and `video`."""


def _without_secrets(servers: dict[str, Any]) -> dict[str, Any]:
    """Hide all but a few fields, since arguments and URLs hold keys as often as variables and headers do."""
    return {
        name: {key: value if key in _SHOWN_SERVER_KEYS else "(hidden)" for key, value in entry.items()}
        for name, entry in servers.items()
        if isinstance(entry, dict)
    }


class Mcp(Table):
    idle_timeout: Duration = 600
    """A server is ended once no run has had it for this long."""
    servers: Annotated[dict[str, Any], PlainSerializer(_without_secrets)] = Field(default_factory=dict)
    """The servers by name. Each is checked only when it is used, so that a bad entry stops no run."""


class LanguageServer(Table):
    command: str | None = None
    """A name on PATH, or a path from the workspace or `~`. It must speak on stdin and stdout."""
    args: tuple[str, ...] = ()
    """Its arguments. A server that Blitz knows gets the ones that it needs."""
    extensions: Texts = ()
    """Needed for a new language, whose name is sent as the files' language id."""
    options: str | None = None
    """A JSON string: its initialization options, and the answer when it asks for its configuration."""
    enabled: bool = True
    """`false` turns this language off."""
    timeout: Duration = 60
    """For one call, the server's start included."""
    idle_timeout: Duration = 600
    """The server is ended after so long without a call or an edit."""


class Web(Table):
    search: Annotated[Literal["searxng", "brave", "tavily"] | None, AnyCase] = None
    """The search engine: `searxng`, `brave` or `tavily`. A project can set no `search` key."""
    search_url: Annotated[str, AfterValidator(_url)] | None = None
    """The engine's address. With no `search`, it is a SearXNG's."""
    search_key_env: str | None = None
    """The variable that holds the key of the engine named in `search`."""
    timeout: Duration = 30
    """For one fetch or search."""
    chromium: str | None = None
    """The browser's program. If unset, Blitz looks for Chromium, Chrome and Edge."""


class Auth(Table):
    store: Annotated[Literal["auto", "file"], AnyCase] = "auto"
    """`file` keeps keys out of the OS keyring."""


class Daemon(Table):
    idle_timeout: Duration = 3600
    """A daemon that was started on demand leaves after so long with nothing to do."""
    # Capped, since clients, systemd and launchd wait only so long for the daemon to exit.
    stop_timeout: Annotated[Duration, Field(le=40)] = 10
    """How long a stopping daemon lets tool calls finish, up to 40 s."""
    keep_awake: bool = True
    """Keep the machine from idle sleep while a run works."""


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
