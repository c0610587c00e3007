"""The settings that hold for one caller: each layer over the one before."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from blitz.paths import Home
from blitz.words import Layer
from blitzd.settings.files import Key, Values, build, parse, read_text, spelled
from blitzd.settings.project import objection
from blitzd.settings.schema import Settings

VARIABLES = {
    "BLITZ_MODEL": ("blitz", "default_model"),
    "BLITZ_AGENT": ("blitz", "default_agent"),
    "BLITZ_AGENCY": ("blitz", "agency_level"),
}

# These concern every workspace at once.
_DAEMON_WIDE = {("blitz", "max_background_runs"), ("daemon", "idle_timeout"), ("auth", "store")}


@dataclass
class Layered:
    settings: Settings = field(default_factory=Settings)
    values: Values = field(default_factory=dict)
    origins: dict[Key, tuple[Layer, str]] = field(default_factory=dict)
    """The layer, and the file or variable, that set each value."""
    warnings: list[str] = field(default_factory=list)

    def add(self, values: Values, layer: Layer, source: str) -> None:
        alone = build(values, source)
        for key, value in values.items():
            if why := self._objection(key, layer, alone):
                self.warnings.append(f"{source}: skipped {spelled(key)}, because {why}.")
            else:
                self.values[key] = value
                self.origins[key] = layer, source
        self.settings = build(self.values, source)

    def add_file(self, path: Path, layer: Layer) -> None:
        values, warnings = parse(read_text(path), path)
        self.warnings += warnings
        self.add(values, layer, str(path))

    def _objection(self, key: Key, layer: Layer, alone: Settings) -> str | None:
        if key in _DAEMON_WIDE and layer is not Layer.USER:
            return "it belongs in config.toml"
        return objection(key, alone, self.settings) if layer is Layer.PROJECT else None


def settings_files(home: Home, workspace: Path) -> dict[Layer, Path]:
    return {
        Layer.USER: home.config,
        Layer.PROJECT: workspace / ".blitz" / "settings.toml",
        Layer.WORKSPACE: home.workspace(workspace) / "settings.toml",
    }


def load_user_settings(home: Home) -> Layered:
    layered = Layered()
    layered.add_file(home.config, Layer.USER)
    return layered


def load_settings(home: Home, workspace: Path, env: Mapping[str, str]) -> Layered:
    layered = Layered()
    for layer, path in settings_files(home, workspace).items():
        layered.add_file(path, layer)
    for variable, key in VARIABLES.items():
        if env.get(variable):
            layered.add({key: env[variable]}, Layer.ENVIRONMENT, variable)
    return layered
