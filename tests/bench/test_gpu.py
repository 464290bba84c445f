"""`make bench-gpu` in its CPU form, with Paceline standing in for llama-server."""

import pytest
from support.servers import COMMAND

from benchmarks.gpu.__main__ import main
from benchmarks.gpu.agreement import SETTINGS, Run, problems
from benchmarks.gpu.variations import VARIATIONS, with_head
from paceline.core.errors import UsageError


def test_stages_are_resumed_and_make_one_report(models, tmp_path, capsys):
    options = [
        models["quantised"],
        "--flags=-t 1 --ignore-eos --spec-draft-fixed",
        "--tokens",
        20,
        "--prefill",
        100,
        "--turns",
        1,
    ]
    options = list(
        map(
            str,
            [*options, "--depth", 200, "--agent-depth", 300, "--llama-server", COMMAND, "--out", tmp_path],
        )
    )
    main([*options, "--stages", "correctness", "--minutes", "0.01"])
    assert "The time is up" in (first := capsys.readouterr().out)
    main([*options, "--stages", "correctness,depth,profile"])
    assert (first + capsys.readouterr().out).count("Tokens: ") == len(SETTINGS)
    main([*options, "--stages", "one,agent-depth", "--both-loaded"])
    report = (tmp_path / "report.md").read_text()
    assert report.count("| 4 of 4 |") == len(SETTINGS)
    rows = [
        "| 1 stream after 300 tokens in q8_0 |",
        "| 1 stream |",
        "| KB copied back |",
        "| 1 stream after 200 tokens |",
    ]
    assert "| Prefill |" in report
    assert sorted(rows, key=report.index) == rows
    with pytest.raises(UsageError, match=r"has a run of .*n_tokens=20.*or another --out"):
        main([*options, "--tokens", "21"])


def test_the_peer_tries_each_variation_that_applies_to_its_best_setting():
    plain, drafting = [], with_head(3)
    for vary in VARIATIONS:
        plain, drafting = vary(plain), vary(drafting)
    assert " ".join(plain) == "--backend-sampling --spec-type ngram-mod"
    assert " ".join(drafting) == (
        "--spec-type ngram-mod,draft-mtp --spec-draft-n-max 12 --spec-draft-p-min 0.75 "
        "--backend-sampling --spec-draft-sampling probabilistic"
    )


def said(token, n_accepted, devices):
    rivals = [{"id": 1, "logprob": -1.0}, {"id": 2, "logprob": -1.1}, {"id": 3, "logprob": -4.0}]

    def run(token, n_accepted):
        timings = {"draft_n": 100, "draft_n_accepted": n_accepted}
        picks = [rivals[0] | {"top_logprobs": rivals}]
        return Run([{"tokens": [token], "completion_probabilities": picks, "timings": timings}], devices)

    runs = {name: run(token, n_accepted) if "Paceline" in name else run(1, 60) for name in SETTINGS}
    return " ".join(problems(runs, wants_gpu=True))


def test_only_a_real_disagreement_is_a_problem():
    assert said(1, 60, ["CUDA0"]) == said(2, 55, ["CPU", "CUDA0"]) == ""
    assert "no near-tie" in said(3, 60, ["CUDA0"])
    assert "no near-tie" in said(9, 60, ["CUDA0"])
    assert "10.0% of its drafts" in said(1, 10, ["CUDA0"])
    assert "No part of the model was on a GPU" in said(1, 60, ["CPU"])
