"""The planner in the real engine: limits, copies, collapse and calibration."""

import json
import logging
from itertools import count, groupby

import numpy as np
import pytest
from support import tiny
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running

from paceline.core.events import Plan, Reason
from paceline.core.requests import Speculation
from paceline.native.kernels import flat_kernels
from paceline.native.passes import Candidates
from paceline.worker.drafting.stepwise import StepwiseDrafter
from paceline.worker.sampling.sampler import Sampler

FREE = {"row_ms": 0.001, "step_ms": 0.001}
LOOP = {"logit_bias": ((97, 30), (98, 30), (99, 30))}  # three tokens, so the text soon repeats
RESTED = Plan(0, Reason.DOES_NOT_PAY)


def plans(engine, *requests):
    """For each request, the depth and plan of each of its rounds."""
    tickets = [engine.submit(one) for one in requests]
    rounds = [[] for _ in tickets]
    while engine.engine.has_work:
        before = [(len(ticket.tokens), ticket.outcome) for ticket in tickets]
        planned = engine.step().plans
        for ticket, seen, (n_tokens, outcome) in zip(tickets, rounds, before, strict=True):
            if n_tokens and not outcome:
                seen.append((len(ticket.request.prompt) + n_tokens, planned.get(ticket.id, RESTED)))
    return rounds


def lengths(rounds):
    return {plan.length for _, plan in rounds}


@pytest.mark.skipif(not flat_kernels().instruction_sets, reason="exact mode needs flat kernels")
@pytest.mark.parametrize("temperature", [0, 1.2])
@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_a_seed_gives_the_same_bits_under_any_plan(models, name, temperature):
    sampling = {"temperature": temperature, "presence_penalty": 0.5}
    asked = [request(prompt(n, n), 60, sampling=sampling, top_logprobs=tiny.N_VOCAB) for n in (9, 70)]
    ways = [
        {"drafters": ()}, FREE | {"draft_max": 15}, {"step_ms": 0.3}, {"row_ms": None}, {"draft_window": 8},
        {"draft_vocabulary": 230}, {"head": models["headless"]}, {"drafters": ("copies",), **FREE},
    ]  # fmt: skip
    results, counters = [], set()
    for settings in ways:
        with running(models[name], slots=2, **settings) as engine:
            answers = engine.answer_all(asked, stagger=2)
        results.append([(ids(answer), distributions(answer).tobytes()) for answer in answers])
        counters.add(tuple(answer.outcome.usage.n_drafted for answer in answers))
    assert all(result == results[0] for result in results)
    assert len(counters) >= 5


def test_dear_rows_or_steps_shorten_drafts_to_nothing(models):
    drafted = []
    for costs in (FREE, {"row_ms": 0.2}, {"row_ms": 3, "step_ms": 3}):
        with running(models["single"], drafters=("head",), **costs) as engine:
            (rounds,) = plans(engine, request(prompt(0, 10), 200))
        drafted.append(np.mean([plan.length for _, plan in rounds]))
    assert drafted[0] > 2 * drafted[1] > drafted[2]
    assert sum(plan.length for _, plan in rounds) <= 2  # Those are trials.
    assert rounds[0][1].reason is Reason.DOES_NOT_PAY


@pytest.mark.parametrize("drafters", [("head",), ("copies",), ("model",), ("head", "copies")])
def test_every_drafter_obeys_each_slots_cap(models, drafters):
    head = models["headless"] if "model" in drafters else None
    asked = [request(prompt(0, 10), 90, sampling=LOOP, speculation=Speculation(n_max=n)) for n in (0, 2, 99)]
    costless = {"row_ms": 0, "step_ms": 0}
    with running(models["single"], slots=3, drafters=drafters, head=head, draft_max=5, **costless) as engine:
        assert [max(lengths(rounds)) for rounds in plans(engine, *asked)] == [0, 2, 5]
        assert ids(engine.tickets[0]) == ids(engine.tickets[1]) == ids(engine.tickets[2])


@pytest.mark.parametrize("by_request", [False, True])
def test_n_min_and_p_min(models, by_request):
    def drafted(n_min=None, p_min=None):
        flags = {} if by_request else {"draft_min": n_min or 0, "draft_min_confidence": p_min or 0}
        wish = Speculation(None, n_min, p_min) if by_request else Speculation()
        with running(models["single"], draft_max=6, drafters=("head",), **flags) as engine:
            return [
                plan.length for _, plan in plans(engine, request(prompt(0, 10), 200, speculation=wish))[0]
            ]

    assert {1, 2} & set(free := drafted())
    assert min(set(drafted(n_min=3)) - {0}) == 3
    assert 0 < np.mean(drafted(p_min=0.4)) < np.mean(free) / 2


@pytest.mark.parametrize("tail", [0, 1, 5])
@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_the_tail_cap_and_the_depth_limit(models, name, tail):
    settings = {"draft_max": 2, "tail_max": tail, "tail_depth": 40, "draft_max_depth": 80}
    with running(models[name], draft_fixed=True, **settings) as engine:
        (rounds,) = plans(engine, request(prompt(0, 10), 120))
    assert all(plan.length == (2 if depth < 40 else tail if depth <= 80 else 0) for depth, plan in rounds)
    assert rounds[-1][1].reason is Reason.LIMITED


@pytest.mark.parametrize(
    ("name", "settings", "longest"), [("headless", {}, 15), ("hybrid", {"draft_max": 6}, 6)]
)
def test_repeated_text_gets_long_copies(models, name, settings, longest):
    with running(models[name], step_ms=5, **settings) as engine:
        (rounds,) = plans(engine, request(prompt(0, 10), 300, sampling={"logit_bias": ((97, 99),)}))
    assert (longest, Reason.REPEATING) in {plan[:2] for _, plan in rounds}
    assert len(rounds) < 300 / longest + 10


def test_no_request_copies_from_another(models):
    """The second has the first's answer to give, in the same slot and beside it."""
    asked = request(prompt(0, 10), 60, sampling={"temperature": 2, "repeat_penalty": 5})
    with running(models["headless"], slots=2, draft_fixed=True) as engine:
        first = engine.answer(asked)
        knowing = request(prompt(0, 10) + tuple(ids(first)) + prompt(0, 10), 60)
        _, again = engine.answer_all([knowing, asked], stagger=2)
    assert engine.tickets[1].outcome.usage.n_drafted
    assert (ids(again), again.outcome.usage.n_drafted) == (ids(first), first.outcome.usage.n_drafted)


def test_a_collapse_is_logged_once_costs_little_and_passes(models, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    with running(models["single"], context_size=2048, drafters=("head",)) as engine:
        ticket = engine.submit(request(prompt(0, 10), 2000, sampling={"temperature": 0.8}))
        states, steps = [], []

        def run(n_rounds):
            states.extend(engine.step().collapsed for _ in range(n_rounds))

        def sure_and_wrong(drafter, output):
            steps.append(len(ticket.tokens))
            return Candidates([tiny.TOKENS.index("<|im_start|>")], [0.0])

        run(50)
        with monkeypatch.context() as patch:
            patch.setattr(StepwiseDrafter, "candidates", sure_and_wrong)
            run(50)
            assert (states[-1], ticket.plan[:2]) == (True, (0, Reason.COLLAPSED))
            steps.clear()
            run(300)
            assert 5 < len(steps) < 40
        run(700)
        assert [state for state, _ in groupby(states)] == [False, True, False]
        engine.finish()
    assert caplog.text.count("acceptance has collapsed") == caplog.text.count("acceptance is back") == 1
    assert ticket.outcome.usage.n_accepted > 200


def test_counters_do_not_depend_on_the_context_size(models, tmp_path, monkeypatch):
    """The sizes of llama.cpp issue 23658, where acceptance swung from 78% to none."""
    monkeypatch.setattr(tiny, "CONTEXT", 32768)
    model, results = tiny.hybrid(tmp_path / "long.gguf"), set()
    for size in (
        4096,
        8192,
        10240,
        11776,
        12000,
        12032,
        12288,
        12544,
        12800,
        13312,
        14336,
        17024,
        17280,
        18432,
    ):
        settings = {"key_type": "q8_0", "value_type": "q8_0", "draft_max": 2}
        with running(model, context_size=size, draft_fixed=True, **settings) as engine:
            assert engine.info.slot_context >= size
            assert_mixed_drafting(answer := engine.answer(request(prompt(0, 300), 128)))
        results.add((*ids(answer), answer.outcome.usage.n_drafted, answer.outcome.usage.accepted_by_position))
    assert len(results) == 1


def calibrates(model, caplog, clock=None):
    """By default every reading of the clock is a millisecond after the last, as on a very quiet machine."""
    caplog.clear()
    caplog.set_level(logging.INFO)
    with running(
        model, row_ms=None, draft_vocabulary=230, clock=clock or count(step=1e-3).__next__
    ) as engine:
        assert len(engine.answer(request(prompt(0, 10))).tokens) == 40
    return "Measuring" in caplog.text


def with_load(stored, **changes):
    return json.dumps(stored | {"loads": [stored["loads"][0] | changes]})


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: "",
        lambda stored: "[]",
        lambda stored: json.dumps(stored)[:50],
        lambda stored: json.dumps(stored | {"format": 1}),
        lambda stored: json.dumps(stored | {"loads": []}),
        lambda stored: json.dumps(stored | {"switch": np.nan}),
        lambda stored: json.dumps(stored | {"acceptance": {"first step": [3, 2]}}),
        lambda stored: json.dumps(stored | {"acceptance": {"unknown": [1, 2]}}),
        lambda stored: with_load(stored, verify=[1, 2]),
        lambda stored: with_load(stored, verify=[0] * 16),
        lambda stored: with_load(stored, propose=[-1] * 16),
        lambda stored: with_load(stored, load=[0, 0, 0]),
    ],
)
def test_costs_are_kept_and_a_bad_file_is_measured_again(models, tmp_path, monkeypatch, caplog, damage):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    assert [calibrates(models["single"], caplog) for _ in range(2)] == [True, False]
    (path,) = tmp_path.glob("derived/*/costs-*")
    path.write_text(damage(json.loads(path.read_text())))
    assert [calibrates(models["single"], caplog) for _ in range(2)] == [True, False]


def test_a_disturbed_calibration_is_not_stored(models, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    erratic = iter(np.cumsum(10 ** np.random.default_rng(0).uniform(-4, -2, 10_000)).tolist())
    assert calibrates(models["single"], caplog, erratic.__next__)
    assert ("too busy" in caplog.text, list(tmp_path.glob("derived/*/costs-*"))) == (True, [])
    assert [calibrates(models["single"], caplog) for _ in range(2)] == [True, False]


def test_each_loads_prices_and_the_acceptance_outlast_a_restart(models, tmp_path, monkeypatch):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    settings = {"slots": 2, "row_ms": None, "clock": count(step=1e-3).__next__}
    with running(models["single"], **settings) as engine:
        engine.answer_all([request(prompt(n, 10), 100) for n in range(2)])
        before = engine.loaded.speculator.planner
        engine.loaded.cost_file.write(before.costs, before.acceptance)
    with running(models["single"], **settings) as engine:
        after = engine.loaded.speculator.planner
    assert before.acceptance.counts()["first step"][1] >= 2
    assert after.acceptance.counts() == before.acceptance.counts()
    assert {load.n_slots for load in after.costs.loads} == {1, 2}
    for load, costs in after.costs.loads.items():
        assert [price.value for price in costs.verify] == before.costs.loads[load].prices().verify


def outcomes_of(engine, monkeypatch):
    outcomes, learn = [], (planner := engine.loaded.speculator.planner).learn
    monkeypatch.setattr(planner, "learn", lambda outcome: (outcomes.append(outcome), learn(outcome)))
    return outcomes


def test_the_planner_is_told_the_tokens_of_a_round_that_shifts_the_context(models, monkeypatch):
    with running(models["single"], context_size=256, context_shift=True) as engine:
        outcomes = outcomes_of(engine, monkeypatch)
        answer = engine.answer(request(prompt(0, 200), 300))
    assert_mixed_drafting(answer)
    assert answer.outcome.truncated
    assert all(1 <= outcome.n_tokens <= 1 + outcome.length for outcome in outcomes)


def test_a_passs_time_is_the_pass_alone(models, monkeypatch):
    now = [0.0]

    def taking(owner, name, seconds):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (now.append(now[-1] + seconds), real(*given))[1])

    with running(models["single"], clock=lambda: now[-1], draft_fixed=True) as engine:
        outcomes, target = outcomes_of(engine, monkeypatch), engine.loaded.target
        for slow in (
            (target, "wait", 8),
            (target, "launch", 1),
            (target, "collect", 2),
            (Sampler, "pick", 4),
        ):
            taking(*slow)
        assert_mixed_drafting(engine.answer(request(prompt(0, 10))))
    assert {outcome.verify_ms for outcome in outcomes} == {3000}


def test_a_model_is_measured_again_only_if_its_content_changes(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "cache"))
    changes = [{}, {}, {"head_gain": -1}, {"window": 32}]
    measured = [calibrates(tiny.dense(tmp_path / "tiny.gguf", **one), caplog) for one in changes]
    assert measured == [True, False, True, True]


def test_a_cache_that_cannot_be_written_is_no_error(models, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()  # permissions would not stop root
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "file" / "cache"))
    assert [calibrates(models["single"], caplog) for _ in range(2)] == [True, True]


def test_a_draft_model_that_is_far_behind_catches_up_over_several_rounds(models):
    """Its recurrent state cannot go back, so a change of text starts it again from nothing."""
    settings = {"head": models["hybrid"], "drafters": ("model",), "draft_fixed": True, "micro_batch_size": 32}
    with running(models["headless"], **settings) as engine:
        engine.answer(request(prompt(0, 300), 5))
        (rounds,) = plans(engine, request(prompt(0, 300)[:-1] + prompt(1, 2), 40))
    assert [plan.length for _, plan in rounds[:12]] == [0] * 8 + [3] * 4


def test_a_trial_waits_for_a_draft_model_that_is_far_behind(models):
    settings = {"head": models["headless"], "drafters": ("model",), "micro_batch_size": 32, "step_ms": 3}
    with running(models["headless"], **settings) as engine:
        engine.answer(request(prompt(0, 10), 40))
        planner = engine.loaded.speculator.planner
        assert not planner.uses_drafter
        assert engine.answer(request(prompt(1, 600), 40)).outcome.usage.n_drafted


def test_a_request_that_allows_no_draft_gets_plain_passes_and_leaves_the_planner_alone(models, monkeypatch):
    with running(models["single"], **FREE) as engine:
        assert_mixed_drafting(engine.answer(request(prompt(0, 10))))
        outcomes, batches, launch = outcomes_of(engine, monkeypatch), [], engine.loaded.target.launch
        monkeypatch.setattr(engine.loaded.target, "launch", lambda one: (batches.append(one), launch(one))[1])
        (rounds,) = plans(engine, request(prompt(1, 10), speculation=Speculation(n_max=0)))
    assert {plan for _, plan in rounds} == {(0, Reason.LIMITED, None)}
    assert ({len(entry.tokens) for (entry,) in batches[1:]}, outcomes) == ({1}, [])


def test_a_wild_request_is_no_collapse(models, caplog):
    with running(models["single"], **FREE) as engine:
        wild = {"temperature": 50, "top_k": 0, "top_p": 1, "min_p": 0}
        assert engine.answer(request(prompt(0, 10), 300, sampling=wild)).outcome.usage.n_drafted > 100
    assert "collapsed" not in caplog.text


def test_a_long_n_min_is_reached_or_warned_of(models, caplog):
    with running(models["single"], draft_min=10, drafters=("head",), **FREE) as engine:
        assert min(lengths(plans(engine, request(prompt(0, 10), 60))[0]) - {0}) >= 10
    with running(models["hybrid"], draft_min=20):
        assert "so nothing is drafted" in caplog.text
