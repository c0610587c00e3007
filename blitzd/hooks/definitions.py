"""Which of the defined hooks a run has."""

from collections.abc import Sequence

from blitzd.core.unused import Unused
from blitzd.library.installed_plugins import Plugin
from blitzd.settings.hooks import Hook
from blitzd.settings.layers import LayeredSettings


def gather_hooks(layered: LayeredSettings, plugins: Sequence[Plugin]) -> tuple[list[Hook], list[Unused]]:
    """The user's, then the project's, then the plugins'."""
    found = [*layered.hooks, *(each for plugin in plugins for each in plugin.parsed_hooks())]
    hooks = [each for each in found if isinstance(each, Hook)]
    unused = [each for each in found if isinstance(each, Unused)]
    if source := layered.hooks_disabled_by:
        why = f"{source} has disableAllHooks"
        return [], [
            *unused,
            *(Unused("hook", f"{hook.name} {hook.line}", hook.source, why) for hook in hooks),
        ]
    return hooks, unused
