"""When a worker is next due. Times are seconds since 1970."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from blitz.text import one_line, parse_duration

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORMS = "Write five cron fields like `0 9 * * 1-5`, `@daily` or `every 2h`"
_MAX_SECONDS = 366 * 86400
_SYSTEM_ZONE = Path("/etc/localtime")


@dataclass(frozen=True)
class Schedule:
    cron: str = ""
    seconds: float = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        words = " ".join(text.lower().split())
        if every := re.fullmatch(r"@?every (.+)", words):
            if not re.search("[a-z]", every[1]):
                raise ValueError("it has no unit. Write it like `every 30m`")
            try:
                seconds = parse_duration(f"1{every[1]}" if every[1].isalpha() else every[1])
            except ValueError:
                raise _not_one(text) from None
            if not 1 <= seconds <= _MAX_SECONDS:
                raise ValueError("an interval must be from a second to a year")
            return cls(seconds=seconds)
        cron = _NICKNAMES.get(words, words)
        if len(cron.split()) != 5:
            raise _not_one(text)
        try:
            next(CronSim(cron, datetime(2000, 1, 1)))
        except CronSimError as error:
            raise ValueError(f"{str(error).lower()}. {_FORMS}") from None
        except StopIteration:
            raise ValueError("that day never comes") from None
        return cls(cron)

    def after(self, moment: float, zone: tzinfo) -> float:
        if not self.cron:
            return moment + self.seconds
        times = (each.timestamp() for each in CronSim(self.cron, datetime.fromtimestamp(moment, zone)))
        # In the second pass of an hour that daylight saving repeats, cronsim starts in the first pass.
        return next(each for each in times if each > moment)


def _not_one(text: str) -> ValueError:
    return ValueError(f"{one_line(text, 60)!r} is not one. {_FORMS}")


def zone_named(name: str | None) -> tzinfo:
    """A zone by its name or its file, as TZ may give it; with neither, the system's. Raises ValueError."""
    if not name and not _SYSTEM_ZONE.exists():
        return UTC
    try:
        if not name or name.startswith("/"):
            with Path(name or _SYSTEM_ZONE).open("rb") as file:
                return ZoneInfo.from_file(file)
        return ZoneInfo(name)
    except (OSError, ValueError, ZoneInfoNotFoundError):
        raise ValueError(f"{one_line(name or str(_SYSTEM_ZONE), 60)} is not a time zone") from None


def zone_name(written: str) -> str:
    """The time zone's name in its usual spelling. Raises ValueError."""
    if name := _zone_names().get(written.lower().replace(" ", "_")):
        return name
    raise ValueError(f"there is no zone {one_line(written, 60)}. Write one like Europe/Berlin or UTC")


@cache
def _zone_names() -> dict[str, str]:
    """Lower-case name -> time zone name. Cached, since listing the zones opens each zone's file."""
    return {name.lower(): name for name in available_timezones()}
