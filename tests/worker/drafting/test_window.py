"""The head's window."""

import pytest
from support import tiny
from support.engines import assert_mixed_drafting, ids, prompt, request, running

from paceline.native.context import Context


@pytest.fixture(scope="module", params=[tiny.dense, tiny.hybrid])
def long(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiny, "CONTEXT", 16384)
        return request.param(tmp_path_factory.mktemp("model") / "long.gguf")


def windowed(model, **settings):
    return running(
        model, **{"slots": 2, "context_size": 16384, "draft_fixed": True, "draft_window": 100} | settings
    )


def test_each_slot_is_cut_from_its_own_first_position_and_only_in_its_own_batch(long):
    with windowed(long, slots=3) as engine:
        head = engine.loaded.speculator.drafter.context
        engine.answer(request(prompt(2, 50), 9, slot=2))
        untouched = head.positions(2)
        tickets = [engine.submit(request(prompt(s, n), 400, slot=s)) for s, n in enumerate((5000, 500))]
        while not all(len(ticket.tokens) > 9 for ticket in tickets):
            engine.step()
        for _ in range(10):
            firsts = [head.positions(slot).stop for slot in range(2)]
            engine.step()
            assert [head.positions(slot).start for slot in range(2)] == [first - 100 for first in firsts]
        assert (head.positions(2), untouched.start) == (untouched, 0)


def test_another_slots_long_run_changes_nothing(long):
    results = []
    for intrudes in (False, True):
        with windowed(long) as engine:
            first = engine.answer(request(prompt(1, 60), 30, slot=1))
            if intrudes:
                assert_mixed_drafting(engine.answer(request(prompt(0, 1500), 300, slot=0)))
            second = engine.answer(request((*prompt(1, 60), *ids(first), 5), 60, slot=1))
        assert_mixed_drafting(second)
        usage = second.outcome.usage
        results.append((ids(second), usage.n_cached, usage.n_drafted, usage.accepted_by_position))
    assert results[0] == results[1]
    assert results[0][1] >= 89


def test_the_heads_memory_and_work_are_the_same_at_any_depth(long, monkeypatch):
    fed, launch = [], Context.launch

    def spy(self, batch):
        fed.extend(len(entry.hidden) for entry in batch)
        return launch(self, batch)

    results = set()
    for depth in (200, 8000):
        with windowed(long, context_size=2 * depth + 1000) as engine, monkeypatch.context() as patch:
            fed.clear()
            patch.setattr(Context, "launch", spy)
            engine.answer(request(prompt(0, depth), 3))
            head = engine.loaded.speculator.drafter.context
            results.add((head.n_cells, len(head.positions(0)), sum(fed)))
    ((n_cells, n_held, n_fed),) = results
    assert n_cells == 512
    assert 100 <= n_held <= n_fed < 105


def test_slots_past_the_depth_limit_stay_out_of_a_cache_that_is_sized_for_it(long):
    with windowed(long, slots=3, draft_window=0, draft_max_depth=200) as engine:
        head = engine.loaded.speculator.drafter.context
        *deep, shallow = engine.answer_all([request(prompt(n, n), 100) for n in (3000, 2000, 20)])
        assert head.n_cells <= 1024
        assert [len(head.positions(answer.admission.slot)) for answer in deep] == [0, 0]
    assert [answer.outcome.usage.n_drafted for answer in deep] == [0, 0]
    assert_mixed_drafting(shallow)
