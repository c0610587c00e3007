from google.protobuf.timestamp_pb2 import Timestamp

from blitz.v1.events_pb2 import Event, RunStateChanged
from blitzd.runs.memory import Memory


def test_working_time_leaves_out_the_queue_and_waits_for_a_person():
    memory = Memory()

    for second, state, reason in [
        (0, "queued", None),
        (100, "running", None),
        (101, "waiting", "approval"),
        (500, "running", None),
        (502, "waiting", "provider"),
        (506, "waiting", "question"),
        (900, "queued", None),
    ]:
        change = RunStateChanged(state=state, reason=reason)
        memory.apply(Event(time=Timestamp(seconds=second), run_state_changed=change))

    assert memory.worked_seconds == 1 + 2 + 4
