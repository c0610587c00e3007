"""A resumed run is the run that was asked for."""

from pathlib import Path

from blitz.v1.run_service_pb2 import NewWorktree
from tests.support.replies import hang, say


async def after_a_stopped_run(blitz, model, **asked):
    """A run that failed before it began, since the run that it was to follow was stopped."""
    blitz.write("cart", "one\n")
    blitz.commit_all()
    blitz.write("cart", "my edit\n")
    model.script(hang())
    first = await blitz.start()
    await model.until_requests(1)
    run = await blitz.start(after=first.id, **asked)
    await blitz.stop(first.id)
    assert (await blitz.end(run.id)).reason == "dependency"
    return run


async def test_a_resume_keeps_include_changes(blitz, model):
    run = await after_a_stopped_run(blitz, model, worktree=NewWorktree(include_changes=True))
    model.script(say("Done."))

    resumed = await blitz.resume(run.id)

    assert (resumed.state, Path(resumed.worktree, "cart").read_text()) == ("done", "my edit\n")


async def test_a_best_of_that_ended_before_its_attempts_resumes_with_its_models(blitz, model):
    worktree = NewWorktree(name="try", include_changes=True)
    run = await after_a_stopped_run(blitz, model, best_of=2, models=["test/a", "test/b"], worktree=worktree)
    model.respond(lambda _: say("Done."))

    resumed = await blitz.resume(run.id)

    assert sorted((each.checkout.name, each.model, each.state) for each in resumed.attempts) == [
        ("try-1", "test/a", "done"),
        ("try-2", "test/b", "done"),
    ]
    assert Path(resumed.worktree, "cart").read_text() == "my edit\n"
