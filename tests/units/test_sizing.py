import pytest

from paceline.core.settings import Settings
from paceline.engine.sizing import fit_to_memory
from paceline.native.context import ContextShape


@pytest.mark.parametrize(
    ("settings", "free", "expected"),
    [
        (Settings(), 10**7, (4, 4 * 32768)),
        (Settings(), 300_000, (2, 2 * 32768)),
        (Settings(), 50_000, (1, 32768)),
        (Settings(), 12_000, (1, 8192)),
        (Settings(), 1, (1, 4096)),
        (Settings(context_size=32768), 1, (1, 32768)),
        (Settings(slots=4), 12_000, (4, 8192)),
    ],
)
def test_only_what_was_left_open_shrinks_to_fit(settings, free, expected):
    asked = ContextShape(32768, 4, False, 512, 3, 2, 2, "f16", "f16", "auto", True)
    shape = fit_to_memory(asked, settings, lambda length: length, free)
    assert (shape.n_slots, shape.n_cells) == expected
