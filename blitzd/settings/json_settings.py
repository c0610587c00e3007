"""What one JSON settings file comes to: its rules, its hooks, its mode and its folders."""

from dataclasses import dataclass, field
from typing import Any

from blitz.text import one_line, sendable
from blitz.v1.permission_service_pb2 import Grant
from blitz.words import Layer, Mode, Verdict
from blitzd.core.rules import Rule
from blitzd.core.unused import Kind, Unused
from blitzd.settings.claude_code import MODES, SettingsFile, as_list, translate_rule, value_in
from blitzd.settings.files import Values
from blitzd.settings.hooks import Hook, parse_hooks
from blitzd.settings.trust import UNTRUSTED, TrustFile, grant_of

_USED = {"$schema", "description", "permissions", "hooks", "disableallhooks"}
_USED_PERMISSIONS = {*Verdict, "defaultmode", "additionaldirectories", "disablebypasspermissionsmode"}
_ADVICE = {
    "enabledplugins": "Blitz keeps plugins of its own. To add one: blitz plugins install NAME@MARKETPLACE",
    "model": "Blitz has its own setting, blitz.default_model",
    "sandbox": "Blitz has its own settings, under [sandbox]",
}


@dataclass
class JsonSettings:
    file: SettingsFile
    rules: list[Rule] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    values: Values = field(default_factory=dict)
    """Its mode and its folders, as Blitz's own settings."""
    grants: list[Grant] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    disables_hooks: bool = False
    forbids_bypass: bool = False

    @property
    def source(self) -> str:
        return str(self.file.path)

    def skip(self, kind: Kind, name: object, reason: str, *, warns: bool = False) -> None:
        self.unused.append(Unused(kind, one_line(sendable(str(name)), 100), self.source, reason, warns))


def read_json_settings(file: SettingsFile, trust: TrustFile, users_mode: Mode) -> JsonSettings:
    """A project's file gives only what tightens, and what the user has trusted. Raises UsageError."""
    document, found = file.read(), JsonSettings(file)
    permissions = value_in(document, "permissions") or {}
    for key in document:
        if key.lower() not in _USED:
            is_misplaced = key.lower() in (Verdict.DENY, Verdict.ASK)
            why = 'it belongs inside "permissions"' if is_misplaced else "Blitz does not use this setting"
            found.skip("setting", key, _ADVICE.get(key.lower(), why), warns=is_misplaced)
    for key in permissions:
        if key.lower() not in _USED_PERMISSIONS:
            found.skip("setting", f"permissions.{key}", "Blitz does not know this key", warns=True)
    _read_rules(found, permissions)
    _read_mode(found, permissions)
    if folders := [
        sendable(str(each)) for each in as_list(value_in(permissions, "additionalDirectories")) if each
    ]:
        found.values["blitz", "add_dirs"] = folders
    for each in parse_hooks(
        value_in(document, "hooks") or {}, found.source, "user" if file.layer is Layer.USER else "project"
    ):
        if isinstance(each, Hook):
            found.hooks.append(each)
        else:
            found.unused.append(each)
    found.disables_hooks = value_in(document, "disableAllHooks") is True
    if file.layer is Layer.PROJECT:
        _drop_untrusted(found, trust, users_mode)
    return found


def _read_rules(found: JsonSettings, permissions: dict[str, Any]) -> None:
    for verdict in (Verdict.DENY, Verdict.ASK, Verdict.ALLOW):
        for entry in (
            each for key in permissions if key.lower() == verdict for each in as_list(permissions[key])
        ):
            try:
                found.rules.append(translate_rule(entry, verdict, found.source, found.file.anchor))
            except ValueError as error:
                # Claude Code saves whole scripts as allow rules. To go without one only means being asked.
                found.skip(
                    "permission",
                    f"the {verdict} rule {entry}",
                    str(error),
                    warns=verdict is not Verdict.ALLOW,
                )


def _read_mode(found: JsonSettings, permissions: dict[str, Any]) -> None:
    found.forbids_bypass = value_in(permissions, "disableBypassPermissionsMode") in ("disable", True)
    written = str(value_in(permissions, "defaultMode") or "default").lower()
    mode = next((mode for mode, name in MODES.items() if written in (name.lower(), mode)), None)
    if mode is None and written != "manual":
        found.skip(
            "setting", "permissions.defaultMode", f"it must be one of {', '.join(MODES.values())}", warns=True
        )
    # "default" states no choice, and would make every background run wait for approvals.
    elif mode not in (None, Mode.DEFAULT):
        found.values["blitz", "permission_mode"] = mode


def _drop_untrusted(found: JsonSettings, trust: TrustFile, users_mode: Mode) -> None:
    narrowing = [f"{rule.verdict} {rule}" for rule in found.rules if rule.verdict is not Verdict.ALLOW]
    allowing = {
        rule: grant_of(found.source, "permissions.allow", str(rule))
        for rule in found.rules
        if rule.verdict is Verdict.ALLOW
    }
    for grant in allowing.values():
        grant.unless.extend(narrowing)
    hooks = [(hook, hook.grant) for hook in found.hooks]
    looser = {
        key: grant_of(found.source, name, value)
        for name, key in (
            ("permissions.defaultMode", ("blitz", "permission_mode")),
            ("permissions.additionalDirectories", ("blitz", "add_dirs")),
        )
        if (value := found.values.get(key))
        and (not isinstance(value, Mode) or value.is_looser_than(users_mode))
    }
    # To turn hooks off would turn off the user's own guards too.
    switch = [grant_of(found.source, "disableAllHooks", found.disables_hooks)] if found.disables_hooks else []
    found.grants = [*allowing.values(), *(grant for _, grant in hooks), *looser.values(), *switch]
    trust.mark_each(found.grants)

    found.rules = [rule for rule in found.rules if rule not in allowing or allowing[rule].trusted]
    found.hooks = [hook for hook, grant in hooks if grant.trusted]
    found.values = {
        key: value for key, value in found.values.items() if key not in looser or looser[key].trusted
    }
    found.disables_hooks = any(grant.trusted for grant in switch)
    found.unused += filter(None, map(withheld, found.grants))


def withheld(grant: Grant) -> Unused | None:
    """What a grant would have given, if it is not trusted."""
    table = grant.key.partition(".")[0]
    kind: Kind = (
        "hook" if table == "hooks" else "permission" if grant.key == "permissions.allow" else "setting"
    )
    name = one_line(f"{grant.key} {grant.value}", 100)
    return None if grant.trusted else Unused(kind, name, grant.source, UNTRUSTED)
