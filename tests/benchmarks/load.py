"""What many runs at once cost, and what they leave behind."""

import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import median, quantiles

import psutil

from blitz.v1.run_service_pb2 import ListRunsRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitzctl.connection.client import Client
from tests.benchmarks.model import Plan
from tests.benchmarks.rig import rig
from tests.benchmarks.table import row

_RUNS, _CLIENTS, _RATE, _SECONDS = 100, 20, 50, 10
_STREAM = Plan("stream", chunks=_RATE * _SECONDS, per_second=_RATE, gated=1)
_FOLDERS = 500
# The daemon tidies up a few seconds after its last call.
_SETTLING_SECONDS = 3
_IDLE_SECONDS = 5


def _list_times(blitz, seconds):
    """In milliseconds, of the call behind `blitz agents`."""
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        began = time.perf_counter()
        list(blitz.client.stream(blitz.client.runs.ListRuns, ListRunsRequest()))
        times.append((time.perf_counter() - began) * 1000)
        time.sleep(0.01)
    return times


def _attach(home, runs):
    """Follow each run with a client of its own. Gives the numbers of its events and its streamed text."""

    def follow(run):
        with Client(home, autostart=False) as client:
            request = WatchSessionRequest(id=run, follow=True, until_end=True)
            batches = client.stream(client.sessions.WatchSession, request)
            events = [event for batch in batches for event in batch.events]
        return [event.seq for event in events if event.seq], "".join(event.delta.text for event in events)

    with ThreadPoolExecutor(_CLIENTS) as threads:
        return list(threads.map(follow, runs))


def scale():
    with rig() as blitz, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as clients:
        clients.submit(_attach, blitz.home, []).result()
        for _ in range(20):
            blitz.run(Plan("earlier"))
        time.sleep(_SETTLING_SECONDS)
        idle_memory, idle_list = blitz.mebibytes(), median(_list_times(blitz, 2))

        runs = [blitz.launch(_STREAM) for _ in range(_RUNS)]
        attached = clients.submit(_attach, blitz.home, runs[:_CLIENTS])
        blitz.model(f"waiting/stream/{_RUNS}")
        time.sleep(1)
        cpu, began = blitz.cpu(), time.monotonic()
        blitz.model("open/stream")
        times = _list_times(blitz, _SECONDS - 1)
        memory = blitz.mebibytes()
        blitz.finish(*runs)
        cpu, seconds = blitz.cpu() - cpu, time.monotonic() - began

        logs = [blitz.events(run) for run in runs]
        lost = sum(log[-1].run_ended.result.split() != _STREAM.reply.split() for log in logs)
        for log, (numbers, text) in zip(logs, attached.result(), strict=False):
            lost += numbers != [event.seq for event in log] or text != _STREAM.reply

    row("Idle after 20 runs: memory", idle_memory, "MiB")
    row("  a list call, median", idle_list, "ms")
    load = f"{_RUNS} runs at {_RATE} chunks a second, {_CLIENTS} clients"
    row(f"{load}: memory", memory, "MiB", against=idle_memory, at_most=3)
    row("  a list call, median", median(times), "ms", against=idle_list)
    row("  a list call, p99", quantiles(times, n=100)[-1], "ms", against=idle_list, at_most=10)
    row("  replies or clients that lost anything", lost, "", at_most=0)
    row(f"  time for {_SECONDS} seconds of streams", seconds, "s")
    row("  the daemon's CPU for them", cpu, "s")


def _wakings(blitz):
    # Linux counts them for each thread, under the thread's id.
    processes = blitz.family()
    if psutil.LINUX:
        processes = [psutil.Process(thread.id) for process in processes for thread in process.threads()]
    return sum(process.num_ctx_switches().voluntary for process in processes)


def idle():
    with rig() as blitz:
        blitz.run(Plan("earlier", steps=2, command="write"))
        blitz.client.close()
        time.sleep(_SETTLING_SECONDS)
        cpu, wakings = blitz.cpu(), _wakings(blitz)
        time.sleep(_IDLE_SECONDS)
        row(f"Idle for {_IDLE_SECONDS} seconds: CPU, in ticks of 10 ms", (blitz.cpu() - cpu) * 1000, "ms")
        row("  wakings of any thread, a second", (_wakings(blitz) - wakings) / _IDLE_SECONDS, "")


def _holdings(blitz):
    time.sleep(_SETTLING_SECONDS)
    daemon = blitz.daemon
    # Those to the model close by themselves, half a minute after their last use.
    connections = len(daemon.net_connections("tcp"))
    held = {
        # Not PSS, which moves as other programs that share its libraries come and go.
        "resident MiB": daemon.memory_info().rss / 2**20,
        "threads": daemon.num_threads(),
        "descriptors": daemon.num_fds() - connections,
        "kept connections": connections,
        "child processes": len(daemon.children(recursive=True)),
    }
    if psutil.LINUX:
        held["file watches"] = blitz.file_watches()
    return held


def folders():
    with rig() as blitz:
        template = blitz.repository("template", 1)
        shutil.rmtree(template / ".git/hooks", ignore_errors=True)

        def visit(number):
            folder = shutil.copytree(template, blitz.folder / f"folder{number}")
            plan = Plan("visit", steps=1, command="read" if number % 5 else "write")
            blitz.finish(blitz.launch(plan, folder))

        visit(_FOLDERS)
        before = _holdings(blitz)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(visit, range(_FOLDERS)))
        for name, after in _holdings(blitz).items():
            label = f"After {_FOLDERS} runs in {_FOLDERS} folders: {name} (was {before[name]:.0f})"
            row(label, after, "", against=before[name] or None)
