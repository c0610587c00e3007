"""Putting one run's loop together."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from blitz.v1.events_pb2 import ToolStarted
from blitzd.agent.asking import Asker
from blitzd.agent.calls import Toolbox
from blitzd.agent.clearance import Clearance
from blitzd.agent.compaction import Compactor
from blitzd.agent.loop import Loop
from blitzd.agent.review import Reviewer
from blitzd.core.meter import Meter
from blitzd.core.person import Person
from blitzd.core.team import Team
from blitzd.runs.posts import Post
from blitzd.runs.setup import Setup
from blitzd.store.journal import RunLog
from blitzd.system.outputs import Outputs
from blitzd.system.place import Place
from blitzd.system.sandbox.sandbox import Sandbox


def assemble_loop(
    post: Post,
    log: RunLog,
    setup: Setup,
    meter: Meter,
    team: Team,
    person_for: Callable[[ToolStarted], Person],
) -> Loop:
    session, gate, backend = post.session, setup.confinement.gate, setup.confinement.backend
    transcript, outputs = session.transcript, session.folder / "outputs"
    gate = replace(gate, bounds=replace(gate.bounds, readable=[*gate.bounds.readable, outputs]))
    place = Place(
        root=Path(log.run.workspace),
        env=setup.command_env,
        outputs=Outputs(outputs),
        processes=session.processes,
        seen=session.memory.seen,
        shell_timeout=setup.settings.tools.shell_timeout,
        sandbox=Sandbox(backend, gate.bounds.walls, session.enclosure) if backend else None,
    )
    asker = Asker(log, meter, setup.settings.blitz.max_retries)
    # A person can stand in for the reviewer, so it is not worth a long wait. And it is to hear what
    # the person wrote, which in a task is not the prompt.
    hasty = replace(asker, max_retries=min(asker.max_retries, 1))
    reviewer = Reviewer(setup.reviewer, hasty, post.root.session.transcript)
    clearance = Clearance(log, place, team, gate, session.memory.remembered, reviewer)
    compactor = Compactor(log, transcript, asker, setup.model.info, setup.summarizer)
    return Loop(
        log, transcript, setup.model, asker, compactor, Toolbox(log, setup.tools, clearance, person_for)
    )
