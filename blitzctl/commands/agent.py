"""`agent`: the definitions of agents."""

from collections.abc import Sequence
from pathlib import Path

import click

from blitz.text import count
from blitz.v1 import agent_service_pb2 as pb
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.agent_writing import create, edit
from blitzctl.commands.common import connect, dir_option, examples, json_option
from blitzctl.render.checks import checks_text, report_checks
from blitzctl.render.json import as_dict as to_json
from blitzctl.render.json import json_line, print_json, report
from blitzctl.render.runs import age_of, model_label, short_path
from blitzctl.render.table import Cell, print_fields, print_table
from blitzctl.render.text import hint, out, say, warn


@click.group(commands=[create, edit], epilog=examples("blitz agent list", "blitz agent create auditor"))
def agent() -> None:
    """Manage the definitions of agents.

    An agent is a Markdown file: a system prompt and a list of tools. For runs, see `blitz agents`.
    """


@agent.command("list", epilog=examples("blitz agent list", "blitz agent list --json"))
@dir_option
@json_option
def list_(caller: Caller, as_json: bool) -> None:
    """List the agents that you have here."""
    client = connect()
    listed = client.call(client.agents.ListAgents, pb.ListAgentsRequest(caller=caller))
    warn(*listed.warnings)
    if as_json:
        print_json(listed.agents)
        return
    print_table(
        ["NAME", "TOOLS", "MODEL", "FROM", "DESCRIPTION"],
        ([each.name, _tools(each), _model(each), _folder(each), each.description] for each in listed.agents),
        dispensable=["FROM", "MODEL"],
    )
    if flawed := sum(bool(each.warnings) for each in listed.agents):
        hint(f"{count(flawed, 'agent')} with warnings: blitz agent check")


@agent.command(
    epilog=examples("blitz agent show qa", "blitz agent show qa --text > .agents/agents/tester.md")
)
@click.argument("name")
@click.option("--text", "only_text", is_flag=True, help="Print only the file.")
@dir_option
@json_option
def show(name: str, only_text: bool, caller: Caller, as_json: bool) -> None:
    """Show an agent's tools, model and file."""
    client = connect()
    got = client.call(client.agents.GetAgent, pb.GetAgentRequest(caller=caller, name=name))
    found = got.agent
    if as_json:
        print_json(to_json(found) | {"instructions": got.instructions, "text": got.text})
        return
    warn(*found.warnings)
    if not only_text:
        tools = ", ".join(found.tools) or "no tools"
        print_fields(
            [
                ("Name", found.name),
                ("From", found.source),
                ("Version", found.version),
                ("Model", _model(found)),
                ("Tools", f"inherited: {tools}" if found.inherits_tools else tools),
                ("Commands", ", ".join(found.commands)),
                ("Denied", ", ".join(found.deny)),
            ]
        )
        out()
    say(got.text.rstrip())


@agent.command(epilog=examples("blitz agent check", "blitz agent check drafts/auditor.md --watch"))
@click.argument("targets", metavar="[NAME|PATH]...", nargs=-1, type=click.Path(readable=False))
@click.option("-w", "--watch", is_flag=True, help="Check again at each edit, until Ctrl+C.")
@dir_option
@json_option
def check(targets: Sequence[str], watch: bool, caller: Caller, as_json: bool) -> int:
    """Report what is wrong with agent files. Exits 1 if one does not load."""
    client = connect()
    if watch:
        request = pb.WatchAgentsRequest(caller=caller, targets=targets)
        for found in client.stream(client.agents.WatchAgents, request):
            out(json_line(found) if as_json else f"{checks_text(found.checks)}\n")
        return 0
    checked = client.call(client.agents.CheckAgents, pb.CheckAgentsRequest(caller=caller, targets=targets))
    return report_checks(checked.checks, as_json)


@agent.command(epilog=examples("blitz agent history auditor", "blitz agent history auditor 3fa9"))
@click.argument("name")
@click.argument("version", default="")
@dir_option
@json_option
def history(name: str, version: str, caller: Caller, as_json: bool) -> None:
    """List the versions of an agent that runs have used, or print one."""
    client = connect()
    request = pb.ListAgentVersionsRequest(caller=caller, name=name, version=version)
    versions = client.call(client.agents.ListAgentVersions, request).versions
    if as_json:
        print_json(versions)
    elif version and len({each.version for each in versions}) == 1:
        say(versions[0].text.rstrip())
    elif versions:
        print_table(["VERSION", "FIRST USED", "LAST USED", "LAST RUN", "FROM"], map(_version_row, versions))
    else:
        say(f"No run has used {name} yet.")


@agent.command(epilog=examples("blitz agent pin qa haiku", "blitz agent pin blitz ollama/qwen3"))
@click.argument("name")
@click.argument("model")
@dir_option
@json_option
def pin(name: str, model: str, caller: Caller, as_json: bool) -> None:
    """Make an agent always use one model in this workspace."""
    _pin(pb.PinAgentRequest(caller=caller, name=name, model=model), as_json)


@agent.command(epilog=examples("blitz agent unpin qa"))
@click.argument("name")
@dir_option
@json_option
def unpin(name: str, caller: Caller, as_json: bool) -> None:
    """Remove an agent's pin in this workspace."""
    _pin(pb.PinAgentRequest(caller=caller, name=name), as_json)


def _pin(request: pb.PinAgentRequest, as_json: bool) -> None:
    client = connect()
    now = client.call(client.agents.PinAgent, request)
    warn(*now.warnings)
    state = f"pinned to {model_label(now.model)}" if now.model else "no longer pinned"
    report(now, f"{now.name} is {state} in this workspace.", as_json)


def _version_row(each: pb.AgentVersion) -> list[str]:
    ages = (f"{age_of(moment)} ago" for moment in (each.first_used_at, each.last_used_at))
    return [f"{each.version} (current)" if each.current else each.version, *ages, each.last_run, each.source]


def _tools(each: pb.Agent) -> Cell:
    if each.inherits_tools:
        return "inherit"
    return str(len(each.tools)) if each.tools else ("no tools", "yellow")


def _model(each: pb.Agent) -> Cell:
    if not each.model:
        return "inherit", "dim"
    return f"{model_label(each.model)} (pinned)" if each.pinned else model_label(each.model)


def _folder(each: pb.Agent) -> str:
    folder = Path(each.source).parent
    return short_path(folder) if folder.is_absolute() else each.source
