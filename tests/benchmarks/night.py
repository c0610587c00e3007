"""A night's work: many runs that land, many worktrees that wait, and what is large."""

import json
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from PIL import Image

from blitz.v1.run_service_pb2 import ListRunsRequest, SendMessageRequest
from blitz.v1.types_pb2 import Caller
from blitzd.runs.messages import MAX_MEDIA_FILES
from tests.benchmarks.dependencies import install_packages
from tests.benchmarks.model import Plan
from tests.benchmarks.page import open_page
from tests.benchmarks.rig import rig
from tests.benchmarks.table import row

_PACKAGES = 100
_UNMERGED = 50
_REQUEST_BYTES = 19 * 10**6


def night():
    small, large = _landing(10), _landing(100)
    for name, unit, at_most in (
        ("time", "s", 10),
        ("peak memory of the daemon and its supervisor", "MiB", 2),
        ("peak disk", "MiB", 10),
        ("disk afterwards", "MiB", 10),
        ("blitz agents meanwhile, median", "ms", 2),
        ("opening the page meanwhile, median", "ms", 2),
    ):
        row(f"10 runs that land: {name}", small[name], unit)
        row("  100 runs", large[name], unit, against=small[name], at_most=at_most)


def _landing(count):
    with rig(background_runs=None) as blitz, open_page(blitz) as tab, ThreadPoolExecutor() as pool:
        install_packages(blitz, _PACKAGES, test="node -e \"require('package0/lib/part0/file0')\"")
        free, began = _free_mebibytes(blitz), time.perf_counter()

        def work():
            plans = [Plan(f"feature{number}", 1, "feature") for number in range(count)]
            blitz.cli(
                "wait", *(_in_background(blitz, plan, "--land", "--check", "npm test") for plan in plans)
            )
            return time.perf_counter() - began

        working, memory, disk, listings, openings = pool.submit(work), [], [], [], []
        while not working.done():
            memory.append(blitz.mebibytes(with_children=False))
            disk.append(free - _free_mebibytes(blitz))
            listings.append(blitz.cli("agents").seconds * 1000)
            openings.append(_opening(tab, "#/", 'a[href^="#/runs/"]'))
            time.sleep(2)
        seconds = working.result()
        landed = blitz.program("git", "ls-tree", "--name-only", "HEAD").stdout
        assert landed.count("feature") == count, landed
        return {
            "time": seconds,
            "peak memory of the daemon and its supervisor": max(memory),
            "peak disk": max(disk),
            "disk afterwards": int(blitz.program("du", "-sk", blitz.home.root).stdout.split()[0]) / 1024,
            "blitz agents meanwhile, median": median(listings),
            "opening the page meanwhile, median": median(openings),
        }


def unmerged():
    with rig(background_runs=None) as blitz, open_page(blitz) as tab:
        figures, runs = [], []
        for count in (_UNMERGED // 10, _UNMERGED):
            plans = [Plan(f"feature{number}", 1, "feature") for number in range(len(runs), count)]
            runs += [_in_background(blitz, plan, "--worktree") for plan in plans]
            blitz.finish(*runs)
            figures.append(
                {
                    "the page's board": _opening(tab, "#/", f'a[href^="#/runs/{runs[-1]}"]'),
                    "the page's diff of one": _opening(tab, f"#/review/{runs[0]}", "text=feature0.txt"),
                    "blitz worktrees list": blitz.cli("worktrees", "list").seconds * 1000,
                }
            )
    for name, few in figures[0].items():
        row(f"5 unmerged worktrees: {name}", few, "ms")
        row("  50 of them", figures[1][name], "ms", against=few)


def large():
    with rig() as blitz:
        blitz.run(Plan("warm", steps=1))
        row("The longest list call while 19 MB of pictures are sent", _pictures_hold_up(blitz), "ms")
        row("  of text", _text_hold_up(blitz), "ms")
        blitz.workspace = blitz.repository("large", 50_000)
        subprocess.run(["sync"], check=True)
        plain = blitz.program("git", "worktree", "add", "--detach", blitz.folder / "plain").seconds
        free = _free_mebibytes(blitz)
        seconds = blitz.cli("--worktree", Plan("feature", 1, "feature").prompt).seconds
        row("At 50,000 files: git worktree add", plain, "s")
        row("  a whole run in a new worktree", seconds, "s", against=plain)
        row("  its disk", free - _free_mebibytes(blitz), "MiB")


def _pictures_hold_up(blitz):
    names = [f"@picture{number}.png" for number in range(2 * MAX_MEDIA_FILES)]
    for name in names:
        Image.frombytes("RGB", (1000, 1000), random.randbytes(3 * 10**6)).save(blitz.workspace / name[1:])
    blitz.cli(" ".join(["Look at", *names[:MAX_MEDIA_FILES]]))
    return _hold_up(blitz, Plan("pictures", steps=5), *names[MAX_MEDIA_FILES:])


def _text_hold_up(blitz):
    """Two hundred messages of 100 KB, for a model whose window holds them."""
    blitz.cli("config", "set", 'model_settings."bench/m".context_window', str(2 * 10**7))
    session = blitz.events(blitz.cli("--bg", "Read these").stdout.strip())[0].session
    blitz.cli("wait", session)
    caller = Caller(directory=str(blitz.workspace), env=blitz.env)
    for _ in range(200):
        text = " ".join(random.choices(["Größe", "of", "the", "cart\n", '"total"'], k=20_000))
        request = SendMessageRequest(caller=caller, id=session, text=text)
        blitz.finish(blitz.client.call(blitz.client.runs.SendMessage, request).run.id)
    return _hold_up(blitz, Plan("text", steps=5))


def _hold_up(blitz, plan, *attachments):
    """Go on with the latest session, while another client asks again and again."""
    prompt = " ".join([plan.prompt, *attachments])
    with ThreadPoolExecutor() as pool:
        working, waits = pool.submit(blitz.cli, "--continue", prompt), []
        while not working.done():
            began = time.perf_counter()
            blitz.client.call(blitz.client.runs.ListRuns, ListRunsRequest())
            waits.append(time.perf_counter() - began)
            time.sleep(0.005)
        working.result()
    sizes = [size for _, size in blitz.model(f"calls/{plan.name}")]
    assert min(sizes) >= _REQUEST_BYTES, sizes
    return max(waits) * 1000


def _in_background(blitz, plan, *options):
    return json.loads(
        blitz.cli("--bg", "--json", "--permission-mode", "bypass", *options, plan.prompt).stdout
    )["id"]


def _opening(tab, view, selector):
    """The milliseconds from loading the page until it shows that."""
    address = tab.url.partition("#")[0] + view
    tab.goto("about:blank")
    began = time.perf_counter()
    tab.goto(address)
    tab.locator(selector).first.wait_for()
    return (time.perf_counter() - began) * 1000


def _free_mebibytes(blitz):
    return shutil.disk_usage(blitz.folder).free / 2**20
