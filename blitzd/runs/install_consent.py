"""Whether a project's installs may use the network. They run its scripts, so a person is asked, once."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from blitz.paths import Home
from blitz.words import Reason, Verdict
from blitzd.core.errors import RefusedError
from blitzd.core.interfaces import Preview
from blitzd.runs.inbox import Inbox, InboxPerson
from blitzd.settings.trust import TrustFile

_WHY = "the project's packages need {}, and it is not trusted. A yes holds for all of its worktrees"


@dataclass(frozen=True)
class _Question:
    person: InboxPerson
    answer: asyncio.Future[bool | None]
    """Whether the install may go ahead. None if the run that asked was stopped first."""


class InstallConsent:
    def __init__(self, home: Home, inbox: Inbox) -> None:
        self._home = home
        self._inbox = inbox
        self._open: dict[Path, _Question] = {}

    async def ask(self, workspace: Path, command: str, person: InboxPerson, *, sandboxed: bool) -> bool:
        """Runs that come while the question is open share its answer."""
        while other := self._open.get(workspace):
            await person.run.activity.wait(Reason.APPROVAL, asyncio.shield(other.answer))
            if (answer := other.answer.result()) is not None:
                return answer
        self._open[workspace] = question = _Question(person, asyncio.get_running_loop().create_future())
        answer = None
        try:
            why = _WHY.format("the network" if sandboxed else "an install, which has no sandbox here")
            with suppress(RefusedError):
                answer = (await person.approve(Preview(command, "command"), why, [])).verdict == Verdict.ALLOW
            if answer:
                TrustFile(self._home, workspace).allow_installs()
            return bool(answer)
        finally:
            del self._open[workspace]
            question.answer.set_result(answer)

    def project_trusted(self, workspace: Path) -> None:
        """`blitz trust` answers the question too."""
        if question := self._open.get(workspace):
            for request in list(question.person.run.session.journal.records.open_requests):
                self._inbox.approve(request)
