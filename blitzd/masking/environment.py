"""The environment of commands: the caller's, less its secrets, and set so that nothing waits for a person."""

import re
from collections.abc import Collection, Mapping

_UNATTENDED = {
    **dict.fromkeys(["PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER"], "cat"),
    # A prepared message is taken as it stands, and git gives up on an empty one.
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"], "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    # Python holds back what it prints to a pipe, so a server's log would come late or never.
    "PYTHONUNBUFFERED": "1",
}
# NO_COLOR is not set in their place: output is a pipe anyway, and some projects' tests fail under it.
_TERMINAL = {"FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "COLORTERM", "GPG_TTY"}

_SECRET_NAME = re.compile(
    r"""
    (TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)KEY)\d*(_|$)
    | (^|_)(KEYS?|PASS|AUTH|AUTHORIZATION|CREDS|PAT|JWT|COOKIE|DSN|WEBHOOK)\d*(_|$)
    | _PWD$ | ^(OP|BW)_SESSION
    """,
    re.VERBOSE | re.IGNORECASE,
)
_INNOCENT_NAME = re.compile(r"SSH_AUTH_SOCK|PASSWORD_STORE_DIR|GIT_CONFIG_KEY_\d+")
_SECRET_VALUE = re.compile(
    r"""
    ://[^/\s:@]*:[^/\s@]+@ | https?://[\w-]{20,}@
    | PRIVATE\ KEY-----
    | (?i: \b(password|pwd|token|secret|api[_-]?key|accountkey)=[^\s;&] | \bauthorization[:=] | ^bearer\s )
    | ^(sk-|sk_live_|gh[opsur]_|github_pat_|glpat-|xox[abprs]-|hf_|AIza)[\w-]{20,}$ | ^AKIA[A-Z0-9]{16}$
    """,
    re.VERBOSE,
)


def command_environment(
    caller: Mapping[str, str], *, secrets: Collection[str] = (), allow: Collection[str] = ()
) -> dict[str, str]:
    """Drops the variables named in `secrets` and those that look secret, but for those in `allow`."""
    dropped = {
        name
        for name, value in caller.items()
        if name not in allow and (name in secrets or name in _TERMINAL or looks_secret(name, value))
    }
    return without(caller, dropped) | _UNATTENDED


def without(env: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in names):
        # Git refuses to run when one of the values that this counts is missing.
        names = {*names, "GIT_CONFIG_COUNT"}
    return {name: value for name, value in env.items() if name not in names}


def looks_secret(name: str, value: str) -> bool:
    return bool(
        (_SECRET_NAME.search(name) and not _INNOCENT_NAME.fullmatch(name)) or _SECRET_VALUE.search(value)
    )
