"""The sampler against slow, obvious references."""

from types import SimpleNamespace

import numpy as np
import pytest

from paceline.core.requests import Sampling
from paceline.native.device_logits import DeviceLogits
from paceline.native.draw import Filters, draw
from paceline.native.top import top
from paceline.worker.engine.text import TextStream
from paceline.worker.sampling.filters import candidates
from paceline.worker.sampling.noise import Noise
from paceline.worker.sampling.sampler import Sampler


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("size", [1, 31, 272, 5000])
def test_top_is_the_start_of_a_full_sort(size):
    chance = np.random.default_rng(size)
    for count in (1, 2, 10, 40, 9000):
        logits = chance.normal(size=size).round(1).astype(np.float32)  # with ties
        logits[chance.random(size) < 0.2] = -np.inf
        logits[chance.random(size) < 0.05] = np.nan
        expected = [
            token for token in np.argsort(-logits, kind="stable")[:count] if np.isfinite(logits[token])
        ]
        assert top(logits, count).tolist() == expected


def test_filters_apply_in_llama_servers_order():
    chance = np.random.default_rng(0)
    for _ in range(200):
        logits = chance.normal(size=700, scale=chance.uniform(0.5, 4)).astype(np.float32)
        top_k, top_p, min_p = (
            chance.choice(values) for values in ([0, 1, 40], [0, 0.5, 0.95, 1], [0, 0.05, 1])
        )
        order = np.argsort(-logits)[: top_k or None]
        shares = (weights := np.exp(logits[order].astype(float))) / weights.sum()
        within = (np.cumsum(shares) - shares < top_p) | (order == order[0])
        expected = order[within & (shares >= min_p * shares[0])]
        kept = candidates(logits, Sampling(top_k=int(top_k), top_p=top_p, min_p=min_p))
        assert set(kept) == set(expected)


def test_picks_follow_the_softmax_at_every_position():
    logits, n_draws = floats(0, 1, 2, -np.inf, 2.5), 4000
    sampler = Sampler(Sampling(temperature=1.3, top_k=0, top_p=1, min_p=0, seed=5), {}, 0)
    seen = np.bincount([sampler.pick(logits, range(length)) for length in range(n_draws)], minlength=5)
    expected = n_draws * (weights := np.exp(logits / 1.3)) / weights.sum()
    assert (np.abs(seen - expected) <= 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize(
    ("settings", "logits", "history", "expected"),
    [
        ({"repeat_penalty": 2}, (4, 2.1), [0], 1),
        ({"repeat_penalty": 2}, (4, 1.9), [0, 0], 0),
        ({"repeat_penalty": 2}, (-1, -1.9), [0], 1),
        ({"presence_penalty": 1}, (2, 0.9), [0, 0], 0),
        ({"presence_penalty": 1}, (2, 1.1), [0], 1),
        ({"frequency_penalty": 1}, (2, 0.1), [0, 0], 1),
        ({"frequency_penalty": 1}, (2, 0.1), [0], 0),
        ({"presence_penalty": 9, "repeat_last_n": 1}, (2, 1, 0), [0, 2], 0),
        ({"presence_penalty": 9, "repeat_last_n": 0}, (2, 1), [0], 0),
        ({"presence_penalty": 9, "repeat_last_n": -1}, (2, 1, 0), [0] + [2] * 99, 1),
    ],
)
def test_penalties(settings, logits, history, expected):
    assert Sampler(Sampling(temperature=0, **settings), {}, 0).pick(floats(*logits), history) == expected


def test_a_drafter_with_the_targets_logits_is_always_right():
    chance = np.random.default_rng(0)
    sampler = Sampler(Sampling(temperature=1.2, frequency_penalty=0.7, repeat_last_n=4, seed=3), {2: 1.5}, 3)
    for _ in range(200):
        logits, tokens = floats(*chance.normal(size=9)), chance.integers(0, 9, 12).tolist()
        cut = chance.integers(3, 13)
        order, before = np.argsort(-logits), logits.copy()
        assert sampler.guess(order.tolist(), logits[order].tolist(), tokens[:cut], tokens[cut:])[
            0
        ] == sampler.pick(logits, tokens)
        np.testing.assert_array_equal(logits, before)


@pytest.mark.parametrize("seed", [0, -5, 2**63, 10**30])
def test_a_tokens_noise_is_the_same_among_few_as_among_many(seed):
    tokens = np.array([0, 7, 248_000, *range(20, 60)])
    for index in range(20):
        scores = Noise(seed).gumbel(index, tokens)[:3]
        drawn = draw(tokens[:3].tolist(), [0.0] * 3, Filters(temperature=1), Noise(seed).key(index))
        assert drawn == (scores.argmax(), 3, pytest.approx(np.exp(scores.max()) / np.exp(scores).sum()))


@pytest.mark.parametrize("logits", [[], [np.nan, 1], [np.inf, 1], [-np.inf, -np.inf]])
def test_no_candidate_is_kept_without_a_finite_best(logits):
    assert draw(range(len(logits)), logits, Filters(2, 0.9, 0.1, 1), 0) == (0, 0, 0)


def test_text_is_the_same_however_its_bytes_are_cut():
    chance, whole = np.random.default_rng(0), "naïve 日本 <<en<end> after"
    for stops, expected in (([], whole), (["<end>", "zzz", ""], "naïve 日本 <<en"), (["after all"], whole)):
        for _ in range(50):
            data, stream, sent = whole.encode(), TextStream(stops), ""
            while data and not stream.stop_string:
                cut = int(chance.integers(1, 5))
                sent += stream.add(data[:cut], last=cut >= len(data))
                data = data[cut:]
            assert sent == expected


def test_a_rows_best_logits_settle_a_pick_only_if_the_whole_row_would_give_the_same(monkeypatch):
    chance, fetched = np.random.default_rng(0), []
    monkeypatch.setattr(DeviceLogits, "whole", lambda _: (fetched.append(1), logits.copy())[1])
    for seed in range(600):
        logits = chance.normal(size=60, scale=2).round(1).astype(np.float32)  # with ties
        logits[chance.random(60) < chance.choice([0, 0, 0, 0.9])] = chance.choice([np.nan, -np.inf])
        logits[0] = 0
        sampling = Sampling(
            seed=seed,
            temperature=chance.choice([0, 1, 5]),
            top_k=int(chance.choice([0, 3, 10, 12, 30])),
            min_p=0,
            presence_penalty=chance.choice([0, 0, 2.25, -2.25]),
            repeat_penalty=chance.choice([1, 1, 2, 0.5]),
        )
        biases = {int(token): chance.choice([-8.0, -8.0, 8.0]) for token in chance.integers(1, 60, seed % 3)}
        history, sampler = chance.integers(60, size=9).tolist(), Sampler(sampling, biases, 9)
        # A device may break ties either way, and may take NaN for the best.
        order = np.lexsort((chance.random(60), -np.nan_to_num(logits, nan=99, neginf=-99)))
        best = sorted(order[:12].tolist(), key=lambda at: (-np.nan_to_num(logits[at], nan=99), at))
        found = best, np.nan_to_num(logits[best], nan=np.inf, neginf=-np.inf).tolist()
        row = DeviceLogits(SimpleNamespace(best=lambda step, row, found=found: found), 0)
        assert sampler.pick(row, history) == sampler.pick(logits.copy(), history), seed
    assert 100 < len(fetched) < 550
