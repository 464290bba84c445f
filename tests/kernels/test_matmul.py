"""The mat-mul against float references, in every format and on every instruction set within reach."""

import numpy as np
import pytest
from support.kernels import Encoded, ThroughGgml, ThroughRunner, Type, encode

from paceline.native.formats import FLOATS, QUANTISED, block_of, decode
from paceline.native.kernels import flat_kernels

every_format = pytest.mark.parametrize("kind", QUANTISED + FLOATS, ids=lambda kind: kind.name)


def random_weights(chance, kind, *shape, smallest=0.05, largest=20):
    """Random bytes, so every field takes every value, less the blocks whose size is out of range."""
    if kind in FLOATS:
        return encode(chance.normal(size=shape), kind)
    block, block_bytes = block_of(kind)
    pool = chance.integers(0, 256, (3000, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        sizes = np.abs(decode(pool, kind)).max(axis=1)
    pool = pool[(sizes >= smallest) & (sizes <= largest)]
    return Encoded(
        kind, pool[chance.integers(0, len(pool), (*shape[:-1], shape[-1] // block))].reshape(*shape[:-1], -1)
    )


def exact_rows(chance, *shape, spread=3, largest=127):
    """Inputs that lose nothing to rounding: each block is whole numbers times a power of two."""
    blocks = chance.integers(-largest, largest + 1, (*shape[:-1], shape[-1] // 32, 32))
    blocks[..., chance.integers(32)] = largest
    scales = 2.0 ** chance.integers(-spread, spread + 1, (*blocks.shape[:-1], 1))
    return (blocks * scales * (chance.random(scales.shape) > 0.1)).reshape(shape).astype(np.float32)


def largest_input(kernels, kind):
    """Winograd's pairing needs room in a byte for an input plus a code."""
    has_vnni = kernels.isa.endswith("vnni") or kernels.isa == "amx"
    of_two_bits = dict.fromkeys([Type.Q1_0, Type.Q2_0, Type.TQ1_0, Type.TQ2_0, Type.IQ1_S], 126)
    return {Type.Q4_K: 120, Type.Q5_K: 112, **of_two_bits}.get(kind, 127) if has_vnni else 127


def assert_products(actual, rows, weights):
    """To within float32's rounding of the largest terms."""
    bound = 2e-6 * np.abs(rows) @ np.abs(weights).max(axis=-1, keepdims=True).repeat(rows.shape[-1], -1).mT
    assert (np.abs(actual - rows @ weights.mT) <= bound).all()


@every_format
def test_odd_shapes_and_thread_counts(kernels, kind):
    chance, unit = np.random.default_rng(kind), max(32, block_of(kind)[0])
    for n_rows, n_columns, n_threads in [(1, 64, 1), (2, 1, 2), (7, 45, 3), (16, 131, 2), (70, 33, 9)]:
        length = unit * chance.integers(1, 5)
        weights = random_weights(chance, kind, n_columns, length)
        rows = exact_rows(chance, n_rows, length, largest=largest_input(kernels, kind))
        assert_products(kernels.multiply(weights, rows, n_threads=n_threads), rows, weights.values)


@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_weights_in_ggufs_layout_give_the_bits_of_packed_ones(kernels, kind):
    chance, unit = np.random.default_rng(kind), block_of(kind)[0]
    chosen = np.array([[2, 0], [1, 2], [2, -1]], np.int32)
    for n_columns, n_units, experts in [(1, 1, None), (131, 3, None), (33, 1, chosen)]:
        weights = random_weights(chance, kind, *([] if experts is None else [3]), n_columns, n_units * unit)
        rows = chance.normal(size=(3, *([] if experts is None else [1]), n_units * unit)).astype(np.float32)
        np.testing.assert_array_equal(
            kernels.multiply(weights, rows, experts, in_place=True), kernels.multiply(weights, rows, experts)
        )


@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_arms_matrix_extension_gives_the_bits_of_its_dot_product(emulated, kind):
    chance = np.random.default_rng(kind)
    weights, rows = random_weights(chance, kind, 21, 512), chance.normal(size=(7, 512)).astype(np.float32)
    np.testing.assert_array_equal(
        *(ThroughRunner(*emulated, isa).multiply(weights, rows) for isa in ("i8mm", "neon"))
    )


@pytest.mark.skipif("amx" not in flat_kernels().instruction_sets, reason="needs a CPU with AMX")
@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_intels_matrix_unit_gives_the_bits_of_vnni(kind):
    chance = np.random.default_rng(kind)
    weights = random_weights(chance, kind, 45, 512)
    for n_rows, in_place in [(13, False), (16, True), (17, False), (150, False), (70, True)]:
        rows = chance.normal(size=(n_rows, 512)).astype(np.float32)
        np.testing.assert_array_equal(
            *(ThroughGgml(isa).multiply(weights, rows, in_place=in_place) for isa in ("amx", "avx512vnni"))
        )


@pytest.mark.parametrize("kind", [Type.Q6_K, Type.F16], ids=lambda kind: kind.name)
def test_only_the_listed_bands_are_written(runner, kind):
    chance, bands = np.random.default_rng(kind), np.array([0, 2, 4], np.int32)
    weights, rows = random_weights(chance, kind, 4 * 32 + 5, 256), exact_rows(chance, 3, 256)
    actual, is_listed = runner.multiply(weights, rows, bands=bands), np.isin(np.arange(133) // 32, bands)
    assert np.isnan(actual[:, ~is_listed]).all()
    assert_products(actual[:, is_listed], rows, weights.values[is_listed])


class Sketch(Encoded):
    @property
    def shape(self):
        return len(self.data), self.data.shape[1] // 18 * 64


def test_a_sketch_has_four_levels(runner):
    chance = np.random.default_rng(0)
    steps, codes = chance.random((45, 3, 1)).astype(np.float16), chance.integers(0, 4, (45, 3, 4, 16))
    packed = (codes << 2 * np.arange(4)[:, None]).sum(axis=2).astype(np.uint8)
    sketch = Sketch(1000, np.concatenate([steps.view(np.uint8), packed], axis=-1).reshape(45, -1))
    rows, values = exact_rows(chance, 5, 192), (steps * (2.0 * codes.reshape(45, 3, 64) - 3)).reshape(45, -1)
    assert_products(runner.multiply(sketch, rows), rows, values)


@every_format
def test_extreme_scales_and_codes(kernels, kind):
    """Also rows of one repeated byte, which put every code at an end of its range, and a row of zeros."""
    chance = np.random.default_rng(kind)
    weights = random_weights(chance, kind, 200, 256, smallest=0, largest=1e12)
    for row, byte in enumerate([0x00, 0x77, 0x80, 0xF0, 0x0F, 0xFB] if kind in QUANTISED else []):
        weights.data[row] = byte
    with np.errstate(all="ignore"):
        weights.data[~(np.abs(weights.values) <= 1e12).all(axis=1)] = 0
    rows = exact_rows(chance, 12, 256, spread=40, largest=largest_input(kernels, kind))
    rows[:3] = [[127], [-127], [0]]
    for some in (rows[:6], rows):  # Wide panels may pair their products.
        assert_products(kernels.multiply(weights, some), some, weights.values)


@every_format
def test_ordinary_inputs_lose_little_to_rounding(hooked, kind):
    chance = np.random.default_rng(kind)
    weights, rows = random_weights(chance, kind, 96, 1024), chance.normal(size=(9, 1024)).astype(np.float32)
    expected = rows @ weights.values.T
    assert np.linalg.norm(hooked.multiply(weights, rows) - expected) < 0.008 * np.linalg.norm(expected)


@every_format
def test_a_row_does_not_depend_on_its_batch_or_the_threads(hooked, kind):
    chance = np.random.default_rng(kind)
    weights, rows = random_weights(chance, kind, 210, 512), chance.normal(size=(70, 512)).astype(np.float32)
    whole = hooked.multiply(weights, rows, n_threads=1)
    for n_rows, n_threads in [(1, 2), (2, 3), (3, 1), (8, 2), (13, 7), (70, 64)]:
        np.testing.assert_array_equal(
            hooked.multiply(weights, rows[-n_rows:], n_threads=n_threads), whole[-n_rows:]
        )


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q4_K, Type.MXFP4, Type.BF16], ids=lambda kind: kind.name)
def test_experts(kernels, kind):
    chance = np.random.default_rng(kind)
    weights = random_weights(chance, kind, 5, 40, 256)
    for n_tokens, n_inputs in [(1, 1), (4, 3), (150, 1)]:
        chosen = np.argsort(chance.random((n_tokens, 6)))[:, :3].astype(np.int32) - 1  # -1 asks for zeros
        rows = exact_rows(chance, n_tokens, n_inputs, 256, largest=largest_input(kernels, kind))
        matrices = np.concatenate([weights.values, np.zeros((1, 40, 256))])[chosen]
        assert_products(kernels.multiply(weights, rows, chosen, 3)[:, :, None], rows[:, :, None], matrices)


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.F16], ids=lambda kind: kind.name)
def test_a_stack_of_matrices_is_shared_among_heads(kernels, kind):
    chance = np.random.default_rng(kind)
    weights, rows = random_weights(chance, kind, 3, 20, 64), exact_rows(chance, 2, 6, 5, 64)
    assert_products(kernels.multiply(weights, rows), rows, weights.values.repeat(2, axis=0))


@pytest.mark.parametrize("kind", FLOATS, ids=lambda kind: kind.name)
def test_rows_of_floats_may_end_within_a_block(kernels, kind):
    """As a LoRA's and a projector's do. A row must not see the start of the next."""
    chance = np.random.default_rng(kind)
    for length, n_rows, n_threads in [(1, 1, 2), (16, 3, 2), (40, 9, 5), (4304, 7, 3)]:
        weights = random_weights(chance, kind, 38, length)
        weights.data[-1] = encode(np.full(length, np.inf), kind).data
        rows = chance.normal(size=(n_rows, length)).astype(np.float32)
        actual = kernels.multiply(weights, rows, n_threads=n_threads)
        assert_products(actual[:, :-1], rows, weights.values[:-1])
