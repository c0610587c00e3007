"""One recovered run, from where an earlier daemon left it to where its errand takes over."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from blitz.errors import BlitzError
from blitz.text import one_line
from blitz.v1.events_pb2 import RunEnded
from blitz.words import Reason, State
from blitzd.core.errors import RunEndError
from blitzd.core.model import Source
from blitzd.core.wallet import Wallet
from blitzd.mcp.names import PREFIX, covers, is_mcp
from blitzd.runs.admission import Admission
from blitzd.runs.errand import Errand
from blitzd.runs.inbox import Inbox
from blitzd.runs.opening import notices
from blitzd.runs.orders import Order
from blitzd.runs.papers import Papers
from blitzd.runs.probation import Probation
from blitzd.runs.rekeying import lack_notice, regain
from blitzd.runs.runner import Runner
from blitzd.runs.setup import Setup
from blitzd.settings.keys import KeyStore
from blitzd.system.place import require_root
from blitzd.tools.equipment import lacks_among
from blitzd.tools.registry import OPTIONAL


@dataclass(frozen=True)
class Means:
    admission: Admission
    inbox: Inbox
    wallet: Wallet
    keys: KeyStore
    probation: Probation


@dataclass
class Revival:
    runner: Runner
    order: Order
    papers: Papers
    strikes: int
    means: Means
    _errand: Errand | None = None

    async def work(self) -> RunEnded:
        self._errand = self._errand or await self._revive()
        return await self._errand.work()

    async def _revive(self) -> Errand:
        runner, papers, means = self.runner, self.papers, self.means
        with means.wallet.claim({each.fingerprint for each in (*papers.needs, *papers.spares)}) as claim:
            # The answer is logged, and the call that asked finds it there.
            for request in list(runner.log.journal.records.open_requests):
                await means.inbox.attend(request, runner.log, runner.activity)
            self._require_workspace()
            regained = await regain(papers.needs, papers.spares, claim, means.keys, self._wait_for)
        if lost := [name for name in papers.lost if name not in regained]:
            told = f"Secrets are not stored, so this run's commands no longer have {', '.join(lost)}."
            runner.log.append(*notices([told]))
        async with means.probation.trial(runner.post, suspect=self.strikes > 0):
            setup = await self._prepare(regained)
            errand = means.admission.scheduler.errand(runner, setup, means.admission.start_task)
            if runner.log.run.reason == Reason.CREDENTIALS:
                errand.begin()
        return errand

    def _require_workspace(self) -> None:
        require_root(self.order.shell.workspace)
        post = self.runner.post
        # Rebuilt from its branch, it would lack what the model believes that it has written there.
        if post.run.worktree and post.run.turns and post.session.memory.has_run:
            require_root(Path(post.run.worktree))

    def _wait_for(self, lacking: Sequence[Source]) -> None:
        log = self.runner.log
        if log.run.reason != Reason.CREDENTIALS:
            log.append(*notices([lack_notice(log.id, lacking)]))
            self.runner.activity.pause(Reason.CREDENTIALS)

    async def _prepare(self, regained: dict[str, str]) -> Setup:
        session, shell = self.runner.post.session, self.order.shell
        order = replace(self.order, shell=replace(shell, env={**shell.env, **regained}))
        try:
            setup = await self.means.admission.preparer.prepare(order, "", session.memory.chosen)
        except BlitzError as error:
            message = f"it can't go on after the daemon's restart: {error}"
            raise RunEndError(State.FAILED, Reason.SETUP, message) from error
        # Settings and upgrades add tools, which the model has not been told of.
        offered = {spec.name for spec in session.transcript.system.tools}
        defined = [PREFIX + server.name for server in setup.servers]
        if lost := sorted(name for name in offered if is_mcp(name) and not covers(defined, name)):
            why = "Their MCP server is no longer defined, or needs a secret that is not at hand."
            self.runner.log.append(
                *notices([f"The run goes on without {one_line(', '.join(lost), 200)}. {why}"])
            )
        lacking = lacks_among((tool for tool in OPTIONAL if tool.name in offered), setup.circumstances)
        if lacking:
            self.runner.log.append(
                *notices([f"The run goes on without {names}: {lack}" for lack, names in lacking.items()])
            )
        return replace(setup, tools=[tool for tool in setup.tools if tool.name in offered])
