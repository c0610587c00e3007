"""What a check of files has found, and where those files are."""

from collections.abc import Sequence
from pathlib import Path

from blitz.v1.agent_service_pb2 import AgentCheck
from blitz.v1.skill_service_pb2 import SkillCheck
from blitzctl.render.text import complaint, count, warning


def findings(checks: Sequence[AgentCheck | SkillCheck]) -> str:
    errors = [complaint(each.error) for each in checks if each.error]
    warnings = [warning(text) for each in checks for text in each.warnings]
    totals = (
        f"{count(len(checks), 'file')}, {count(len(errors), 'error')}, {count(len(warnings), 'warning')}."
    )
    return "\n".join([*errors, *warnings, totals])


def short_path(folder: Path) -> str:
    if folder.is_relative_to(Path.cwd()):
        return str(folder.relative_to(Path.cwd()))
    return f"~/{folder.relative_to(Path.home())}" if folder.is_relative_to(Path.home()) else str(folder)
