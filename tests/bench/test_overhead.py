"""`make bench-overhead`."""

from benchmarks.overhead import Session


def test_the_made_up_history_has_long_and_distinct_results():
    session = Session("chat")
    session.grow(200)
    assert len(session.system) > 10_000
    assert min(len(step.result) for step in session.steps) > 1400
    assert len({step.result[-100:] for step in session.steps}) == 200
