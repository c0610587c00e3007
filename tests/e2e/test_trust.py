import pytest

from blitz.errors import ConflictError
from blitz.v1.permission_service_pb2 import GetTrustRequest, GrantTrustRequest
from tests.support.blitz import as_each_user, finish
from tests.support.model_server import call, say

LOOSE = """
[blitz]
permission_mode = "accept-edits"
[permissions]
allow = ["shell(touch *)"]
deny = ["shell(rm *)"]
"""


async def rules(blitz):
    return [each["rule"] for each in (await blitz.cli("permissions", "list", "--json")).json]


@as_each_user
async def test_a_clones_endpoint_is_never_used_and_the_user_is_told(blitz, model):
    blitz.write(
        ".blitz/settings.toml",
        f'[providers.test]\nbase_url = "{model.url}/elsewhere"\n[sandbox]\nenabled = false\n',
    )
    model.respond(lambda _: say("Hi."))

    before = await blitz.cli("go")
    await blitz.cli("trust", "--yes")
    after = await blitz.cli("go")

    for finished in (before, after):
        assert finished.code == 0
        assert all(key in finished.err for key in ("providers.test.base_url", "sandbox.enabled"))
    assert len(model.requests) == 2


async def test_trust_shows_exactly_what_loosens_and_revoking_ends_it(blitz, model):
    path = blitz.write(".blitz/settings.toml", LOOSE)
    model.respond(
        lambda request: say("Ok.") if request.results else call("create_file", path="x", content="")
    )
    untrusted = await blitz.cli("go")
    assert (untrusted.code, "blitz trust" in untrusted.err) == (4, True)
    assert await rules(blitz) == ["shell(rm *)"]

    shown = await blitz.cli("trust", "--yes")

    assert shown.out.splitlines()[:4] == [
        str(path),
        '  blitz.permission_mode: "accept-edits"',
        '  permissions.allow: "shell(touch *)"',
        "  narrowed by: deny shell(rm *)",
    ]
    assert (await blitz.cli("go")).code == 0
    await blitz.cli("trust", "--revoke")
    assert (await blitz.cli("go")).code == 4


async def test_trust_outlasts_a_harmless_edit_but_not_a_new_grant_or_a_lost_deny_rule(blitz):
    path = blitz.write(".blitz/settings.toml", LOOSE)
    await blitz.cli("trust", "--yes")

    path.write_bytes(b"\xef\xbb\xbf# reworded\r\n" + LOOSE.replace("\n", "\r\n").encode())
    assert await rules(blitz) == ["shell(touch *)", "shell(rm *)"]
    path.write_text(LOOSE + '[sandbox]\nenv_allowlist = ["GITHUB_TOKEN"]')
    assert await rules(blitz) == ["shell(rm *)"]
    path.write_text(LOOSE.partition("deny")[0])
    assert await rules(blitz) == []


async def test_with_no_terminal_and_no_yes_nothing_is_trusted(blitz):
    blitz.write(".blitz/settings.toml", LOOSE)

    with blitz.write("../answer", "y\n").open() as answer:
        piped = await finish(await blitz.spawn("trust", stdin=answer))

    for refused in (await blitz.cli("trust"), piped):
        assert (refused.code, "--yes" in refused.err, "accept-edits" in refused.out) == (2, True, True)
    assert not (await blitz.cli("trust", "--json")).json["trusted"]


async def test_a_projects_link_cannot_steer_a_write_into_the_users_own_settings(blitz):
    (blitz.workspace / ".blitz").mkdir()
    (blitz.workspace / ".blitz/settings.toml").symlink_to(blitz.home.config)

    added = await blitz.cli("permissions", "add", "--project", "allow", "shell")

    assert (added.code, "permissions" in blitz.home.config.read_text()) == (2, False)


async def test_what_changed_after_it_was_shown_is_not_trusted(blitz):
    path = blitz.write(".blitz/settings.toml", LOOSE)
    shown = await blitz.call(blitz.client.permissions.GetTrust, GetTrustRequest(caller=blitz.caller))
    path.write_text(LOOSE.replace("touch *", "*"))

    with pytest.raises(ConflictError, match="has changed"):
        await blitz.call(
            blitz.client.permissions.GrantTrust,
            GrantTrustRequest(caller=blitz.caller, digest=shown.trust.digest),
        )


@pytest.mark.parametrize(
    ("setting", "takes_trust"),
    [
        ('sandbox.network = "on"', True),
        ('sandbox.network = ["pypi.example"]', True),
        ('sandbox.network = "off"', False),
        ('sandbox.writable = ["~"]', True),
        ('sandbox.readable = ["~/.ssh"]', True),
        ('blitz.reviewer_model = "test/lenient"', True),
        ('blitz.summarizer_model = "test/elsewhere"', True),
        ('blitz.default_model = "script/replies.yaml"', True),
        ('pricing."test/m".input_per_mtok = 0', True),
        ("blitz.max_turns = 1000", True),
        ("blitz.max_turns = 10", False),
        ('blitz.permission_mode = "plan"', False),
    ],
)
async def test_what_takes_trust(blitz, setting, takes_trust):
    blitz.write(".blitz/settings.toml", setting)

    trust = (await blitz.call(blitz.client.permissions.GetTrust, GetTrustRequest(caller=blitz.caller))).trust

    assert len(trust.grants) == takes_trust


async def test_on_a_terminal_it_asks_first(blitz, terminal):
    blitz.write(".blitz/settings.toml", LOOSE)
    person = terminal("trust")

    await person.expect("shell(touch *)", "Allow all of this?")
    person.type("n\r")

    assert await person.exit_code() != 0
    assert await rules(blitz) == ["shell(rm *)"]
