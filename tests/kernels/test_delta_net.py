import numpy as np
import pytest
from support.kernels import ThroughGgml

from paceline.native.graph import Graph
from paceline.native.kernels import flat_kernels


def operands(size, n_tokens, n_decays=1):
    """Two sequences, and four heads that share two keys."""
    chance = np.random.default_rng(size)
    queries, keys = chance.normal(scale=size**-0.5, size=(2, 2, n_tokens, 2, size))
    values, states = chance.normal(size=(2, n_tokens, 4, size)), chance.normal(size=(2, 4, size, size))
    log_decays, rates = (
        -chance.exponential(size=(2, n_tokens, 4, n_decays)),
        chance.random((2, n_tokens, 4, 1)),
    )
    log_decays[0, -1, :2] = [[0], [-1e4]]
    return [one.astype(np.float32) for one in (queries, keys, values, log_decays, rates, states)]


def reference(queries, keys, values, log_decays, rates, states):
    outputs, history = [], [states.astype(np.float64)]
    for t in range(values.shape[1]):
        query, key = (np.tile(one[:, t], (1, 2, 1)) for one in (queries, keys))
        state = history[0] * np.exp(log_decays[:, t, :, None])
        change = rates[:, t] * (values[:, t] - np.einsum("shjk,shk->shj", state, key))
        history.insert(0, state + change[..., None] * key[:, :, None])
        outputs.append(np.einsum("shjk,shk->shj", history[0], query) / np.sqrt(key.shape[-1]))
    return np.stack(outputs, axis=1), np.stack(history[:-1])


def assert_right(kernels, given, n_snapshots):
    outputs, snapshots = kernels.recur(*given, n_snapshots, n_threads=3)
    expected_outputs, expected_states = reference(*given)
    np.testing.assert_allclose(outputs, expected_outputs, atol=1e-5)
    np.testing.assert_allclose(snapshots, expected_states[:n_snapshots], atol=1e-5)


@pytest.mark.parametrize(
    ("size", "n_tokens", "n_snapshots"), [(32, 1, 1), (128, 3, 4), (96, 7, 3), (32, 5, 1)]
)
def test_outputs_and_the_last_states_are_right(kernels, size, n_tokens, n_snapshots):
    assert_right(kernels, operands(size, n_tokens), n_snapshots)


@pytest.mark.parametrize(("size", "n_decays"), [(24, 1), (32, 32)])
def test_other_kinds_are_left_to_ggml(size, n_decays):
    assert_right(ThroughGgml(flat_kernels().instruction_sets[0]), operands(size, 3, n_decays), 2)


def test_a_pass_gives_the_same_bits_as_its_tokens_one_by_one(kernels):
    *by_token, state = operands(64, 3)
    outputs, snapshots = kernels.recur(*by_token, state, 3, n_threads=3)
    for t in range(3):
        output, (state,) = kernels.recur(*(one[:, t : t + 1] for one in by_token), state, 1, n_threads=1)
        assert np.array_equal(output[:, 0], outputs[:, t])
        assert np.array_equal(state, snapshots[2 - t])


def layer_reference(taps, inputs, log_decays, rates, window, state):
    """One sequence, with two heads of keys and four of values."""
    padded = np.concatenate([window.T, inputs]).astype(np.float64)
    mixed = sum(padded[i : i + len(inputs)] * taps[:, i] for i in range(4))
    heads = (mixed / (1 + np.exp(-mixed))).reshape(1, len(inputs), 8, -1)
    units = heads / np.linalg.norm(heads, axis=-1, keepdims=True)
    parts = units[:, :, :2], units[:, :, 2:4], heads[:, :, 4:]
    return reference(*parts, log_decays[None], rates[None], state[None])[0][0]


@pytest.mark.parametrize(("size", "n_tokens"), [(32, 1), (96, 2), (128, 5)])
def test_a_layer_goes_on_from_the_accepted_tokens_alone(runner, size, n_tokens):
    chance, n_sequences, n_channels = np.random.default_rng(size), n_tokens, 8 * size
    taps, inputs, windows, states = (
        chance.normal(size=shape).astype(np.float32)
        for shape in [(n_channels, 4), *((n_sequences, *rest) for rest in
                      [(n_tokens, n_channels), (n_channels, 3), (4, size, size)])]
    )  # fmt: skip
    rates, log_decays = chance.random((2, n_sequences, n_tokens, 4, 1), np.float32)
    by_token, caches = (
        (inputs, -log_decays, rates),
        (one.reshape(n_sequences, -1) for one in (windows, states)),
    )
    first, second = runner.layer_twice(2, (n_sequences, n_tokens, 4, size), taps, *by_token, *caches)
    for i in range(n_sequences):
        kept = (np.concatenate([one[i, : i + 1], one[i]]) for one in by_token)
        expected = layer_reference(taps, *kept, windows[i], states[i])
        np.testing.assert_allclose(np.concatenate([first[i, : i + 1], second[i]]), expected, atol=2e-5)


@pytest.mark.parametrize("length", [100, 16384, 40001])
def test_states_are_picked_and_copied_whole(length):
    flat_kernels().select(flat_kernels().instruction_sets[0])
    states, picks = np.random.default_rng(0).random((2, 2, length), np.float32), np.array([1, 1, 0], np.int32)
    with Graph() as graph:
        picked = graph.ops.get_rows(graph.tensor(states[0]), graph.tensor(picks))
        assert np.array_equal(graph.compute(picked, 3), states[0, picks].ravel())
        for shape in (states.shape, (1, 2 * length, 2), (4, length)):
            copied = graph.ops.cpy(graph.tensor(states), graph.tensor(np.zeros(shape, np.float32)))
            assert np.array_equal(graph.compute(copied, 3), states.ravel())


@pytest.mark.parametrize(("dtype", "ggml_type"), [(np.int32, 26), (np.int64, 27)])
@pytest.mark.parametrize(("length", "places"), [(3, [0]), (3, [2, 1, 0]), (2, [3, 1]), (9, [1, 0])])
def test_short_rows_are_stored_in_their_places_and_no_others(length, places, dtype, ggml_type):
    flat_kernels().select(flat_kernels().instruction_sets[0])
    chance = np.random.default_rng(0)
    stored, new = (chance.random((2, 1100, n_rows, length), np.float32) for n_rows in (4, len(places)))
    with Graph() as graph:
        indices = graph.encoded(np.array(places, dtype), ggml_type, [len(places)])
        scattered = graph.ops.set_rows(graph.tensor(stored), graph.tensor(new), indices)
        result = graph.compute(scattered, 3)
    stored[:, :, places] = new
    assert np.array_equal(result, stored.ravel())
