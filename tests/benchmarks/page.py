"""A long session in the page of `blitz ui`, in Chromium with no GPU."""

import shutil
import sys
import time
from contextlib import ExitStack, contextmanager
from statistics import median, quantiles
from subprocess import DEVNULL, PIPE, Popen

from blitz.v1.events_pb2 import ModelReplied
from tests.benchmarks.history import real_run, store_long_run
from tests.benchmarks.rig import rig
from tests.benchmarks.table import row
from tests.support.blitz import BIN

_EVENTS = 10_000
_REPLY = (
    "The **total** ignores `quantity`, so:\n\n- read the cart\n- fix the sum\n\n```python\ntotal = 0\n```"
)
# Up from the end at 6,000 pixels a second, through what has not been rendered before.
_SCROLL = """async (scroller) => {
  const frame = () => new Promise(requestAnimationFrame);
  const gaps = [];
  for (let last = await frame(); gaps.length < 600; ) {
    scroller.scrollTop -= 100;
    const now = await frame();
    gaps.push(now - last);
    last = now;
  }
  return { gaps, moved: scroller.scrollHeight - scroller.scrollTop };
}"""


@contextmanager
def open_page(blitz):
    """A tab that is signed in."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        sys.exit("error: the page's figures need Chromium. Install `chromium`, or name other sections.")
    with ExitStack() as stack:
        command = [BIN / "blitz", "ui", "--no-open"]
        server = stack.enter_context(
            Popen(command, cwd=blitz.workspace, env=blitz.env, stdout=PIPE, stderr=DEVNULL, text=True)
        )
        stack.callback(server.terminate)
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=chromium, args=["--disable-gpu"], env=blitz.env
        )
        tab = browser.new_page(viewport={"width": 1280, "height": 800})
        tab.goto(server.stdout.readline().strip(), wait_until="load")
        tab.get_by_role("main").wait_for()
        yield tab


def page():
    with rig() as blitz, ExitStack() as stack:
        head, step, tail = real_run(blitz)
        next(body for body in step if isinstance(body, ModelReplied)).text = _REPLY
        run = store_long_run(blitz, _EVENTS, head, step, tail)
        blitz.start()
        tab = stack.enter_context(open_page(blitz))
        link = tab.locator(f'a[href="#/runs/{run}"]')
        link.wait_for()
        began = time.perf_counter()
        link.dispatch_event("click")
        tab.locator(".conversation .end").wait_for()
        row("The page: open a session of 10,000 events", (time.perf_counter() - began) * 1000, "ms")
        scrolled = tab.get_by_role("region", name="Conversation").evaluate(_SCROLL)
        assert scrolled["moved"] > 55_000, "It was pulled back to the end."
        gaps = scrolled["gaps"]
        row("  a frame while it scrolls, median", float(median(gaps)), "ms", at_most=17)
        row("  95th percentile", quantiles(gaps, n=20)[-1], "ms", at_most=34)
        row("  the longest", float(max(gaps)), "ms")
