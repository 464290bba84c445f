import numpy as np

from paceline.worker.drafting.copies import Copier
from paceline.worker.planning.acceptance import LONGEST_MATCH


def slow_copy(tokens, guesses, count):
    whole = tokens + guesses
    for match in range(LONGEST_MATCH, 1, -1):
        for source in range(len(tokens) - 1, match - 1, -1):
            if whole[source - match : source] == whole[-match:]:
                for offset in range(count):
                    whole.append(whole[source + offset])
                return match, whole[-count:]
    return 0, []


def test_a_copy_follows_the_longest_and_then_the_latest_match():
    chance, matches = np.random.default_rng(0), set()
    for _ in range(30):
        alphabet = [0, 0xD800, 248_319, 70, 300][: chance.integers(1, 6)]
        copier, tokens = Copier(), [0]
        while len(tokens) < 120:
            guesses, count = chance.choice(alphabet, chance.integers(3)).tolist(), int(chance.integers(1, 9))
            match, copied, *_ = copier.find(tokens, guesses, count)
            assert (match, list(copied)) == slow_copy(tokens, guesses, count)
            matches.add(match)
            tokens += chance.choice(alphabet, chance.integers(1, 5)).tolist()
    assert matches >= {0, 2, 5, LONGEST_MATCH}
