"""Copies across an agent's formats, in the real engine."""

from dataclasses import replace

import pytest
from support import reciting
from support.engines import assert_mixed_drafting, ids, prompt, request, running, text

from paceline.core.events import Origin

ENDS = {"ignore_eos": False}


def answer_of(model, asked, **settings):
    """Returns the answer with drafts, which is also checked against one without."""
    with running(model, drafters=()) as plain:
        expected = ids(plain.answer(asked))
    with running(model, row_ms=0.01, **settings) as engine:
        assert engine.info.inexact_because is None
        answer = engine.answer(asked)
    assert ids(answer) == expected
    return answer


@pytest.mark.parametrize(
    ("read", "written"),
    [
        ("\n     1\tABCDEFGH\n     2\tIJKLMNOP\n", "ABCDEFGH\nIJKLMNOP"),
        ('ABCDEFGH\nIJKLMNOP\n{"new": "', r"ABCDEFGH\nIJKLMNOP"),
        ('\n1: ABCDEFGH\n2: IJKLMNOP\n{"new": "', r"ABCDEFGH\nIJKLMNOP"),
        ('{"output": "ABCDEFGH\\nIJKLMNOP\\n"}\n', "ABCDEFGH\nIJKLMNOP"),
    ],
    ids=["without numbers", "into a string", "both", "out of a string"],
)
def test_a_copy_crosses_the_end_of_a_line(tmp_path, read, written):
    model = reciting.dense(tmp_path / "tiny.gguf", ">" + written)
    answer = answer_of(model, request((read + ">",), sampling=ENDS), drafters=("copies",))
    assert text(answer) == written
    second_line = answer.tokens[written.index("I") :]
    assert Origin.COPY in [token.origin for token in second_line[:2]]  # Tokens alone match only after these.


@pytest.mark.parametrize("n_heads", [0, 1])
def test_a_prediction_is_drafted_from_its_start_and_taken_up_again_after_a_change(tmp_path, n_heads):
    written = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
    model = reciting.dense(tmp_path / "tiny.gguf", ">" + written, n_heads=n_heads)
    asked = request(("Go on >",), sampling=ENDS, prediction=written.replace("NOP", "?!"))
    answer = answer_of(model, asked, step_ms=0.5)
    usage = answer.outcome.usage
    assert text(answer) == written
    assert 20 <= usage.n_predicted_accepted < usage.n_predicted <= usage.n_drafted
    assert usage.n_predicted_accepted <= usage.n_accepted
    assert answer_of(model, replace(asked, prediction="")).outcome.usage.n_predicted == 0


def test_a_prediction_is_credited_with_what_the_prompt_has_too(tmp_path):
    written = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    model = reciting.dense(tmp_path / "tiny.gguf", ">" + written)
    answer = answer_of(model, request((f">{written} again >",), sampling=ENDS, prediction=written))
    assert answer.outcome.usage.n_predicted_accepted >= 20


def test_broken_characters_and_a_context_shift_change_no_token(models):
    """A random model's bytes are seldom UTF-8."""
    asked = request(prompt(0, 40), 300, prediction="\n1→é€😀\n2→x" * 9)
    settings = {"context_size": 256, "context_shift": True}
    with running(models["single"], drafters=(), **settings) as plain:
        expected = plain.answer(asked)
    with running(models["single"], **settings) as engine:
        answer = engine.answer(replace(asked, prediction=text(expected) + asked.prediction))
    assert answer.outcome.truncated
    assert ids(answer) == ids(expected)
    assert_mixed_drafting(answer)
