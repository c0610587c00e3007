"""`agent`: the definitions of agents."""

from collections.abc import Sequence
from pathlib import Path

import click

from blitz.v1 import agent_service_pb2 as pb
from blitzctl.caller import this_caller
from blitzctl.commands.agent_writing import create, edit
from blitzctl.commands.common import connect, examples, json_option
from blitzctl.render.findings import findings, short_path
from blitzctl.render.json import as_json as to_json
from blitzctl.render.json import json_line, print_json, report
from blitzctl.render.table import Cell, print_fields, print_table
from blitzctl.render.text import count, hint, out, say, warn
from blitzctl.render.words import age_of, model_label


@click.group(commands=[create, edit], epilog=examples("blitz agent list", "blitz agent create auditor"))
def agent() -> None:
    """Manage the definitions of agents.

    An agent is a Markdown file: a system prompt and a list of tools. For runs, see `blitz agents`.
    """


@agent.command("list", epilog=examples("blitz agent list", "blitz agent list --json"))
@json_option
def list_(as_json: bool) -> None:
    """List the agents that you have here."""
    client = connect()
    listed = client.call(client.agents.ListAgents, pb.ListAgentsRequest(caller=this_caller()))
    warn(*listed.warnings)
    if as_json:
        print_json(listed.agents)
        return
    print_table(
        ["NAME", "TOOLS", "MODEL", "FROM", "DESCRIPTION"],
        ([each.name, _held(each), _model(each), _folder(each), each.description] for each in listed.agents),
        dispensable=["FROM", "MODEL"],
    )
    if flawed := sum(bool(each.warnings) for each in listed.agents):
        hint(f"{count(flawed, 'agent')} with warnings: blitz agent check")


@agent.command(
    epilog=examples("blitz agent show qa", "blitz agent show qa --text > .agents/agents/tester.md")
)
@click.argument("name")
@click.option("--text", "only_text", is_flag=True, help="Print only the file.")
@json_option
def show(name: str, only_text: bool, as_json: bool) -> None:
    """Show an agent's tools, model and file."""
    client = connect()
    got = client.call(client.agents.GetAgent, pb.GetAgentRequest(caller=this_caller(), name=name))
    found = got.agent
    if as_json:
        print_json(to_json(found) | {"text": got.text})
        return
    warn(*found.warnings)
    if not only_text:
        print_fields(
            [
                ("Name", found.name),
                ("From", found.source),
                ("Version", found.version),
                ("Model", _model(found)),
                ("Tools", "inherited: " * found.inherits_tools + (", ".join(found.tools) or "no tools")),
                ("Commands", ", ".join(found.commands)),
                ("Denied", ", ".join(found.denied)),
            ]
        )
        out()
    say(got.text.rstrip())


@agent.command(epilog=examples("blitz agent check", "blitz agent check drafts/auditor.md --watch"))
@click.argument("targets", metavar="[NAME|PATH]...", nargs=-1, type=click.Path(readable=False))
@click.option("-w", "--watch", is_flag=True, help="Check again at each edit, until Ctrl+C.")
@json_option
def check(targets: Sequence[str], watch: bool, as_json: bool) -> int:
    """Report what is wrong with agent files. Exits 1 if one does not load."""
    client, caller = connect(), this_caller()
    if watch:
        request = pb.WatchAgentsRequest(caller=caller, targets=targets)
        for found in client.stream(client.agents.WatchAgents, request):
            out(json_line(found) if as_json else f"{findings(found.checks)}\n")
        return 0
    checks = client.call(
        client.agents.CheckAgents, pb.CheckAgentsRequest(caller=caller, targets=targets)
    ).checks
    if as_json:
        print_json(checks)
    else:
        out(findings(checks))
    return int(any(each.error for each in checks))


@agent.command(epilog=examples("blitz agent history auditor", "blitz agent history auditor 3fa9"))
@click.argument("name")
@click.argument("version", default="")
@json_option
def history(name: str, version: str, as_json: bool) -> None:
    """List the versions of an agent that runs have used, or print one."""
    client = connect()
    request = pb.ListAgentVersionsRequest(caller=this_caller(), name=name, version=version)
    versions = client.call(client.agents.ListAgentVersions, request).versions
    if as_json:
        print_json(versions)
    elif version and len({each.version for each in versions}) == 1:
        say(versions[0].text.rstrip())
    elif versions:
        print_table(["VERSION", "FIRST USED", "LAST USED", "LAST RUN", "FROM"], map(_use, versions))
    else:
        say(f"No run has used {name} yet.")


@agent.command(epilog=examples("blitz agent pin qa haiku", "blitz agent pin blitz ollama/qwen3"))
@click.argument("name")
@click.argument("model")
@json_option
def pin(name: str, model: str, as_json: bool) -> None:
    """Make an agent always use one model in this workspace."""
    _pin(pb.PinAgentRequest(caller=this_caller(), name=name, model=model), as_json)


@agent.command(epilog=examples("blitz agent unpin qa"))
@click.argument("name")
@json_option
def unpin(name: str, as_json: bool) -> None:
    """Remove an agent's pin in this workspace."""
    _pin(pb.PinAgentRequest(caller=this_caller(), name=name), as_json)


def _pin(request: pb.PinAgentRequest, as_json: bool) -> None:
    client = connect()
    now = client.call(client.agents.PinAgent, request)
    warn(*now.warnings)
    state = f"pinned to {model_label(now.model)}" if now.model else "not pinned"
    report(now, f"{now.name} is {state} in this workspace.", as_json)


def _use(each: pb.AgentVersion) -> list[str]:
    ages = (f"{age_of(moment)} ago" for moment in (each.first_used_at, each.last_used_at))
    return [each.version + " (current)" * each.current, *ages, each.last_run, each.source]


def _held(each: pb.Agent) -> Cell:
    return (
        "inherit" if each.inherits_tools else str(len(each.tools)) if each.tools else ("no tools", "yellow")
    )


def _model(each: pb.Agent) -> Cell:
    return model_label(each.model) + " (pinned)" * each.pinned if each.model else ("inherit", "dim")


def _folder(each: pb.Agent) -> str:
    folder = Path(each.source).parent
    return short_path(folder) if folder.is_absolute() else each.source
