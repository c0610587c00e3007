"""The systemd user unit and the launchd agent."""

import json
import os
import plistlib
import re
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import Protocol
from xml.parsers.expat import ExpatError

from blitz.errors import BlitzError
from blitz.paths import Home

# Longer than the launchd agent's ExitTimeOut.
_UNLOADING_SECONDS = 55
# A restart waits for the old daemon, which systemd gives 50 seconds to stop.
_MANAGER_SECONDS = 60


class Unit(Protocol):
    @property
    def path(self) -> Path: ...

    def text(self, home: Home) -> str: ...

    def serves(self, home: Home) -> bool:
        """Whether the unit is installed, and for this home."""

    def enable(self) -> None:
        """Have the daemon start at each login."""

    def start(self) -> None:
        """Start or restart the daemon from the current unit file."""

    def disable(self) -> None:
        """Stop the daemon and unload the unit. The caller deletes the file."""


class Systemd:
    name = "blitzd.service"

    @property
    def path(self) -> Path:
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user" / self.name

    def text(self, home: Home) -> str:
        command = _daemon_command()
        # systemd accepts these characters in an argument, but not in the program's path.
        if re.search(r"""[\x00-\x1f\x7f"'\\$]""", command[0]):
            command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
        lines = {
            "ExecStart": " ".join(_quoted(word.replace("$", "$$")) for word in command),
            "Environment": _quoted(f"BLITZ_HOME={home.root}"),
        }
        template = _template("systemd", self.name).partition("\n")[2]
        return re.sub(rf"^({'|'.join(lines)})=.*", lambda m: f"{m[1]}={lines[m[1]]}", template, flags=re.M)

    def serves(self, home: Home) -> bool:
        names = [_quoted(f"BLITZ_HOME={home.root}")]
        if home.root == (Path.home() / ".blitz").resolve():
            names.append("BLITZ_HOME=%h/.blitz")
        lines = _read(self.path).decode(errors="replace").splitlines()
        return any(f"Environment={name}" in lines for name in names)

    def enable(self) -> None:
        _manage("systemctl", "--user", "daemon-reload")
        _manage("systemctl", "--user", "enable", self.name)

    def start(self) -> None:
        # `start` would do nothing while systemd has yet to notice that the last daemon is gone.
        _manage("systemctl", "--user", "restart", self.name)

    def disable(self) -> None:
        _manage("systemctl", "--user", "disable", "--now", self.name)


class Launchd:
    label = "dev.blitz.blitzd"
    _domain = f"gui/{os.getuid()}"
    _service = f"{_domain}/{label}"

    @property
    def path(self) -> Path:
        return Path.home() / "Library/LaunchAgents" / f"{self.label}.plist"

    def text(self, home: Home) -> str:
        agent = plistlib.loads(_template("launchd", self.path.name).encode())
        agent.update(ProgramArguments=_daemon_command(), EnvironmentVariables={"BLITZ_HOME": str(home.root)})
        return plistlib.dumps(agent).decode()

    def serves(self, home: Home) -> bool:
        try:
            variables = plistlib.loads(_read(self.path)).get("EnvironmentVariables", {})
        except (ValueError, ExpatError):
            return False
        return Path(variables.get("BLITZ_HOME", "~/.blitz")).expanduser().resolve() == home.root

    def enable(self) -> None:
        # launchd loads what is in LaunchAgents at each login, unless it remembers the label as disabled.
        _manage("launchctl", "enable", self._service)

    def start(self) -> None:
        # `kickstart` would fail for an agent that is not loaded, and use the old file for one that is.
        self.disable()
        _manage("launchctl", "bootstrap", self._domain, str(self.path))

    def disable(self) -> None:
        # `bootout` can fail with "Operation now in progress", or return before the service is gone.
        _launchctl_succeeds("bootout", self._service)
        deadline = time.monotonic() + _UNLOADING_SECONDS
        while _launchctl_succeeds("print", self._service):
            if time.monotonic() > deadline:
                raise BlitzError(f"launchd has not let go of {self.label}. Try again.")
            time.sleep(0.1)


def unit_for_this_system() -> Unit:
    return Launchd() if sys.platform == "darwin" else Systemd()


def _daemon_command() -> list[str]:
    return [sys.executable, "-P", "-m", "blitzd"]


def _launchctl_succeeds(*arguments: str) -> bool:
    return _run("launchctl", *arguments).returncode == 0


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _template(folder: str, name: str) -> str:
    return (files("blitz_units") / folder / name).read_text("utf-8")


def _quoted(word: str) -> str:
    """Quote a word for a unit file. systemd understands each of JSON's escapes."""
    return json.dumps(word, ensure_ascii=False).replace("%", "%%")


def _manage(*command: str) -> None:
    if (ended := _run(*command)).returncode:
        raise BlitzError(f"`{' '.join(command)}` failed: {ended.stderr.strip().rstrip('.')}.")


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_MANAGER_SECONDS
        )
    except FileNotFoundError:
        raise BlitzError(f"there is no {command[0]} here.") from None
    except subprocess.TimeoutExpired:
        raise BlitzError(f"`{' '.join(command)}` did not answer within a minute.") from None
