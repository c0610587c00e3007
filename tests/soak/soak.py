"""Keeps runs going while the daemon is killed again and again: `make soak`."""

import asyncio
import json
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import click
import psutil

from blitzctl.connection.launcher import is_listening
from tests.soak import audit, workload
from tests.soak.reviews import Review
from tests.support.blitz import BIN, Blitz, Installation
from tests.support.model_server import ModelServer

_PATIENCE_SECONDS = 150
_KILLS_IN_A_ROW = 5


async def until(condition, what):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        await asyncio.sleep(0.02)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_git_in(process, folder):
    with suppress(psutil.Error):
        return process.name() == "git" and Path(process.cwd()) == folder
    return False


class Watcher:
    """A real client that follows one run."""

    def __init__(self, blitz, run, output):
        self.run, self.output, self.errors, self.dismissed = run, output, output.with_suffix(".err"), False
        with output.open("w") as out, self.errors.open("w") as err:
            command = [BIN / "blitz", "logs", "-f", "--json", run.id]
            self.process = subprocess.Popen(
                command, env=blitz.env, cwd="/", stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    def events(self):
        lines = self.output.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if "seq" in event]

    async def reach(self, count):
        await until(lambda: self.process.poll() is not None or len(self.events()) >= count, self.output)

    def dismiss(self):
        if self.process.poll() is None:
            self.dismissed = True
            self.process.kill()
            self.process.wait()


class Killer:
    def __init__(self, installation):
        self._installation = installation
        self.outages = []
        self.early = 0
        """Kills of a daemon that was not serving yet."""
        self.offspring = set()

    async def kill(self, with_git_in=None):
        """The daemon, and any git of its own that works in that folder."""
        self.early += not is_listening(self._installation.home.socket)
        victims = await until(self._daemons, "the supervisor to start a daemon")
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                children = victim.children(recursive=True)
                self.offspring.update(children)
                victim.kill()
                for git in (child for child in children if _is_git_in(child, with_git_in)):
                    git.kill()
        self._killed_at = time.monotonic()
        await until(lambda: not any(map(is_alive, victims)), "the daemon to die")
        # Its last thread may hold the socket for a moment longer.
        await until(lambda: not is_listening(self._installation.home.socket), "its socket to close")

    async def outwait(self):
        await until(lambda: is_listening(self._installation.home.socket), "a daemon to serve")
        self.outages.append(time.monotonic() - self._killed_at)

    def _daemons(self):
        with suppress(psutil.NoSuchProcess):
            children = [child for each in self._installation.supervisors for child in each.children()]
            return [child for child in children if is_alive(child)]
        return []


class Soak:
    def __init__(self, folder, *, runs, seed, rounds, files):
        self.installation = Installation(folder)
        self._work = folder / "work"
        self._work.mkdir()
        self._scripts = workload.Scripts()
        self.log, self.killer = audit.Log(self.installation.home.database), Killer(self.installation)
        self._size, self._rounds, self._files = runs, rounds, files
        # Apart, so that the kills are the same however many runs a machine gets through.
        self._timing, self._content = Random(seed), Random(seed)
        self.started, self.watchers, self.live_at_kills, self.attended_kills = [], [], [], 0
        self.reviews, self._review_faults = [], []

    async def run(self, kills):
        """The faults that it found."""
        async with ModelServer() as model:
            model.respond(self._scripts.respond)
            self.blitz = Blitz(self.installation, self._work, model.url)
            self.blitz.configure(workload.SETTINGS)
            workload.add_agents(self.blitz, self._scripts)
            return [*await self._endure(kills), *model.rejections]

    async def _endure(self, kills):
        self.installation.start()
        try:
            with self.blitz.client:
                for done in range(0, kills, 2 * _KILLS_IN_A_ROW):
                    both = min(kills - done, 2 * _KILLS_IN_A_ROW)
                    await self._alone(both // 2)
                    await self._attended(both - both // 2)
                await self._finish()
            return [*self._review_faults, *self._faults()]
        finally:
            for watcher in self.watchers:
                watcher.dismiss()
            self.installation.stop()

    def figures(self):
        results = audit.bodies(
            [event for run in self.log.runs() for event in self.log.events(run.session)], "tool_finished"
        )
        outages = self.killer.outages
        return {
            "kills": len(self.live_at_kills),
            "  with clients attached": self.attended_kills,
            "  during start-up": self.killer.early,
            "  during a merge": sum(each.was_cut for each in self.reviews if each.merges),
            "  during an undo": sum(each.was_cut for each in self.reviews if not each.merges),
            "runs": len(self.started),
            "  live at a kill, fewest": min(self.live_at_kills),
            "  live at a kill, median": statistics.median(self.live_at_kills),
            "clients": len(self.watchers),
            "calls": len(results),
            "  cut": sum(result.status == "interrupted" for result in results),
            "kill to serving, median": f"{statistics.median(outages):.2f} s",
            "kill to serving, worst": f"{max(outages):.2f} s",
        }

    async def _alone(self, kills):
        """No client is there, the soak included, so only the supervisor can bring the daemon back."""
        for watcher in self.watchers:
            if watcher.process.poll() is None:
                await watcher.reach(len(self.log.events(watcher.run.session)))
                watcher.dismiss()
        await self._top_up()
        await self._kill(kills, attended=False)

    async def _attended(self, kills):
        reviews = [True, False][:kills]
        for merges in reviews:
            await self._kill_review(merges=merges)
        await self._kill(kills - len(reviews), attended=True)
        self.attended_kills += kills

    async def _kill_review(self, *, merges):
        review = Review(
            self.blitz, self._work / f"review-{len(self.reviews)}", merges=merges, files=self._files
        )
        self.reviews.append(review)
        await review.prepare(self._scripts)
        await self._attend()
        self.live_at_kills.append(len(self.log.live()))
        await review.begin(self._timing.random())
        await self.killer.kill(with_git_in=review.folder)
        await self.killer.outwait()
        self._review_faults += await review.faults()

    async def _kill(self, kills, *, attended):
        serving = True
        for left in reversed(range(kills)):
            if serving and attended:
                await self._attend()
            # If it is not serving, this spans its start-up and its recovery of runs.
            await asyncio.sleep(self._timing.uniform(0, 1.5))
            self.live_at_kills.append(len(self.log.live()))
            await self.killer.kill()
            if serving := self._timing.random() > 0.3 or not left:
                await self.killer.outwait()

    async def _attend(self):
        await self._top_up()
        watched = {each.run.id for each in self.watchers if not each.dismissed}
        for run in self.log.live():
            if run.id not in watched:
                output = self._work / f"client-{len(self.watchers)}.jsonl"
                self.watchers.append(Watcher(self.blitz, run, output))
        for watcher in self.watchers:
            await watcher.reach(1)
        await self._approve()

    async def _top_up(self):
        for _ in range(self._size - len(self.log.live())):
            run = await workload.start_run(
                self.blitz, self._scripts, len(self.started), self._content, self._rounds
            )
            self.started.append(run.id)

    def _requests(self):
        return [request for (request,) in self.log.query("SELECT id FROM requests WHERE outcome IS NULL")]

    async def _approve(self):
        for request in self._requests():
            await self.blitz.answer(request)

    async def _finish(self):
        while self.log.live():
            await until(lambda: self._requests() or not self.log.live(), "the runs to end")
            await self._approve()
        await until(lambda: all(each.process.poll() is not None for each in self.watchers), "the clients")

    def _faults(self):
        reviewed = {review.run.id for review in self.reviews}
        runs = {
            run.id: run for run in self.log.runs("root IS NULL AND id GLOB 'run-*'") if run.id not in reviewed
        }
        if sorted(runs) != sorted(self.started):
            yield f"the runs are {sorted(runs)}, not {sorted(self.started)}"
        for run in runs.values():
            yield from audit.faults_of_run(self.log, run, self.log.runs(f"root = '{run.id}'"))
        for watcher in self.watchers:
            yield from audit.faults_of_watcher(self.log, watcher)
        homes = (self._work, self.blitz.home.root)
        inside = {
            process
            for process in psutil.process_iter(["cwd"])
            if any(Path(process.info["cwd"] or "/").is_relative_to(each) for each in homes)
        }
        for orphan in filter(is_alive, self.killer.offspring | inside):
            yield f"an orphan lives: {orphan.pid} {orphan.cmdline()}"
        if (verdict := self.log.query("PRAGMA integrity_check")) != [("ok",)]:
            yield f"the database is damaged: {verdict}"


@click.command()
@click.option("--runs", default=20, show_default=True)
@click.option("--kills", default=200, show_default=True, type=click.IntRange(2))
@click.option("--seed", default=1, show_default=True)
@click.option("--files", default=4000, show_default=True, help="For each merge and undo to write.")
def main(runs, kills, seed, files):
    folder = Path(tempfile.mkdtemp(prefix="blitz-soak-")).resolve()
    click.echo(f"Seed {seed}. The home, the repositories and the clients' output are kept in {folder}.")
    soak = Soak(folder, runs=runs, seed=seed, rounds=4, files=files)
    faults = asyncio.run(soak.run(kills))
    for name, value in {**soak.figures(), "faults": len(faults)}.items():
        click.echo(f"{name:28}{value}")
    click.echo("\n".join(faults))
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
