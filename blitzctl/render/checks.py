"""The results of checking agent and skill files, and the grants that need the user's trust."""

from collections.abc import Sequence
from itertools import groupby

from blitz.text import count
from blitz.v1.agent_service_pb2 import AgentCheck
from blitz.v1.permission_service_pb2 import Grant
from blitz.v1.skill_service_pb2 import SkillCheck
from blitzctl.render.json import print_json
from blitzctl.render.text import error_text, out, paint, safe, warning


def report_checks(checks: Sequence[AgentCheck | SkillCheck], as_json: bool) -> int:
    """Print the results, and return the exit code: 1 if a file does not load."""
    if as_json:
        print_json(checks)
    else:
        out(checks_text(checks))
    return int(any(each.error for each in checks))


def checks_text(checks: Sequence[AgentCheck | SkillCheck]) -> str:
    errors = [error_text(each.error) for each in checks if each.error]
    warnings = [warning(text) for each in checks for text in each.warnings]
    totals = [count(len(checks), "file"), count(len(errors), "error"), count(len(warnings), "warning")]
    return "\n".join([*errors, *warnings, f"{', '.join(totals)}."])


def grants_text(grants: Sequence[Grant]) -> str:
    """The grants as painted text, grouped by the file that asks for them."""
    blocks = []
    for source, of_file in groupby(grants, key=lambda grant: grant.source):
        lines = [paint(source, "bold")]
        for grant in of_file:
            lines.append(safe(f"  {grant.key}: {grant.value}"))
        if grant.unless:
            lines.append(safe(f"  narrowed by: {', '.join(grant.unless)}"))
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
