"""Why the sandbox did not start, and how to get it."""

import platform
from pathlib import Path

from blitzd.fs.paths import kind, real, small_text

_INSTALLERS = {
    "debian": "apt install",
    "fedora": "dnf install",
    "arch": "pacman -S",
    "suse": "zypper install",
    "alpine": "apk add",
}
_APPARMOR = """\
Allow it with an AppArmor profile:

sudo tee /etc/apparmor.d/blitz-bwrap <<'EOF'
abi <abi/4.0>,
include <tunables/global>

profile blitz-bwrap "{bwrap}" flags=(unconfined) {{
  userns,
}}
EOF
sudo apparmor_parser -r /etc/apparmor.d/blitz-bwrap"""
_CONTAINER = """\
Start the container with these options, or turn the sandbox off if the container is wall enough:
--security-opt seccomp=unconfined --security-opt apparmor={profile} --security-opt systempaths=unconfined"""
# AppArmor restricts whatever has no profile, which would include a container with `apparmor=unconfined`.
_HOST_APPARMOR = """\
The host's AppArmor restricts user namespaces. On the host, load a profile that allows them:

sudo tee /etc/apparmor.d/blitz-container <<'EOF'
abi <abi/4.0>,
include <tunables/global>

profile blitz-container flags=(unconfined) {
  userns,
}
EOF
sudo apparmor_parser -r /etc/apparmor.d/blitz-container

"""
_SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}


def not_installed(program: str, package: str) -> tuple[str, str]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        release = {}
    family = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    installer = next((_INSTALLERS[name] for name in family if name in _INSTALLERS), None)
    remedy = f"Install it: sudo {installer} {package}" if installer else f"Install the {package} package."
    return f"{program} is not installed, or not on PATH.", remedy


def bubblewrap_failed(bwrap: str, complaint: str, system: Path = Path("/")) -> tuple[str, str]:
    def setting(name: str) -> str:
        return small_text(system / "proc/sys" / name.replace(".", "/")).strip()

    if "Unknown option" in complaint:
        return f"{bwrap} is too old ({complaint}).", "Install bubblewrap 0.5 or later."
    # A container shares the host's kernel, and so sees its settings.
    is_restricted = setting("kernel.apparmor_restrict_unprivileged_userns") == "1"
    if kind(system / ".dockerenv") or kind(system / "run/.containerenv"):
        cause = f"This container does not let bubblewrap make namespaces ({complaint})."
        if is_restricted:
            return cause, _HOST_APPARMOR + _CONTAINER.format(profile="blitz-container")
        return cause, _CONTAINER.format(profile="unconfined")
    if is_restricted:
        cause = f"AppArmor does not let bubblewrap use user namespaces ({complaint})."
        return cause, _APPARMOR.format(bwrap=real(Path(bwrap)))
    for name, value in _SWITCHES.items():
        if setting(name) == "0":
            remedy = f"Turn them on, and keep the setting in /etc/sysctl.d: sudo sysctl -w {name}={value}"
            return f"User namespaces are turned off ({complaint}).", remedy
    return (
        f"bubblewrap could not start ({complaint}).",
        "It needs user namespaces. If Blitz runs in a container or another sandbox, start it outside.",
    )


def seatbelt_failed(complaint: str) -> tuple[str, str]:
    if "sandbox_apply" in complaint:
        return (
            "Blitz itself runs in a sandbox, and macOS allows none inside another.",
            "Run `blitz daemon restart` in an ordinary terminal.",
        )
    return f"sandbox-exec could not start ({complaint}).", "Check that /usr/bin/sandbox-exec runs."
