import pytest

from paceline.planning.cutoff import Cutoff


@pytest.mark.parametrize(
    ("cutoff", "drafts", "extends", "length"),
    [
        (Cutoff(), [[0.9, 0.9]], True, 2),
        (Cutoff(), [[0.9, 0.3]], False, 2),
        (Cutoff(), [[0.6, 0.1]], False, 1),
        (Cutoff(), [[1.0], [0.2]], True, 1),
        (Cutoff(fixed=True, min_confidence=0.9), [[0.0, 0.0]], True, 2),
        (Cutoff(min_confidence=0.8), [[0.9, 0.7]], False, 1),
        (Cutoff(min_length=2), [[0.2]], True, 0),
        (Cutoff(min_length=2, min_confidence=0.8), [[0.9, 0.7]], False, 0),
    ],
)
def test_where_a_draft_ends(cutoff, drafts, extends, length):
    assert (cutoff.extends(drafts), cutoff.length(drafts)) == (extends, length)
