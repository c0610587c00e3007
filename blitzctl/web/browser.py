"""Opening the page in the user's browser."""

import os
import subprocess
import sys
from subprocess import DEVNULL

_OPEN = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"


def open_browser(address: str) -> bool:
    """Open the address, and return whether a browser was found. It may block until the browser closes.

    The browser is detached from the terminal, so that it prints nothing there and survives Ctrl+C.
    """
    # With TERM, `webbrowser` also tries text-mode browsers, which can't run the page.
    env = {name: value for name, value in os.environ.items() if name != "TERM"}
    # Without -I, a webbrowser.py in the current folder would be run.
    command = [sys.executable, "-I", "-c", _OPEN, address]
    ended = subprocess.run(
        command, env=env, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True, check=False
    )
    return ended.returncode == 0
