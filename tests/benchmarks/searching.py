"""Ranked search of a large repository, against ripgrep."""

import random
import time
from itertools import accumulate
from statistics import median

from blitz.v1.search_service_pb2 import SearchRequest
from blitz.v1.types_pb2 import Caller
from tests.benchmarks.rig import rig
from tests.benchmarks.table import row

_FILES, _FOLDERS, _LINES = 50_000, 2_500, 40
_ROUNDS = 11
_COMMON = ["self", "value", "name", "data", "get", "error", "request", "result", "type", "parse", "http"]
_LINE = "    {}_{} = {}.{}{}({}, {})\n"


def _populate(root):
    """Words follow Zipf's law, so the commonest are in every file, which is the worst case for ranking."""
    dice = random.Random(1)
    syllables = [first + second for first in "bcdfgklmnprstvz" for second in "aeiou"]
    words = _COMMON + ["".join(dice.choices(syllables, k=dice.randint(2, 4))) for _ in range(30_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def line():
        a, b, c, d, e, f, g = dice.choices(words, cum_weights=weights, k=7)
        return _LINE.format(a, b, c, d, e.title(), f, g)

    lines = [line() for _ in range(200_000)]
    for number in range(_FILES):
        folder = root / f"part{number % 50}" / f"unit{number % _FOLDERS}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{dice.choice(words)}_{number}.py").write_text("".join(dice.choices(lines, k=_LINES)))
    (root / ".gitignore").write_text("*.pyc\nbuild/\n/dist\nnode_modules\n")


def search():
    with rig() as blitz:
        _populate(blitz.workspace)
        caller, edited = Caller(directory=str(blitz.workspace), env=blitz.env), blitz.workspace / "edited.py"

        def ask(query):
            began = time.perf_counter()
            found = blitz.client.call(blitz.client.search.Search, SearchRequest(caller=caller, query=query))
            return found, time.perf_counter() - began

        def warm(query):
            found, seconds = ask(query)
            assert found.complete
            assert found.hits
            return seconds

        def after_an_edit(query):
            edited.write_text(line := f"{query} = {time.time()}")
            found, seconds = ask(query)
            assert found.hits[0].snippet == line
            return seconds

        began = time.perf_counter()
        first, seconds = ask("parse http request")
        assert first.hits
        row(f"First search of {_FILES:,} files", seconds, "s")
        while not ask("parse")[0].complete:
            pass
        row("  until all are indexed", time.perf_counter() - began, "s")
        size = sum(path.stat().st_size for path in (blitz.home.root / "search").glob("*/*"))
        row("  the index", size / 2**20, "MiB")
        row("  memory, with the indexer", blitz.mebibytes(), "MiB")
        cases = {
            "a rare identifier, just edited": (after_an_edit, "zebraCrossing", "zebraCrossing"),
            "three common words": (warm, "parse http request", "parse.?http.?request"),
            "a word that every file has": (warm, "self", "self"),
            "common words, never all together": (warm, "self value name unheard", "self|value|name|unheard"),
            "three common words, by the CLI": (
                lambda query: blitz.cli("search", query).seconds,
                "parse http request",
                "parse.?http.?request",
            ),
        }
        for name, (timed, query, pattern) in cases.items():
            rounds = [
                (timed(query), blitz.program("rg", "-il", pattern, ".").seconds) for _ in range(_ROUNDS)
            ]
            ours, theirs = (median(times) * 1000 for times in zip(*rounds, strict=True))
            row(f"Warm, against rg: {name}", ours, "ms", against=theirs, at_most=1)
        blitz.stop()
        blitz.start()
        row("With the index on disk and no indexer up", warm("parse http request"), "s")
