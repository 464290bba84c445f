"""Drafting from phrases, for a model that has no drafter."""

from collections import Counter

import numpy as np
import pytest
from support.engines import assert_mixed_drafting, ids, request, running

from paceline.core.events import Origin
from paceline.worker.drafting.phrase_table import Guess, PhraseTable


def origins(ticket):
    return Counter(token.origin for token in ticket.tokens)


def test_the_longest_known_context_decides():
    table = PhraseTable.of([[1, 2, 3, 4]] * 5 + [[9, 2, 3, 5]] * 7 + [[8, 8, 3, 6]] * 20)
    contexts = [7, 1, 2, 3], [0, 2, 3], [0, 0, 3], [3]
    assert [table.guess(context).token for context in contexts] == [4, 5, 6, 6]
    assert table.guess([77]) == Guess(8, 0)


def test_more_evidence_is_surer_and_a_text_that_loops_counts_once():
    def chance(texts):
        return PhraseTable.of([*texts, list(range(10, 99))]).guess([1, 2, 3]).chance

    assert chance([[1, 2, 3, 4] * 50]) < 0.8 < 0.95 < chance([[1, 2, 3, 4]] * 50) < 1


def test_chances_are_those_of_the_text():
    draws = np.random.default_rng(0).random(2000)
    table = PhraseTable.of([[1, 2, 3, 4 if draw < 0.7 else 5] for draw in draws])
    assert table.guess([1, 2, 3]) == (4, pytest.approx(0.7, abs=0.03))


def test_a_real_model_accepts_phrases_and_they_change_no_token(demo):
    asked = request(("<|im_start|>user\nHow can I sleep better?<|im_end|>\n<|im_start|>assistant\n",), 80)
    with running(demo, drafters=()) as plain:
        expected = ids(plain.answer(asked))
    with running(demo, drafters=("copies", "phrases")) as engine:
        assert (engine.info.phrases, engine.info.drafter_modes) == (True, ())
        answer = engine.answer(asked)
    assert ids(answer) == expected
    assert origins(answer)[Origin.PHRASE] >= 8
    assert_mixed_drafting(answer)


@pytest.mark.parametrize("settings", [{"drafters": ("copies",)}, {"draft_fixed": True}], ids=str)
def test_phrases_are_not_used_where_only_copies_were_asked_for(models, settings):
    with running(models["headless"], **settings) as engine:
        assert (engine.info.copies, engine.info.phrases) == (True, False)


def test_a_damaged_table_is_made_again(models, tmp_path, monkeypatch):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))

    def loaded():
        with running(models["headless"]) as engine:
            (path,) = tmp_path.glob("derived/*/phrases-*")
            return path, engine.loaded.speculator.drafter._table

    path, table = loaded()
    assert table.guess(b"ing").token == ord(" ")
    good, middle = path.read_bytes(), path.stat().st_size // 2
    for damaged in (b"", b"text", good[:middle], good[:middle] + bytes(9) + good[middle + 9 :], good[:-9]):
        path.write_bytes(damaged)
        assert all(map(np.array_equal, loaded()[1], table))
        assert path.stat().st_size == len(good)
