"""Agents: Markdown files that hold a system prompt, a tool list and optional model settings."""

from dataclasses import dataclass, field

from blitz.words import Agency, Mode
from blitzd.settings.schema import ModelSettings

BUILT_IN = "built-in"


@dataclass(frozen=True)
class CustomTool:
    name: str
    description: str
    parameters: str
    """A JSON schema, as JSON."""
    command: str
    timeout: float | None = None
    folder: str = ""
    """Where a saved tool's files are. Its command finds this in $TOOL_DIR."""


@dataclass(frozen=True)
class Agent:
    name: str
    display_name: str = ""
    description: str = ""
    source: str = BUILT_IN
    """The file's path, or BUILT_IN."""
    text: str = field(default="", repr=False)
    version: str = ""
    """A hash of `text`, which is the same however an editor saved the file."""
    prompt: str = field(default="", repr=False)
    tools: tuple[str, ...] | None = ()
    """Names of tools and tool groups. None: inherit the parent's tools."""
    commands: tuple[str, ...] | None = None
    """The shell patterns that run_shell_command is limited to. None: any command."""
    disallowed_tools: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    """Deny rules, from the entries of `disallowed_tools` that have a pattern."""
    delegate_tools: tuple[str, ...] = ()
    model: str | None = None
    """As written, so perhaps a short name."""
    agency: Agency | None = None
    permission_mode: Mode | None = None
    max_turns: int | None = None
    background: bool = False
    isolation: bool = False
    """Whether it gets a worktree of its own when it runs as a task."""
    model_settings: ModelSettings = field(default_factory=ModelSettings)
    persona: str | None = None
    skills: tuple[str, ...] = ()
    max_context_tokens: int | None = None
    summarizer_model: str | None = None
    env_allowlist: tuple[str, ...] = ()
    custom_tools: tuple[CustomTool, ...] = ()
    may_loosen: bool = False
    """Whether it may loosen limits: the file is the user's own, or the user has trusted its grants."""
    warnings: tuple[str, ...] = ()
