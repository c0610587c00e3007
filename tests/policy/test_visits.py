"""The gate and the guard. Nothing here opens a connection."""

import pytest

from blitz.words import Mode, Verdict
from blitzd.core.effects import SearchWeb, Visit
from blitzd.core.rules import Rule, check_rule
from blitzd.core.sites import Site
from blitzd.policy.redirects import RedirectGate
from blitzd.web.guard import Guard, SiteBlockedError

DOCS = "https://docs.a.test/x"


def verdict(judge, url=DOCS, mode="default", reads=True, **options):
    return judge.gate(**options).judge("web_fetch", [Visit(Site.of(url), reads)], Mode(mode)).decision.verdict


def test_modes_and_the_network_setting(judge):
    modes = ["plan", "dont-ask", "default", "accept-edits", "auto", "bypass"]
    assert [verdict(judge, mode=mode) for mode in modes] == ["ask", "deny", "ask", "ask", "ask", "allow"]
    for network in ("on", ["*.a.test"]):
        assert {verdict(judge, mode=mode, network=network) for mode in modes} == {"allow"}
        assert verdict(judge, mode="plan", reads=False, network=network) == "deny"
        assert verdict(judge, network=network, ask=["web(docs.a.test)"]) == "ask"
    for network in ("off", ["a.test", "docs.a.test:80"]):
        assert verdict(judge, mode="bypass", network=network, allow=["web(docs.a.test)"]) == "deny"

    fetch = judge.gate().judge("web_fetch", [Visit(Site.of(DOCS))], Mode.AUTO)
    search = judge.gate().judge("web_search", [SearchWeb(Site("localhost", 8888))], Mode.AUTO)
    assert (fetch.is_reviewable, fetch.narrow_rules) == (True, ["web(docs.a.test) public"])
    assert (search.is_reviewable, search.narrow_rules) == (True, ["web_search"])


def test_a_rule_covers_every_spelling_of_its_host_and_no_other_host(judge):
    for pattern, covered, other in [
        ("A.Test.", "HTTP://a.TEST.:81/", "http://a.test.b.test/"),
        ("*.a.test", "http://x.y.a.test", "http://xa.test"),
        ("a.test:443", "https://a.test", "http://a.test"),
        ("bücher.test", "http://xn--bcher-kva.test", "http://bucher.test"),
        ("domain:a.test", "http://\uff41\u3002test", "http://b.test/a.test"),
        ("https://a.test/", "https://a.test/x", "http://b.test?@a.test"),
    ]:
        assert verdict(judge, covered, "bypass", deny=[f"web({pattern})"]) == "deny"
        assert verdict(judge, covered, allow=[f"web({pattern})"]) == "allow"
        assert verdict(judge, other, allow=[f"web({pattern})"]) == "ask"
    for url in (
        "http://a.test@b.test",
        "http://b.test\\.a.test",
        "http://%61.test",
        "ftp://a.test",
        "http://",
    ):
        with pytest.raises(ValueError, match=r"^it"):
            Site.of(url)
    with pytest.raises(ValueError, match="no path"):
        check_rule("web(a.test/docs)")


def test_a_local_address_takes_a_rule_that_names_it(judge):
    hosts = """localhost app.LOCALHOST. 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 0 10.0.0.1
        192.168.0.1 169.254.0.1 100.64.0.1 224.0.0.1 [::1] [::] [::ffff:7f00:1] [::7f00:1]
        [fd00::1] [fe80::1] [64:ff9b::a00:1] [2002:a00:1::]"""
    for host in hosts.split():
        url, wide = (
            f"http://{host}:81/",
            ["web", "web(*)", "web_fetch", "web(*.localhost)", f"web({host}:82)"],
        )
        assert verdict(judge, url, "bypass", network="on", allow=wide) == "deny", host
        assert verdict(judge, url, allow=[f"web({host})"]) == "allow", host


async def test_a_name_is_looked_up_only_once_it_passes_and_must_lead_to_public_addresses(judge):
    book = {"open.test": ["1.2.3.4"], "mixed.test": ["1.2.3.4", "::ffff:10.0.0.1"], "wiki.test": ["10.0.0.1"]}
    asked = []

    async def resolver(host):
        asked.append(host)
        return book[host]

    gate = judge.gate(allow=["web(wiki.test)"], deny=["web(bad.test)"])
    remembered = [Rule.parse("web(mixed.test) public", Verdict.ALLOW, "session")]
    redirects = RedirectGate(gate, remembered, "web_fetch", Mode.DEFAULT, [Visit(Site("open.test", 80))])
    guard = Guard(redirects.passage, {}, resolver)

    for host in ("open.test", "wiki.test"):
        assert (await guard.route(Site(host, 443))).addresses == book[host]
    for host, why, could_ask in [
        ("mixed", "private", False),
        ("bad", "denies", False),
        ("new", "network", True),
    ]:
        with pytest.raises(SiteBlockedError, match=why) as caught:
            await guard.route(Site(f"{host}.test", 443))
        assert caught.value.could_ask is could_ask
    assert asked == ["open.test", "wiki.test", "mixed.test"]
