"""The estimate of what drafting gains, on a machine where only passes and picks cost, at known prices."""

import pytest
from support.engines import prompt, request, running

from paceline.core.requests import Speculation
from paceline.native.context import Context
from paceline.worker.engine.job import Job

NO_DRAFTS = Speculation(n_max=0)


@pytest.fixture
def clock(monkeypatch, tmp_path):
    """The target's pass takes 10 ms and 1 ms for each row, the head's a tenth of that, and a pick 3 ms."""
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    seconds, contexts, launch, pick = [0.0], [], Context.launch, Job._pick

    def timed_pick(self, logits):
        seconds[0] += 0.003
        return pick(self, logits)

    def timed_launch(self, batch, *rest, **named):
        contexts.append(self)
        ms = 10 + sum(len(entry.tokens) for entry in batch)
        seconds[0] += ms / (1000 if self is contexts[0] else 10_000)
        return launch(self, batch, *rest, **named)

    monkeypatch.setattr(Context, "launch", timed_launch)
    monkeypatch.setattr(Job, "_pick", timed_pick)
    return lambda: seconds[0]


@pytest.mark.parametrize("n_streams", [1, 2])
def test_the_estimate_agrees_with_timing_the_same_answers_without_drafts(models, clock, n_streams):
    with running(models["single"], slots=n_streams, row_ms=None, clock=clock) as engine:

        def timed(**fields):
            started = clock()
            answers = engine.answer_all([request(prompt(0, 4), 300, **fields)] * n_streams)
            return clock() - started, answers[0].outcome.usage

        (drafted_s, drafted), (plain_s, plain) = timed(), timed(speculation=NO_DRAFTS)
    assert drafted.n_accepted and plain_s / drafted_s > 1.08
    assert drafted.gain.speedup == pytest.approx(plain_s / drafted_s, rel=0.03)
    assert plain.gain.speedup == 1


@pytest.mark.parametrize("settings", [{"draft_fixed": True}, {"drafters": ()}], ids=str)
def test_there_is_no_estimate_without_the_planner(models, settings):
    with running(models["single"], **settings) as engine:
        assert engine.answer(request(prompt(0, 4))).outcome.usage.gain.speedup is None
