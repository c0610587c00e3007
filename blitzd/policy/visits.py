"""The claims for visiting a site and for searching the web."""

from collections.abc import Sequence
from dataclasses import replace

from blitz.words import Verdict
from blitzd.core.effects import SearchWeb, Visit
from blitzd.core.rules import Rule
from blitzd.core.sites import Site, SitePattern
from blitzd.policy.claims import Claim, Need
from blitzd.policy.paths import PathPolicy
from blitzd.policy.shell.patterns import Match


def web_claim(effect: Visit | SearchWeb, path_policy: PathPolicy, rules: Sequence[Rule]) -> Claim:
    if isinstance(effect, Visit):
        return _visit_claim(effect, path_policy, rules)
    # The user chose the engine, so it may be local. Allowing a search does not allow fetching from its host.
    naming = Rule(Verdict.ALLOW, "web", str(effect.engine), "")
    return replace(_visit_claim(Visit(effect.engine), path_policy, [naming]), narrow_rule="web_search")


def _visit_claim(visit: Visit, path_policy: PathPolicy, rules: Sequence[Rule]) -> Claim:
    site, network = visit.site, path_policy.network

    def fits(rule: Rule) -> bool:
        return rule.name == "web" and SitePattern.parse(rule.pattern or "*").covers(site)

    need, why = Need.NEVER, ""
    if network == "off":
        why = "sandbox.network is off"
    elif not isinstance(network, str) and not any(SitePattern.parse(each).covers(site) for each in network):
        why = f"{site} is not among the hosts of sandbox.network"
    elif site.is_plainly_local and not is_named(site, rules):
        why = f"{site} is a local or private address, which takes the allow rule web({site})"
    else:
        need = Need.NETWORK if network == "ask" else Need.OPEN_NETWORK
    return Claim(
        str(site),
        need,
        why,
        caught_by=lambda rule: Match.of(fits(rule)),
        allowed_by=fits,
        # `public`, because a person who approves a host name is not told which address it resolves to.
        narrow_rule=f"web({site}) public",
        reads=visit.reads,
    )


def is_named(site: Site, rules: Sequence[Rule]) -> bool:
    """Whether an allow rule names this exact host, which permits it even at a private address."""
    allowing = (rule for rule in rules if rule.verdict is Verdict.ALLOW and rule.name == "web")
    return any(SitePattern.parse(rule.pattern or "*").names(site) for rule in allowing if not rule.public)
