import math
from copy import deepcopy

import pytest

from blitz.errors import UsageError
from blitz.v1.run_service_pb2 import NewWorktree, StartRunRequest
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Check, Choices, Limits, Run
from blitz.words import Mode, Reason
from blitzd.runs.spec import for_follow_up, for_prompt, for_resume, limits_for
from blitzd.sessions.folds import RunProgress, SessionConfig
from blitzd.settings.schema import General


def test_a_prompts_spec_has_each_field_that_it_shares_with_the_request():
    shared = {
        "choices": Choices(model="test/m"),
        "limits": Limits(max_turns=3),
        "no_input": True,
        "after": "run-1",
        "check": Check(command="pytest"),
    }

    assert for_prompt(StartRunRequest(prompt="go", **shared)) == RunSpec(default_mode=Mode.DEFAULT, **shared)


@pytest.mark.parametrize("asked", [{"background": True}, {"worktree": NewWorktree()}, {"best_of": 2}])
def test_a_run_in_the_background_or_a_worktree_accepts_edits(asked):
    assert for_prompt(StartRunRequest(**asked)).default_mode == Mode.ACCEPT_EDITS


def test_best_of_gets_a_worktree_and_keeps_one_that_is_named():
    named = StartRunRequest(best_of=10, worktree=NewWorktree(name="job"))

    assert for_prompt(StartRunRequest(best_of=2, models=["a", "b"])).HasField("worktree")
    assert for_prompt(named).worktree.name == "job"


def test_a_compaction_is_of_a_named_session():
    assert for_prompt(StartRunRequest(compact=True, session="s-1")).compact


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"check": Check(command=" ")}, "the check is empty"),
        ({"best_of": 1}, "from 2 to 10"),
        ({"best_of": 11}, "from 2 to 10"),
        ({"best_of": 2, "models": ["a", "b", "c"]}, "no fewer than the models"),
        ({"compact": True}, "a compaction"),
        ({"compact": True, "session": "s-1", "worktree": NewWorktree()}, "a compaction"),
    ],
)
def test_a_prompt_that_makes_no_sense_is_refused(asked, words):
    with pytest.raises(UsageError, match=words):
        for_prompt(StartRunRequest(**asked))


@pytest.mark.parametrize(("last", "mode"), [(Mode.PLAN, Mode.PLAN), ("", Mode.DEFAULT)])
def test_a_follow_up_has_the_last_runs_mode_and_the_limits_that_it_is_not_given(last, mode):
    asked = RunSpec(limits=Limits(max_turns=9), default_mode=Mode.DEFAULT, interactive=True)
    progress = RunProgress(granted=Limits(max_turns=3, max_cost_usd=2))
    before = deepcopy((asked, progress))

    spec = for_follow_up(asked, SessionConfig(mode=last), progress)

    assert spec == RunSpec(limits=Limits(max_turns=9, max_cost_usd=2), default_mode=mode, interactive=True)
    assert (asked, progress) == before


def resumed(original=None, *, asked=None, granted=None, after_is_live=False, **run):
    return for_resume(
        original or RunSpec(),
        RunSpec(limits=asked),
        Run(id="run-1", **run),
        Limits(**granted or {}),
        after_is_live=after_is_live,
    )


def test_a_resume_keeps_the_work_that_was_asked_for_but_not_who_attended_it():
    work = {"check": Check(command="pytest"), "worktree": NewWorktree(name="job"), "worker": "tidy"}
    attendance = {"background": True, "no_input": True, "interactive": True, "awaited": True}
    original = RunSpec(choices=Choices(model="old/m"), limits=Limits(max_turns=1), **attendance, **work)
    before, choices = deepcopy(original), Choices(agent="qa")
    run = Run(id="run-1", permission_mode=Mode.PLAN, limits=Limits(max_turns=5))

    spec = for_resume(original, RunSpec(choices=choices), run, Limits(), after_is_live=False)

    assert spec == RunSpec(choices=choices, limits=run.limits, default_mode=Mode.PLAN, **work)
    assert original == before


@pytest.mark.parametrize(
    ("run", "waits"),
    [
        ({}, True),
        ({"turns": 1}, False),
        ({"reason": Reason.DEPENDENCY}, False),
        ({"reason": Reason.DEPENDENCY, "after_is_live": True}, True),
    ],
)
def test_a_resumed_run_waits_again_unless_it_has_begun_or_was_told_of_the_failure(run, waits):
    spec = resumed(RunSpec(after="run-0"), limits=Limits(max_turns=5), **run)

    assert spec.HasField("after") == waits


@pytest.mark.parametrize(
    ("run", "turns", "seconds"),
    [
        ({"turns": 9, "worked_seconds": 119}, 10, 120),
        ({"turns": 10}, 15, 120),
        ({"worked_seconds": 130}, 10, 190),
        ({"worked_seconds": 119, "reason": Reason.TIMEOUT}, 10, 179),
        ({"turns": 10, "worked_seconds": 130, "asked": Limits(max_turns=11, timeout_seconds=131)}, 11, 131),
    ],
)
def test_a_limit_that_is_used_up_is_granted_once_more_unless_another_is_given(run, turns, seconds):
    granted = {"max_turns": 5, "timeout_seconds": 60}

    spec = resumed(granted=granted, limits=Limits(max_turns=10, timeout_seconds=120), **run)

    assert spec.limits == Limits(max_turns=turns, timeout_seconds=seconds)


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"turns": 4, "asked": Limits(max_turns=4)}, "run-1 has already taken 4 turns"),
        ({"worked_seconds": 60, "asked": Limits(timeout_seconds=60)}, "Give a longer --timeout"),
        ({"capped_by": "run-1"}, r"run-1 met its cost cap of \$2\."),
    ],
)
def test_a_resume_with_no_room_to_go_on_is_refused(run, words):
    with pytest.raises(UsageError, match=words):
        resumed(limits=Limits(max_turns=10, max_cost_usd=2), **run)


def test_a_capped_run_goes_on_with_a_new_cap_or_if_the_cap_was_anothers():
    limits = Limits(max_cost_usd=2)

    assert resumed(limits=limits, capped_by="run-1", asked=Limits(max_cost_usd=3)).limits.max_cost_usd == 3
    assert resumed(limits=limits, capped_by="run-0").limits == limits


def test_settings_fill_in_the_limits_and_only_a_background_run_gets_their_timeout():
    settings = General(max_turns=7, background_run_timeout=60)
    given = Limits(max_turns=2, timeout_seconds=5, max_cost_usd=1)

    assert limits_for(RunSpec(), settings) == Limits(max_turns=7)
    assert limits_for(RunSpec(background=True), settings) == Limits(max_turns=7, timeout_seconds=60)
    assert limits_for(RunSpec(background=True, limits=given), settings) == given


@pytest.mark.parametrize(
    ("limit", "flag"),
    [
        ({"max_turns": 0}, "--max-turns"),
        ({"timeout_seconds": -1}, "--timeout"),
        ({"timeout_seconds": math.inf}, "--timeout"),
        ({"max_cost_usd": math.nan}, "--max-cost-usd"),
    ],
)
def test_a_limit_must_be_a_positive_number(limit, flag):
    with pytest.raises(UsageError, match=f"^{flag} must be more than 0"):
        limits_for(RunSpec(limits=Limits(**limit)), General())
