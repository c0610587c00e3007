"""The API as it was promised, for `buf breaking`."""

import subprocess
from pathlib import Path

BASELINE = Path(__file__).with_name("api.binpb")
PROTO = Path(__file__).parents[2] / "proto"
BUF = Path(__file__).parents[2] / "node_modules/.bin/buf"


def breaks(proto=PROTO):
    """What buf finds. Empty if nothing."""
    found = subprocess.run([BUF, "breaking", proto, "--against", BASELINE], capture_output=True, text=True)
    return f"{found.stdout}{found.stderr}" if found.returncode else ""
