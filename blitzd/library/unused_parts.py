"""The commands, skills, agents and plugins' parts that were found and are not used."""

import re
from collections.abc import Iterator, Sequence

from blitzd.core.unused import Kind, Unused
from blitzd.library.cache import BrokenFile
from blitzd.library.catalogue import Catalogue
from blitzd.library.installed_plugins import DamagedError, installed_names, read_record
from blitzd.settings.trust import UNTRUSTED

_OWN_HOOKS = "Blitz runs no hooks from front matter. Move them to a settings file"
_HAS_HOOKS = re.compile(r"\A---\s*\n(?:(?!---).*\n)*?hooks:")


def unused_parts(catalogue: Catalogue) -> Iterator[Unused]:
    """Reads the plugins' records. Call it in a thread."""
    commands, skills = catalogue.commands, catalogue.skills
    yield from _broken("command", commands.skipped)
    yield from _broken("skill", skills.skipped)
    yield from _broken("agent", catalogue.skipped)
    yield from (*commands.unused, *skills.hidden, *catalogue.hidden)
    for grant in (grant for grant in catalogue.grants if not grant.trusted):
        yield Unused("permission", grant.key, grant.source, UNTRUSTED)
    for skill in skills.by_name.values():
        for key in skill.unused_keys:
            if key.lower() == "hooks":
                yield Unused("hook", f"the hooks of {skill.name}", str(skill.path), _OWN_HOOKS)
            else:
                yield Unused("setting", key, str(skill.path), "Blitz does not use this key of a skill")
    for agent in (agent for agent in catalogue.agents.values() if _HAS_HOOKS.match(agent.text)):
        yield Unused("hook", f"the hooks of {agent.name}", agent.source, _OWN_HOOKS)
    for name in installed_names(catalogue.home):
        yield from _of_plugin(catalogue, name)


def _broken(kind: Kind, files: Sequence[BrokenFile]) -> Iterator[Unused]:
    for file in files:
        yield Unused(
            kind,
            file.name or file.path.name,
            str(file.path),
            file.error.removeprefix(f"{file.path}:").strip(),
        )


def _of_plugin(catalogue: Catalogue, name: str) -> Iterator[Unused]:
    try:
        record = read_record(catalogue.home, name)
    except DamagedError as error:
        yield Unused("plugin", name, "", str(error))
        return
    if not record.enabled:
        yield Unused(
            "plugin", name, record.source, f"it is disabled. To enable it: blitz plugins enable {name}"
        )
        return
    for part in record.layout.unused:
        is_old = part in ("commands", "hooks")
        why = (
            f"it was installed without them. Run `blitz plugins update {name}`"
            if is_old
            else "Blitz has no such part"
        )
        yield Unused("plugin", f"the {part} of {name}", record.source, why)
    yield from (Unused("plugin", name, record.source, warning) for warning in record.layout.warnings)
