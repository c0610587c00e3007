"""Putting one run's loop together."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from blitz.v1.events_pb2 import ToolStarted
from blitzd.agent.asking import Asker
from blitzd.agent.calls import Toolbox
from blitzd.agent.clearance import Clearance
from blitzd.agent.compaction import Compactor
from blitzd.agent.loop import Loop
from blitzd.agent.review import Reviewer
from blitzd.core.pace import Pace
from blitzd.core.person import Person
from blitzd.core.team import Team
from blitzd.runs.ground import Ground
from blitzd.runs.meter import RunMeter
from blitzd.runs.posts import Post
from blitzd.runs.purse import RunPurse
from blitzd.runs.setup import Setup
from blitzd.store.journal import RunLog
from blitzd.system.snapshots.store import Snapshots


@dataclass(frozen=True)
class Services:
    """What the daemon lends to one run's loop."""

    meter: RunMeter
    pace: Pace
    team: Team
    person_for: Callable[[ToolStarted], Person]
    snapshots: Snapshots


def assemble_loop(post: Post, log: RunLog, setup: Setup, services: Services, ground: Ground) -> Loop:
    session, transcript = post.session, post.session.transcript
    place = replace(ground.place, kit=ground.place.kit.adding(RunPurse(post, log, services.meter.budget)))
    outwaits = post.root.run.background or (post.run.background and not setup.order.no_input)
    asker = Asker(log, services.meter, services.pace, setup.settings.blitz.max_retries, outwaits)
    # A person can stand in for the reviewer, so it is not worth a long wait. And it is to hear what
    # the person wrote, which in a task is not the prompt.
    hasty = replace(asker, max_retries=min(asker.max_retries, 1), outwaits=False)
    reviewer = Reviewer(setup.reviewer, hasty, post.root.session.transcript)
    clearance = Clearance(log, place, services.team, ground.gate, session.memory.remembered, reviewer)
    compactor = Compactor(log, transcript, asker, setup.model.info, setup.summarizer)
    snapshots = services.snapshots.of(place.root, place.env, setup.settings.undo)
    toolbox = Toolbox(log, transcript, setup.tools, clearance, services.person_for, snapshots, services.pace)
    return Loop(log, transcript, setup.model, asker, compactor, toolbox)
