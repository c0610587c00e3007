"""The settings that hold for one caller: each layer over the one before."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.v1.permission_service_pb2 import Grant
from blitz.words import Layer, Mode, Verdict
from blitzd.core.rules import Rule
from blitzd.core.unused import Unused
from blitzd.fs.paths import real
from blitzd.settings.claude_code import SettingsFile, UnreadableGuardsError, project_files, users_file
from blitzd.settings.files import Key, Values, build, dotted_key, parse, read_text
from blitzd.settings.hooks import Hook
from blitzd.settings.json_settings import read_json_settings, withheld
from blitzd.settings.schema import Daemon, Settings
from blitzd.settings.trust import UNTRUSTED_REASON, TrustFile, grant_of, is_forbidden, loosens, value_of

VARIABLES = {
    "BLITZ_MODEL": ("blitz", "default_model"),
    "BLITZ_AGENT": ("blitz", "default_agent"),
    "BLITZ_AGENCY": ("blitz", "agency_level"),
    "BLITZ_SANDBOX": ("sandbox", "enabled"),
}

# These apply to every workspace at once, so only the user's config.toml may set them.
DAEMON_WIDE: set[Key] = {
    ("blitz", "max_background_runs"),
    ("blitz", "max_daily_cost_usd"),
    ("auth", "store"),
    *(("daemon", name) for name in Daemon.model_fields),
}

PER_PROJECT: set[Key] = {
    ("worktrees", "setup"),
    *(("checks", name) for name in ("command", "test_files", "report")),
}
"""Commands that suit only one project, so by default they are written to the workspace's layer."""

# A layer adds to these lists, so that it can't take a rule away.
CUMULATIVE = {
    ("blitz", "add_dirs"),
    *(("permissions", verdict.value) for verdict in Verdict),
    *(("sandbox", name) for name in ("writable", "readable", "env_allowlist", "ports")),
}


@dataclass
class LayeredSettings:
    settings: Settings = field(default_factory=Settings)
    values: Values = field(default_factory=dict)
    origins: dict[Key, tuple[Layer, str]] = field(default_factory=dict)
    """The layer, and the file or variable, that last set each value."""
    rules: list[Rule] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    """The project's settings that need the user's trust."""
    problems: list[str] = field(default_factory=list)
    """Warnings about settings that were skipped for a reason other than trust."""

    hooks: list[Hook] = field(default_factory=list)
    hooks_disabled_by: str = ""
    bypass_forbidden_by: str = ""
    unused: list[Unused] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """An error for each file that can't be read and may hold denials. No run starts while there is one."""

    @property
    def warnings(self) -> list[str]:
        keys: dict[str, dict[str, None]] = {}
        for grant in (grant for grant in self.grants if not grant.trusted):
            keys.setdefault(grant.source, {})["hooks" if grant.key.startswith("hooks.") else grant.key] = None
        return [
            *self.unreadable,
            *self.problems,
            *(each.warning for each in self.unused if each.warns),
            *(f"{source}: skipped {', '.join(names)}, {UNTRUSTED_REASON}" for source, names in keys.items()),
        ]

    def add(self, values: Values, layer: Layer, source: str) -> None:
        alone = build(values, source)
        for key, value in values.items():
            if key in CUMULATIVE:
                value = [*self.values.get(key, ()), *value_of(alone, key)]
            if key[0] == "permissions":
                self.rules += [Rule.parse(text, Verdict(key[1]), source) for text in value_of(alone, key)]
            self.values[key] = value
            self.origins[key] = layer, source
        self.settings = build(self.values, source)

    def add_file(self, path: Path, layer: Layer, trust: TrustFile | None = None) -> None:
        values, warnings = parse(read_text(path), path)
        self.problems += warnings
        if layer is not Layer.USER:
            self._skip(values, DAEMON_WIDE, path, "it belongs in config.toml")
        if trust and layer is Layer.PROJECT:
            self._drop_untrusted(values, path, trust)
        self.add(values, layer, str(path))

    def add_json(self, file: SettingsFile, trust: TrustFile) -> None:
        try:
            found = read_json_settings(file, trust, self.settings.blitz.permission_mode or Mode.DEFAULT)
        except UnreadableGuardsError as error:
            self.unreadable.append(f"{error} Until then no run starts, since its denials would be off.")
            return
        except UsageError as error:
            self.problems.append(str(error))
            return
        self.rules += found.rules
        self.hooks += found.hooks
        self.grants += found.grants
        self.unused += found.unused
        if found.disables_hooks:
            self.hooks_disabled_by = found.source
        if found.forbids_bypass:
            self.bypass_forbidden_by = found.source
        if found.values:
            self.add(found.values, file.layer, found.source)

    def _drop_untrusted(self, values: Values, path: Path, trust: TrustFile) -> None:
        project = build(values, str(path))
        forbidden = {key for key in values if is_forbidden(key, project)}
        self._skip(values, forbidden, path, "it never comes from a project")
        looser = [key for key in values if loosens(key, project, self.settings)]
        grants = [
            grant_of(str(path), dotted_key(key), item)
            for key in looser
            for item in (value_of(project, key) if key in CUMULATIVE else [values[key]])
        ]
        narrowing = [
            f"{name} {rule}" for name in ("ask", "deny") for rule in value_of(project, ("permissions", name))
        ]
        for grant in grants:
            grant.unless.extend(narrowing)
        self.grants += grants
        if not trust.mark_trusted(grants):
            self.unused += filter(None, map(withheld, grants))
            for key in looser:
                del values[key]

    def _skip(self, values: Values, keys: set[Key], path: Path, why: str) -> None:
        for key in [key for key in values if key in keys]:
            del values[key]
            self.problems.append(f"{path}: skipped {dotted_key(key)}, because {why}.")


def settings_files(home: Home, workspace: Path) -> dict[Layer, Path]:
    return {
        Layer.USER: home.config,
        Layer.PROJECT: workspace / ".blitz" / "settings.toml",
        Layer.WORKSPACE: home.workspace(workspace) / "settings.toml",
    }


def settings_file(home: Home, workspace: Path, layer: str) -> Path:
    files = {str(name): path for name, path in settings_files(home, workspace).items()}
    if layer not in files:
        raise UsageError(f"the layer must be one of: {', '.join(files)}.")
    if layer == Layer.PROJECT and not files[layer].resolve().is_relative_to(workspace):
        raise UsageError(f"{files[layer]} is a link that leaves the project, so it is not written.")
    return files[layer]


def load_user_settings(home: Home) -> LayeredSettings:
    layered = LayeredSettings()
    layered.add_file(home.config, Layer.USER)
    return layered


def load_settings(home: Home, workspace: Path, env: Mapping[str, str]) -> LayeredSettings:
    layered = LayeredSettings()
    trust, users = TrustFile(home, workspace), users_file(env)
    # In the home folder, the project's file is the user's own.
    own = [users, SettingsFile(home.root / "hooks.json", Layer.USER)]
    projects = [*project_files(workspace), SettingsFile(workspace / ".blitz" / "hooks.json", Layer.PROJECT)]
    json_files = {
        Layer.USER: own,
        Layer.PROJECT: [
            file
            for file in projects
            if file.path not in (real(each.path.parent) / each.path.name for each in own)
        ],
    }
    for layer, path in settings_files(home, workspace).items():
        for file in json_files.get(layer, ()):
            layered.add_json(file, trust)
        layered.add_file(path, layer, trust)
    for variable, key in VARIABLES.items():
        if env.get(variable):
            layered.add({key: env[variable]}, Layer.ENVIRONMENT, variable)
    return layered
