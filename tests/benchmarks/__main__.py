"""Blitz's own figures. Name sections, or get all but night, unmerged, large, git_costs and peers."""

import argparse
import signal

from tests.benchmarks import dependencies, git_costs, history, load, night, page, runs, searching, table
from tests.benchmarks.peers.isolation import peers

USUAL = [runs.steps, runs.launch, runs.memory, runs.chunks, runs.commands]
USUAL += [load.scale, history.sessions, history.attach, load.idle, load.folders, searching.search, page.page]
USUAL += [dependencies.dependencies]
LONG = [night.night, night.unmerged, night.large]
SECTIONS = {section.__name__: section for section in USUAL + LONG} | {
    "git_costs": git_costs.main,
    "peers": peers,
}


def main():
    parser = argparse.ArgumentParser(prog="make bench BENCH=", description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    names = parser.parse_args().sections
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}. Choose from {', '.join(SECTIONS)}.")
    # So that an early end still stops the daemons.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if names != ["git_costs"]:
        table.heading()
    for section in [SECTIONS[name] for name in names] or USUAL:
        section()


if __name__ == "__main__":
    main()
