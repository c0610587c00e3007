"""`make promises`: adds to the records what this version offers. It takes nothing out of them."""

import asyncio
import subprocess

from blitz import __version__
from tests.promises.api import BASELINE, BUF, PROTO, breaks
from tests.promises.history import HOMES, pin
from tests.promises.surface import RECORD, surface

if BASELINE.exists() and (broken := breaks()):
    raise SystemExit(broken)
subprocess.run([BUF, "build", PROTO, "--exclude-source-info", "-o", BASELINE], check=True)

recorded = RECORD.read_text().splitlines() if RECORD.exists() else []
RECORD.write_text("".join(f"{line}\n" for line in sorted({*recorded, *surface()})))

if not (HOMES / __version__).exists():
    asyncio.run(pin(HOMES / __version__))
