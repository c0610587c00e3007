"""What a project's agent may do only once it is trusted."""

import json
from dataclasses import asdict, replace

from blitz.v1.permission_service_pb2 import Grant
from blitz.words import Mode
from blitzd.library.agents.agent import Agent, CustomTool
from blitzd.settings.schema import ModelSettings
from blitzd.settings.trust import UNTRUSTED_REASON, grant_of

_FREE_TURNS = 50
_COSTLY = {"max_tokens", "thinking_budget"}


def grants_of(agent: Agent) -> list[Grant]:
    asked: list[tuple[str, object]] = [
        *(("custom_tools", _as_written(tool)) for tool in agent.custom_tools if not tool.folder),
        *(("env_allowlist", name) for name in agent.env_allowlist),
        *agent.model_settings.model_dump(include=_COSTLY, exclude_none=True).items(),
    ]
    if agent.summarizer_model:
        asked.append(("summarizer_model", agent.summarizer_model))
    if is_scripted(agent.model):
        asked.append(("model", agent.model))
    if agent.permission_mode and agent.permission_mode.is_looser_than(Mode.DEFAULT):
        asked.append(("permission_mode", agent.permission_mode))
    if (agent.max_turns or 0) > _FREE_TURNS:
        asked.append(("max_turns", agent.max_turns))
    return [grant_of(agent.source, key, value) for key, value in asked]


def held_back(agent: Agent, grants: list[Grant]) -> Agent:
    """The agent without its untrusted grants. Its mode and max_turns stay, since each run judges those."""
    keys = ", ".join(dict.fromkeys(grant.key for grant in grants))
    return replace(
        agent,
        custom_tools=(),
        env_allowlist=(),
        summarizer_model=None,
        model=None if is_scripted(agent.model) else agent.model,
        model_settings=ModelSettings(**agent.model_settings.model_dump(exclude=_COSTLY, exclude_unset=True)),
        may_loosen=False,
        warnings=(*agent.warnings, f"{agent.source}: held back {keys}, {UNTRUSTED_REASON}"),
    )


def _as_written(tool: CustomTool) -> dict[str, object]:
    keys = {key: value for key, value in asdict(tool).items() if key != "folder"}
    return {**keys, "parameters": json.loads(tool.parameters)}


def is_scripted(model: str | None) -> bool:
    """Whether it is a scripted model, which needs trust because its script lists commands to run."""
    return (model or "").lower().startswith("script/")
