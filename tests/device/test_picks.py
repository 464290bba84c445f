"""The target's tokens are the same whether the device finds a row's best logits or the host does."""

import pytest
from support import tiny
from support.engines import assert_mixed_drafting, ids, prompt, request, running

from paceline.core.errors import ComputeError
from paceline.core.requests import Grammar
from paceline.native.device_logits import DeviceLogits
from paceline.native.passes import Entry

WARM = {"temperature": 1.5, "top_k": 20, "top_p": 1, "min_p": 0}
DIGITS = Grammar("gbnf", "root ::= [0-9]{100}")
# Each is a request's sampling, its other fields, and whether any row must come to the host.
CASES = {
    "greedy": ({}, {}, False),
    "top-k": (WARM, {}, False),
    "the usual filters": ({"temperature": 0.8}, {}, False),
    "penalties": (WARM | {"presence_penalty": 1.5, "repeat_penalty": 1.2}, {}, False),
    "a reward for repeating": (WARM | {"presence_penalty": -9}, {}, True),
    "a raised token": (WARM | {"logit_bias": ((7, 9.0),)}, {}, True),
    "most tokens banned": (WARM | {"logit_bias": tuple((token, -99.0) for token in range(250))}, {}, True),
    "no top-k": (WARM | {"top_k": 0}, {}, True),
    "mirostat": (WARM | {"mirostat": 2}, {}, True),
    "log-probabilities": (WARM, {"top_logprobs": tiny.N_VOCAB}, True),
    "those after sampling": (WARM, {"top_logprobs": 5, "post_sampling_probs": True}, False),
    "a narrow grammar": (WARM | {"ignore_eos": False}, {"grammar": DIGITS}, True),
}


def asked(case):
    sampling, fields, _ = CASES[case]
    return request(prompt(0, 20), 30, sampling=sampling, **fields)


@pytest.fixture(scope="module")
def on_the_host(models):
    with running(models["hybrid"], draft_fixed=True, picks_on_gpu=False) as engine:
        assert not engine.loaded.target.outputs.has_device_top_k
        return {case: engine.answer(asked(case)) for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_whole_rows_are_fetched_only_where_they_could_matter(models, on_the_host, case, monkeypatch):
    fetched, whole = [], DeviceLogits.whole
    with running(models["hybrid"], draft_fixed=True) as engine:
        monkeypatch.setattr(DeviceLogits, "whole", lambda row: (fetched.append(row), whole(row))[1])
        answer = engine.answer(asked(case))
    assert ids(answer) == ids(on_the_host[case])
    assert bool(fetched) == CASES[case][2]
    assert answer.outcome.usage.n_drafted


def test_one_requests_whole_rows_are_its_own_in_a_shared_pass(models, on_the_host):
    cases = ["greedy", "no top-k", "log-probabilities"]
    with running(models["hybrid"], draft_fixed=True, slots=3) as engine:
        answers = engine.answer_all([asked(case) for case in cases])
    assert [ids(one) for one in answers] == [ids(on_the_host[case]) for case in cases]
    assert_mixed_drafting(*answers[1:])


def test_a_pass_that_libllama_splits_is_an_error_and_no_abort(models):
    with (
        running(models["hybrid"], slots=2, drafters=()) as engine,
        pytest.raises(ComputeError, match="split"),
    ):
        engine.loaded.target.forward([Entry(0, 0, [1, 2], 1), Entry(1, 0, [1], 1)])
