import asyncio

import pytest

from blitzd.process.tree import is_alive
from tests.support.replies import call, hang, say

SERVE = "python3 -m http.server 8123 --bind 127.0.0.1"
WAIT = "until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.05; done"


@pytest.mark.long
async def test_an_agent_tries_the_server_in_its_sandbox(blitz, model, require, sandboxed):
    require("chromium")
    blitz.configure("[sandbox]\nports = [5432]")
    blitz.write("index.html", "<button onclick=\"this.textContent = 'Paid'\">Pay</button>")
    rules = {"agent": "qa", "allow": ["web(localhost:8123)"]}
    model.script(
        call("run_shell_command", command=SERVE, background=True),
        call("run_shell_command", command=WAIT),
        call("browser", action="open", url="http://localhost:8124/"),
        call("browser", action="open", url="http://localhost:8123/"),
        say("It is up."),
        call("browser", action="click", target="button"),
        say("I may not."),
        call("browser", action="click", target="button"),
        hang(),
    )
    first = await blitz.run(mode="accept-edits", rules=rules, interactive=True)
    await blitz.run(mode="plan", session=first.session, interactive=True)
    *_, unnamed, opened, planned = await blitz.events(first.session, "tool_finished")
    assert (unnamed.status, planned.status) == ("refused", "refused")
    assert 'button "Pay"' in opened.output

    last = await blitz.start(mode="accept-edits", session=first.session)
    await model.until_requests(9)
    assert 'button "Paid"' in (await blitz.events(first.session, "tool_finished"))[-1].output
    family = blitz.installation.daemon.children(recursive=True)
    browser = [each for each in family if "chrom" in each.name() or "run-driver" in each.cmdline()]
    assert browser
    await blitz.stop(last.id)
    while any(map(is_alive, browser)):
        await asyncio.sleep(0.01)
