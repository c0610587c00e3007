"""The systemd user unit and the launchd agent."""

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

_COMMAND = [sys.executable, "-P", "-m", "blitzd"]
_UNLOADING_SECONDS = 30


class Unit(Protocol):
    @property
    def path(self) -> Path: ...

    def text(self, home: Home) -> str: ...

    def serves(self, home: Home) -> bool:
        """Whether it is installed, and for this home."""

    def start(self) -> None: ...

    def enable(self, *, now: bool) -> None: ...

    def disable(self) -> None: ...


class Systemd:
    name = "blitzd.service"

    @property
    def path(self) -> Path:
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user" / self.name

    def text(self, home: Home) -> str:
        lines = {
            "ExecStart": " ".join(map(_quoted, _COMMAND)),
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

    def start(self) -> None:
        # `start` would do nothing while systemd has yet to notice that the last daemon is gone.
        _manage("systemctl", "--user", "restart", self.name)

    def enable(self, *, now: bool) -> None:
        _manage("systemctl", "--user", "daemon-reload")
        _manage("systemctl", "--user", "enable", *(["--now"] if now else []), self.name)

    def disable(self) -> None:
        _manage("systemctl", "--user", "disable", "--now", self.name)


class Launchd:
    label = "dev.blitz.blitzd"

    @property
    def path(self) -> Path:
        return Path.home() / "Library/LaunchAgents" / f"{self.label}.plist"

    def text(self, home: Home) -> str:
        agent = plistlib.loads(_template("launchd", self.path.name).encode())
        agent.update(ProgramArguments=_COMMAND, EnvironmentVariables={"BLITZ_HOME": str(home.root)})
        return plistlib.dumps(agent).decode()

    def serves(self, home: Home) -> bool:
        try:
            variables = plistlib.loads(_read(self.path)).get("EnvironmentVariables", {})
        except (ValueError, ExpatError):
            return False
        return Path(variables.get("BLITZ_HOME", "~/.blitz")).expanduser().resolve() == home.root

    def start(self) -> None:
        _manage("launchctl", "kickstart", f"gui/{os.getuid()}/{self.label}")

    def enable(self, *, now: bool) -> None:
        # launchd loads what is in LaunchAgents at each login, so later needs no command.
        if now:
            self.disable()
            _manage("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self.path))

    def disable(self) -> None:
        service = f"gui/{os.getuid()}/{self.label}"
        if _is_loaded(service):
            _manage("launchctl", "bootout", service)
        # `bootout` returns before the service is gone, and until then `bootstrap` fails.
        deadline = time.monotonic() + _UNLOADING_SECONDS
        while _is_loaded(service):
            if time.monotonic() > deadline:
                raise BlitzError(f"launchd has not let go of {self.label}. Try again.")
            time.sleep(0.1)


def unit_for_this_system() -> Unit:
    return Launchd() if sys.platform == "darwin" else Systemd()


def _is_loaded(service: str) -> bool:
    return subprocess.run(["launchctl", "print", service], capture_output=True).returncode == 0


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _template(folder: str, name: str) -> str:
    return (files("blitz_units") / folder / name).read_text("utf-8")


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'


def _manage(*command: str) -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise BlitzError(f"there is no {command[0]} here.") from None
    except subprocess.CalledProcessError as error:
        raise BlitzError(f"`{' '.join(command)}` failed: {error.stderr.strip().rstrip('.')}.") from None
