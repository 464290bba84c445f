"""Grammars and reasoning budgets, with drafting and without."""

import json
import re
from dataclasses import replace
from itertools import count

import pytest
from support.engines import assert_mixed_drafting, ids, prompt, request, running, text

from paceline.core.errors import ComputeError, RequestError
from paceline.core.events import Origin, StopReason
from paceline.core.requests import Grammar, Reasoning

LETTERS = tuple((ord(letter), 60) for letter in "nopq")
ANY_LETTER = {"logit_bias": LETTERS, "temperature": 9, "top_k": 4, "top_p": 1, "min_p": 0}
RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": "^[a-z]{20}$"},
        "a_long_second_key": {"enum": [1, 2]},
    },
    "required": ["name", "a_long_second_key"],
}


@pytest.fixture(scope="module")
def engines(models):
    with running(models["hybrid"], drafters=()) as plain, running(models["hybrid"], draft_max=8) as drafting:
        yield plain, drafting


@pytest.fixture
def answer(engines):
    """With drafts, once it is seen to equal the answer without."""

    def both(grammar, seed=0, sampling=None, **fields):
        sampling = {"ignore_eos": False, "seed": seed} | (sampling or {})
        asked = request(prompt(seed, 10), 150, sampling=sampling, grammar=grammar, **fields)
        plain, drafting = (engine.answer(asked) for engine in engines)
        assert ids(plain) == ids(drafting)
        return drafting

    return both


def gbnf(source, *triggers):
    return Grammar("gbnf", source, triggers)


@pytest.mark.parametrize(
    "sampling",
    [{}, {"temperature": 1}, {"temperature": 1, "top_k": 0}, {"temperature": 1, "typical_p": 0.8}],
    ids=str,
)
def test_a_schema_is_followed_and_what_it_forces_is_drafted(answer, sampling):
    answers = [answer(Grammar("json_schema", json.dumps(RECORD)), seed, sampling) for seed in range(4)]
    for one in answers:
        assert list(json.loads(text(one))) == RECORD["required"]
        assert one.outcome.reason is StopReason.EOS
    assert {Origin.FORCED, Origin.HEAD} <= {token.origin for one in answers for token in one.tokens}


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ('root ::= word "ing"\nword ::= [a-z]{1,5}', "[a-z]{1,5}ing"),
        ('\ufeffroot ::= "(" ( root | [^\\x00-\\x7f] ) ")"  # nested\r\n', r"\(+([^\0-\x7f]\)+)?"),
        ('root ::= (\n  "yes" |\n  "n\\u00f6\\n"\n){2}', "(yes|nö\n){2}"),
        ('root ::= <|im_start|> "a"', "a"),
    ],
)
def test_gbnf_as_people_write_it(answer, source, pattern):
    for seed in range(4):
        assert re.fullmatch(pattern, text(answer(gbnf(source), seed)))


def test_a_lazy_grammar_binds_from_its_trigger(answer):
    for seed in range(4):
        bound = answer(gbnf('root ::= "no" [0-9]{3}', "no"), seed, ANY_LETTER)
        assert re.fullmatch(r"(?s)((?!no).)*no\d{3}", text(bound))


@pytest.mark.parametrize("is_open", [True, False])
def test_a_grammar_takes_over_wherever_in_a_draft_the_reasoning_ends(answer, is_open):
    start, sampling = "" if is_open else "n", ANY_LETTER
    fields = {"reasoning": Reasoning("n", "pq", is_open), "sampling": sampling}
    answers = [answer(gbnf("root ::= [0-9]{3}"), seed, **fields) for seed in range(12)]
    assert all(
        re.fullmatch(rf"(?s)({start}((?!pq).)*pq)?\d{{3}}", text(one))
        for one in answers
        if one.outcome.reason is StopReason.EOS
    )
    assert sum("pq" in text(one) for one in answers) > 6
    assert sum(one.outcome.usage.n_accepted for one in answers) > 20


@pytest.mark.parametrize("budget", range(9))
def test_a_budget_ends_the_reasoning_on_its_token(answer, budget):
    reasoning = Reasoning("<t>", "</t>", is_open=True, budget=budget, message=" Stop")
    whole = answer(None, sampling={"logit_bias": LETTERS, "ignore_eos": True}, reasoning=reasoning)
    assert text(whole).index(" Stop</t>") == budget
    assert_mixed_drafting(whole)


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        (gbnf("root ::= ("), "line 1 of the grammar needs '\\)'"),
        (gbnf("root ::= other"), "has no rule 'other'"),
        (gbnf("root ::= <|none|>"), "no such token"),
        (gbnf('root ::= "a"', "("), "is not a regular expression"),
        (Grammar("json_schema", '{"type": "text"}'), "the schema is not valid"),
    ],
)
def test_a_bad_grammar_is_refused_before_it_runs(engines, grammar, message):
    with pytest.raises(RequestError, match=message):
        engines[0].submit(replace(request((1,), sampling={"ignore_eos": False}), grammar=grammar))


def test_what_cannot_be_enforced_is_logged_and_the_rest_holds(answer, caplog):
    schema = json.dumps({"type": "string", "pattern": "^(?!a)", "maxLength": 5})
    for grammar in (Grammar("json_schema", schema), Grammar("lark", f"start: %json {schema}")):
        assert len(json.loads(text(answer(grammar)))) <= 5
    answer(Grammar("json_schema", '{"type": "array", "maxItems": 0, "uniqueItems": true}'))
    assert caplog.text.count("not enforced: pattern") == 4  # Each answer is from two engines.
    assert "uniqueItems" in caplog.text


def test_a_line_with_too_little_indentation_ends_the_answer(answer):
    code = gbnf('root ::= "a\\n  b\\n\\t\\tc\\n d\\n  e"')
    assert text(answer(code, min_indent=2)) == "a\n  b\n\t\tc\n "
    assert text(answer(code, max_ms=1e-6)) == "a\n"


def test_a_control_token_shows_only_if_it_is_asked_for(answer):
    marked = gbnf('root ::= <|im_start|> "a"')
    assert text(answer(marked, preserved_tokens=("<|im_start|>",))) == "<|im_start|>a"
    assert text(answer(marked, shows_special=True)) == "<|im_start|>a<|im_end|>"


@pytest.mark.parametrize(("seconds", "error"), [(5, RequestError), (0.5, ComputeError)])
def test_a_grammar_that_takes_too_long_fails_alone(engines, monkeypatch, seconds, error):
    monkeypatch.setattr("paceline.worker.sampling.time_budget.thread_time", count(step=seconds).__next__)
    _, engine = engines
    slow = request(
        prompt(0, 10), 50, sampling={"ignore_eos": False}, grammar=Grammar("gbnf", "root ::= [a-z]{50}")
    )
    with pytest.raises(error, match="too slow"):
        ticket = engine.submit(slow)
        engine.finish()
        raise ticket.outcome.error
    assert len(engine.answer(request(prompt(1, 10), 5)).tokens) == 5
