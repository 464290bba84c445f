"""What gives way on GPUs that are too small, with a formula for a 27B hybrid in place of dry runs."""

from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest
from support.engines import settings_of

from paceline.core.settings import Layout
from paceline.worker.loading.fitting import Fitter, Layers, Room

MB, N_LAYERS, WHOLE = 2**20, 64, 262144
PLAIN = 16_640 + 1500 + 16_384 + 600 + 1024  # MiB of layers, output, cache, state and margin
SNAPSHOTS, HEAD = 600, 400  # The first is for each token of the longest draft, on four slots.


def sizes(layout, free):
    """Layers go to the GPUs as libllama deals them. The output and the drafter are on the last."""
    placement, length = layout.placement, layout.max_draft_length
    n_placed = N_LAYERS + 1 if placement.gpu_layers is None else min(placement.gpu_layers, N_LAYERS + 1)
    ends = list(accumulate(placement.tensor_split or free.values()))
    layer = (16_640 + layout.n_cells / 16 + (600 + SNAPSHOTS * length) * layout.n_slots / 4) / N_LAYERS
    last = 1500 + (HEAD if length else 0)
    found = dict.fromkeys(free, 0.0)
    for index in range(n_placed):
        gpu = list(free)[bisect_right([end / ends[-1] for end in ends], index / n_placed)]
        found[gpu] += layer if index < n_placed - 1 else last
    return {gpu: {"weights": int(mib * MB)} for gpu, mib in found.items()} | {"CPU": {"weights": 0}}


def fitted(*free_mib, earlier=None, **flags):
    """Returns the layout, and how many dry runs it took."""
    settings, measured = settings_of(**flags), []
    free = {f"GPU{index}": mib * MB for index, mib in enumerate(free_mib)}

    def measure(layout):
        measured.append(layout)
        return sizes(layout, free)

    fitter = Fitter(settings, measure, Room(free | {"CPU": 2**40}, True), Layers(N_LAYERS, False))
    layout = fitter.fit(Layout(settings.placement, 4, settings.context.size or WHOLE, True, 3), earlier)
    return layout, len(measured)


def test_drafting_stays_where_it_costs_little_of_an_automatic_context():
    layout, _ = fitted(PLAIN + 1)
    assert (layout.n_slots, layout.max_draft_length) == (4, 3)
    assert WHOLE > layout.n_cells > 0.8 * WHOLE


@pytest.mark.parametrize(
    ("spare", "n_slots", "length"), [(2200, 4, 3), (1100, 2, 3), (400, 1, 3), (100, 1, 1), (0, 1, 0)]
)
def test_slots_give_way_before_drafts_to_a_context_that_was_asked_for(spare, n_slots, length):
    layout, _ = fitted(PLAIN + spare + 1, context_size=WHOLE)
    assert (layout.n_slots, layout.max_draft_length) == (n_slots, length)
    assert (layout.n_cells, layout.placement.gpu_layers) == (WHOLE, None)


@pytest.mark.parametrize("flags", [{"draft_max": 3}, {"drafters": ("head",)}], ids=str)
def test_a_head_that_was_asked_for_stays(flags):
    layout, _ = fitted(PLAIN + 1, **flags)
    assert layout.max_draft_length == 3
    assert WHOLE > layout.n_cells > 0.8 * WHOLE


@pytest.mark.parametrize(
    ("free", "length"), [(32_000, 3), (24_500, 3), (22_000, 3), (20_500, 1), (19_900, 0)]
)
def test_a_context_that_is_cut_anyway_keeps_half_of_what_plain_decoding_would_have(free, length):
    layout, n_dry_runs = fitted(free)
    assert (layout.max_draft_length, layout.placement.gpu_layers) == (length, None)
    assert layout.n_cells >= fitted(free, drafters=(), draft_max=0)[0].n_cells / 2
    assert sizes(replace(layout, n_cells=layout.n_cells + 256), {0: 1})[0]["weights"] > (free - 1024) * MB
    assert n_dry_runs <= 16


def test_layers_leave_last_and_the_head_then_stays():
    layout, n_dry_runs = fitted(12_000)
    assert (layout.n_cells, layout.max_draft_length, layout.placement.gpu_layers) == (4096, 3, 31)
    assert n_dry_runs <= 10


def test_a_tight_start_by_flags_is_made_without_the_margin_or_drafts():
    layout, _ = fitted(PLAIN - 1400, gpu_layers=99, context_size=WHOLE)
    assert (layout.n_cells, layout.max_draft_length, layout.placement.gpu_layers) == (WHOLE, 0, 99)


def test_layers_are_shared_out_before_anything_is_given_up():
    half = (PLAIN + 1024 + 3 * SNAPSHOTS + HEAD) // 2 + 300
    layout, _ = fitted(half, half)
    assert (layout.n_cells, layout.max_draft_length) == (WHOLE, 3)
    assert layout.placement.tensor_split == (34, 31)
    assert fitted(half, half, tensor_split=(1, 1))[0].n_cells < WHOLE


def test_any_cards_get_a_layout_that_fits_them_and_wastes_little():
    chance = np.random.default_rng(0)
    for _ in range(200):
        free = chance.integers(6000, 25_000, chance.integers(1, 4)).tolist()
        layout, n_dry_runs = fitted(*free)
        used = sizes(layout, dict(enumerate(free)))
        spare = [mib - 1024 - used[index]["weights"] / MB for index, mib in enumerate(free)]
        assert min(spare) >= 0, free
        assert layout.n_cells == WHOLE or sum(spare) < 800 * len(free), free
        assert n_dry_runs <= 30, free


def test_a_restart_keeps_the_last_layout_unless_it_no_longer_fits():
    earlier, _ = fitted(24_500)
    assert fitted(30_000, earlier=earlier) == (earlier, 1)
    assert fitted(23_000, earlier=earlier)[0] == fitted(23_000)[0]
