"""What an installed plugin holds, and which of its parts can run code."""

import os
from pathlib import Path

from blitz.paths import Home
from blitz.text import sendable
from blitz.v1 import plugin_service_pb2 as pb
from blitzd.fs.files import digest, open_regular
from blitzd.library.agents.agent import Agent
from blitzd.library.agents.grants import grants_of
from blitzd.library.agents.parsing import parse_foreign
from blitzd.library.cache import BrokenFile, FileCache
from blitzd.library.commands import Command, commands_in
from blitzd.library.discovery import Folder, SkillFolder, markdown_files, skill_files
from blitzd.library.installed_plugins import Plugin, Record, plugin_of
from blitzd.library.skills import Skill, parse_skill
from blitzd.settings.hooks import Hook
from blitzd.settings.trust import digest_of, grant_of

_SCRIPT_SUFFIXES = {".py", ".sh", ".bash", ".zsh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".ps1"}
_MAX_SCRIPTS = 20


def survey(home: Home, name: str, record: Record) -> pb.Plugin:
    """Describe the plugin from its files as they now are. Raises DamagedError."""
    plugin = plugin_of(home, name, record)
    shown = pb.Plugin(
        name=name,
        enabled=record.enabled,
        version=record.layout.version,
        description=record.layout.description,
        source=record.source,
        ref=record.ref,
        commit=record.commit,
        path=sendable(str(plugin.root)),
        unused=record.layout.unused,
        warnings=record.layout.warnings,
        repository=record.repository,
    )
    for file, servers in record.layout.servers.items():
        shown.mcp_servers.extend(servers)
        shown.grants.extend(grant_of(file, f"MCP server {key}", entry) for key, entry in servers.items())
    _add_agents(shown, plugin)
    _add_skills(shown, plugin)
    _add_commands(shown, plugin)
    _add_hooks(shown, plugin)
    shown.digest = digest(f"{record.current} {digest_of(shown.grants)}".encode())
    return shown


def _add_agents(shown: pb.Plugin, plugin: Plugin) -> None:
    files: FileCache[Agent | BrokenFile | None] = FileCache()
    for path in (path for folder in plugin.agent_folders for path in markdown_files(folder)[0]):
        agent = files.load(path, parse_foreign)
        if isinstance(agent, Agent):
            shown.agents.append(agent.name)
            for grant in grants_of(agent):
                shown.grants.add(source=_within(plugin.root, path), key=grant.key, value=grant.value)
        elif agent:
            shown.warnings.append(f"skipped {agent.error}")


def _add_skills(shown: pb.Plugin, plugin: Plugin) -> None:
    files: FileCache[Skill | BrokenFile] = FileCache()
    skills = []
    for found in (each for folder in plugin.skill_folders for each in skill_files(SkillFolder(folder))):
        skill = found if isinstance(found, BrokenFile) else files.load(found, parse_skill)
        if isinstance(skill, BrokenFile):
            shown.warnings.append(f"skipped {skill.error}")
        else:
            skills.append(skill)
    shown.skills.extend(sorted({skill.name for skill in skills}))
    if skills:
        _add_scripts(shown, plugin, {skill.path.parent for skill in skills})


def _add_commands(shown: pb.Plugin, plugin: Plugin) -> None:
    """Inline shell is no grant, since it passes the gate like any command."""
    files: FileCache[Command | BrokenFile] = FileCache()
    for command in (each for folder in plugin.command_folders for each in commands_in(Folder(folder), files)):
        if isinstance(command, BrokenFile):
            shown.warnings.append(f"skipped {command.error}")
            continue
        shown.commands.append(command.name)
        if command.allow:
            shown.grants.append(command.grant(_within(plugin.root, command.path)))


def _add_hooks(shown: pb.Plugin, plugin: Plugin) -> None:
    for hook in plugin.parsed_hooks():
        if isinstance(hook, Hook):
            shown.hooks.append(hook.event)
            shown.grants.add(
                source=_within(plugin.root, Path(hook.source)), key=hook.grant.key, value=hook.grant.value
            )
        else:
            shown.warnings.append(hook.warning)


def _add_scripts(shown: pb.Plugin, plugin: Plugin, skills: set[Path]) -> None:
    """Add grants for the plugin's scripts, wherever they are, since a skill can run any of them."""
    by_owner: dict[Path, list[str]] = {}
    for path in sorted(plugin.root.rglob("*")):
        owner = next((above for above in path.parents if above in skills), plugin.root)
        if _is_script(path, name := _within(owner, path)):
            by_owner.setdefault(owner, []).append(name)
    for owner, scripts in by_owner.items():
        if len(scripts) > _MAX_SCRIPTS:
            scripts[_MAX_SCRIPTS:] = [f"and {len(scripts) - _MAX_SCRIPTS} more"]
        shown.grants.append(grant_of(f"{_within(plugin.root, owner)}/", "scripts for skills", scripts))


def _is_script(path: Path, name: str) -> bool:
    if not path.is_file():
        return False
    if name.lower().startswith("scripts/") or path.suffix.lower() in _SCRIPT_SUFFIXES:
        return True
    with open_regular(path) as file:
        return file.read(2) == b"#!" or os.access(path, os.X_OK)


def _within(folder: Path, path: Path) -> str:
    return sendable(str(path.relative_to(folder)))
