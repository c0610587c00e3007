"""`permissions` and `trust`."""

import shlex
import sys
from collections.abc import Sequence

import click

from blitz.errors import BlitzError, UsageError
from blitz.v1 import permission_service_pb2 as pb
from blitz.v1.types_pb2 import Caller, Choices, Decision
from blitz.words import Access, Layer, Verdict
from blitzctl.commands.common import (
    connect,
    dir_option,
    examples,
    json_option,
    layer_option,
    one_of,
    yes_option,
)
from blitzctl.commands.run_options import allow_option, deny_option, mode_option, sandbox_option
from blitzctl.render.checks import grants_text
from blitzctl.render.json import as_dict as to_json
from blitzctl.render.json import print_json, report
from blitzctl.render.table import print_table
from blitzctl.render.text import Style, hint, out, paint, say, warn

_STYLES: dict[str, Style] = {Verdict.ALLOW: "green", Verdict.ASK: "yellow", Verdict.DENY: "red"}

_rule_arguments = click.argument("words", metavar="[allow|ask|deny] RULE", nargs=-1, required=True)


@click.group(
    epilog=examples("blitz permissions add allow 'shell(pytest *)'", "blitz permissions explain 'git push'")
)
def permissions() -> None:
    """Manage the rules on what passes, asks or is refused.

    A rule is shell(COMMAND), read(PATH), write(PATH) or a tool's name. Deny beats ask, which beats
    allow, which beats the mode.
    """


@permissions.command("list", epilog=examples("blitz permissions list"))
@dir_option
@json_option
def list_(caller: Caller, as_json: bool) -> None:
    """List the rules that settings give here."""
    client = connect()
    listed = client.call(client.permissions.ListRules, pb.ListRulesRequest(caller=caller))
    warn(*listed.warnings)
    if as_json:
        print_json(listed.rules)
    elif listed.rules:
        print_table(
            ["VERDICT", "RULE", "FROM"],
            ([(rule.verdict, _STYLES[rule.verdict]), rule.rule, rule.source] for rule in listed.rules),
        )
    else:
        say("No rules, so the mode decides. Add one: blitz permissions add allow 'shell(pytest *)'")


@permissions.command(
    epilog=examples(
        "blitz permissions add allow 'write(docs/**)'", "blitz permissions add --user deny 'read(.env)'"
    )
)
@_rule_arguments
@layer_option
@dir_option
@json_option
def add(words: Sequence[str], layer: str | None, caller: Caller, as_json: bool) -> None:
    """Add a rule. By default it allows, and holds in this workspace."""
    verdict, rule = _verdict_and_rule(words)
    request = pb.AddRuleRequest(
        caller=caller, verdict=verdict or Verdict.ALLOW, rule=rule, layer=layer or Layer.WORKSPACE
    )
    client = connect()
    added = client.call(client.permissions.AddRule, request)
    warn(*added.warnings)
    report(added.rule, f"Added {added.rule.verdict} {added.rule.rule} to {added.rule.source}.", as_json)
    hint("It holds from the next prompt. A live run keeps the rules that it began with.")


@permissions.command(epilog=examples("blitz permissions rm 'shell(pytest *)'"))
@_rule_arguments
@layer_option
@dir_option
@json_option
def rm(words: Sequence[str], layer: str | None, caller: Caller, as_json: bool) -> None:
    """Remove a rule, by default from every file that has it."""
    verdict, rule = _verdict_and_rule(words)
    request = pb.DeleteRuleRequest(caller=caller, verdict=verdict, rule=rule, layer=layer)
    client = connect()
    removed = client.call(client.permissions.DeleteRule, request).rules
    if as_json:
        print_json(removed)
    else:
        say("\n".join(f"Removed {each.verdict} {each.rule} from {each.source}." for each in removed))


@permissions.command(
    context_settings={"ignore_unknown_options": True},
    epilog=examples(
        "blitz permissions explain 'git log && touch x'",
        "blitz permissions explain --permission-mode auto --access network 'npm install'",
    ),
)
@click.argument("words", metavar="COMMAND", nargs=-1, required=True)
@click.option(
    "--access", type=click.Choice([each.value for each in Access]), help="What the call asks to reach."
)
@mode_option
@allow_option
@deny_option
@sandbox_option
@dir_option
@json_option
def explain(
    words: Sequence[str],
    access: str | None,
    permission_mode: str | None,
    allow: Sequence[str],
    deny: Sequence[str],
    sandbox: bool | None,
    caller: Caller,
    as_json: bool,
) -> None:
    """Show what would become of a command, and why. Nothing is run."""
    choices = Choices(permission_mode=permission_mode, allow=allow, deny=deny, sandbox=sandbox)
    request = pb.ExplainCommandRequest(
        caller=caller,
        command=words[0] if len(words) == 1 else shlex.join(words),
        access=access or "",
        choices=choices,
    )
    client = connect()
    found = client.call(client.permissions.ExplainCommand, request)
    if as_json:
        rest = to_json(found)
        print_json(rest.pop("decision") | rest)
        return
    out(f"{_verdict(found.decision)}, in {found.permission_mode} mode with the sandbox {found.sandbox}")
    for part in found.parts:
        out(f"\n  {_verdict(part)}  {paint(part.subject, 'bold')}")
        source = f" ({part.source})" if part.source else ""
        out(paint(f"    {part.reason}{source}", "dim"))


@click.command(epilog=examples("blitz trust", "blitz trust --show", "blitz trust --revoke"))
@one_of("action", {"show": "Only show it.", "revoke": "End the trust."})
@yes_option
@dir_option
@json_option
def trust(action: str | None, yes: bool, caller: Caller, as_json: bool) -> None:
    """Let this project's own files loosen your settings.

    It shows exactly what they would run or loosen, and asks first. With no terminal it takes --yes.
    If they later ask for anything more, the trust ends. With --json it only shows, unless you add --yes.
    """
    client = connect()
    if action == "revoke":
        now = client.call(client.permissions.RevokeTrust, pb.RevokeTrustRequest(caller=caller)).trust
        report(now, f"{now.workspace} is not trusted, so its files can only tighten.", as_json)
        return
    now = client.call(client.permissions.GetTrust, pb.GetTrustRequest(caller=caller)).trust
    warn(*now.warnings)
    if now.grants and not as_json:
        out(f"{grants_text(now.grants)}\n")
    only_shows = action == "show" or (as_json and not yes)
    if now.grants and not now.trusted and not only_shows:
        if not yes and not _agrees():
            raise BlitzError("nothing was trusted.")
        request = pb.GrantTrustRequest(caller=caller, digest=now.digest)
        now = client.call(client.permissions.GrantTrust, request).trust
    said = f"{now.workspace} is {'trusted' if now.trusted else 'not trusted'}."
    report(now, said if now.grants else f"Nothing in {now.workspace} takes trust.", as_json)


def _agrees() -> bool:
    if not sys.stdin.isatty():
        raise UsageError("nothing was trusted, since there is no terminal to ask on. Add --yes to allow it.")
    return click.confirm("Allow all of this?", err=True)


def _verdict(decision: Decision) -> str:
    return paint(decision.verdict, _STYLES[decision.verdict])


def _verdict_and_rule(words: Sequence[str]) -> tuple[str | None, str]:
    match words:
        case [rule] if rule not in _STYLES:
            return None, rule
        case [verdict, rule] if verdict in _STYLES:
            return verdict, rule
    raise UsageError("give allow, ask or deny, and then one rule in quotes: allow 'shell(pytest *)'.")
