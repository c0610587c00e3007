"""How each agent is set up and run headless, with its defaults wherever a script can have those."""

import json
import shlex
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Agent:
    name: str
    command: str
    """The prompt follows it."""
    server: str = ""
    env: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    """By their paths from its home."""

    def argv(self, prompt):
        return [*shlex.split(self.command), prompt]


def agents(url):
    blitz = Agent(
        "Blitz",
        "blitz --permission-mode bypass",
        "blitzd",
        {"BLITZ_MODEL": "bench/m"},
        {".blitz/config.toml": f'[providers.bench]\nprotocol = "openai"\nbase_url = "{url}/v1"\n'},
    )
    quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY")
    claude = Agent(
        "Claude Code",
        "claude --model claude-sonnet-4-6 --allowedTools Bash --permission-mode manual -p",
        env={"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none", **dict.fromkeys(quiet, "1")},
    )
    codex_settings = [
        'model = "m"',
        'model_provider = "bench"',
        'sandbox_mode = "workspace-write"',
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        *(
            f"features.{name} = false"
            for name in ("apps", "plugins", "daemon_updates", "model_catalog_lookup")
        ),
        f'model_providers.bench = {{ name = "bench", base_url = "{url}/v1", wire_api = "responses" }}',
    ]
    codex = Agent(
        "Codex",
        "codex exec --remote unix://",
        "codex app-server --listen unix://",
        files={".codex/config.toml": "\n".join(codex_settings)},
    )
    provider = {
        "api": "openai-completions",
        "baseUrl": f"{url}/v1",
        "apiKey": "none",
        "models": [{"id": "m"}],
    }
    pi = Agent(
        "pi",
        "pi --provider bench --model m -p",
        env={"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1"},
        files={".pi/agent/models.json": json.dumps({"providers": {"bench": provider}})},
    )
    return [blitz, claude, codex, pi]
