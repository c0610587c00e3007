import json

import pytest

from blitz.paths import Home
from blitzd.core.caller import Caller
from blitzd.mcp.definitions import read_definitions
from blitzd.settings.layers import load_settings


@pytest.mark.parametrize(("written", "seconds"), [(600_000, 600), ("5000.0", 5), (60, 60), ("30m", 1800)])
def test_a_large_timeout_is_in_milliseconds_only_in_json(tmp_path, written, seconds):
    home = Home(tmp_path)
    home.config.write_text('[mcp.servers.toml]\ncommand = "x"\ntimeout = 3600\n')
    env = {"BLITZ_MCP_SERVERS": json.dumps({"json": {"command": "x", "timeout": written}})}

    found = read_definitions(home, Caller(tmp_path, tmp_path, env), load_settings(home, tmp_path, env))

    assert {each.name: each.entry.timeout for each in found.servers} == {"json": seconds, "toml": 3600}
