"""Commands that show the set-up: what fills the context, the permission rules and the MCP servers."""

from collections import Counter

from blitz.errors import UsageError
from blitz.text import count
from blitz.v1 import permission_service_pb2 as rules
from blitz.v1.context_service_pb2 import GetContextRequest
from blitz.v1.mcp_service_pb2 import ListMcpServersRequest
from blitz.words import Layer, Verdict
from blitzctl.session import SessionHandle
from blitzctl.slash.command import Command, Output, paragraphs, with_table

_HOW_TO_RULE = "To change them: /permissions allow RULE, or ask, deny or rm. A rule is like shell(pytest *)."


async def _context(session: SessionHandle, _: str) -> Output:
    now, client = await session.outlook(), session.client
    found = await client.call(
        client.context.GetContext, GetContextRequest(caller=session.caller, agent=now.agent)
    )
    tokens = Counter[str]()
    for item in (item for item in found.items if item.when == "always"):
        tokens[item.name if item.kind == "instructions" else f"{item.kind}s"] += item.tokens
    tokens["the conversation, and the rest"] = max(now.context_tokens - tokens.total(), 0)
    share = now.context_tokens / now.context_budget
    return with_table(
        ["In the context", "Tokens"],
        [[name, f"{size:,}"] for name, size in tokens.items()],
        f"About {now.context_tokens:,} of {now.context_budget:,} tokens ({share:.0%}).",
        "To make room: /compact",
        "For every file, and what was found and is not used: blitz context",
    )


async def list_rules(session: SessionHandle, text: str) -> Output:
    if text:
        raise UsageError("rules are changed in a terminal. See `blitz permissions --help`.")
    listed = await session.client.call(
        session.client.permissions.ListRules, rules.ListRulesRequest(caller=session.caller)
    )
    mode = f"The mode is {(await session.outlook()).permission_mode}, and decides what no rule covers."
    rows = [[each.verdict, each.rule, each.source] for each in listed.rules]
    return with_table(["Verdict", "Rule", "From"], rows, mode, *listed.warnings)


async def _permissions(session: SessionHandle, text: str) -> Output:
    client, (verb, _, rule) = session.client, text.partition(" ")
    if not text:
        return Output(f"{(await list_rules(session, '')).markdown}\n\n{paragraphs(_HOW_TO_RULE).markdown}")
    if verb == "rm" and rule:
        gone = await client.call(
            client.permissions.DeleteRule, rules.DeleteRuleRequest(caller=session.caller, rule=rule)
        )
        return paragraphs(*(f"Removed {each.verdict} {each.rule} from {each.source}." for each in gone.rules))
    if verb not in tuple(Verdict) or not rule:
        raise UsageError(f"that is no change of a rule. {_HOW_TO_RULE}")
    request = rules.AddRuleRequest(caller=session.caller, verdict=verb, rule=rule, layer=Layer.WORKSPACE)
    added = await client.call(client.permissions.AddRule, request)
    return paragraphs(
        f"Added {verb} {added.rule.rule} for this workspace. It holds from the next prompt.", *added.warnings
    )


async def _mcp(session: SessionHandle, name: str) -> Output:
    request = ListMcpServersRequest(caller=session.caller, name=name or None, check=True)
    found = await session.client.call(session.client.mcp.ListMcpServers, request)
    rows = [
        [each.name, each.error or f"{each.state}, {count(len(each.tools), 'tool')}", each.source]
        for each in found.servers
    ]
    advice = (
        "To log in to one: blitz mcp login NAME"
        if rows
        else "There are no MCP servers. To add one: blitz mcp add NAME -- COMMAND"
    )
    return with_table(["Server", "State", "From"], rows, advice, *found.warnings)


SET_UP_COMMANDS = [
    Command("context", "", "Show what fills the model's context", _context, gives_way=True),
    Command(
        "permissions",
        "[allow | ask | deny | rm RULE]",
        "List or change the rules",
        _permissions,
        [*Verdict, "rm"],
    ),
    Command("mcp", "[NAME]", "Start the MCP servers, and show their state", _mcp, gives_way=True),
]
