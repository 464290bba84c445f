"""`make bench-gpu` in its CPU form, with Paceline standing in for llama-server."""

import subprocess
import sys

from support.servers import COMMAND

from benchmarks.gpu.agreement import SETTINGS, Run, problems


def test_it_checks_sweeps_and_writes_one_report(models, tmp_path, pytestconfig):
    options = ["--flags=-t 1 --ignore-eos", "--streams", 1, "--depths", 200, "--tokens", 20, "--repeats", 1]
    options += [models["quantised"], "--llama-server", COMMAND, "--out", tmp_path]
    command = [sys.executable, "-m", "benchmarks.gpu", *map(str, options)]
    done = subprocess.run(command, capture_output=True, cwd=pytestconfig.rootpath)
    report = (tmp_path / "report.md").read_text() if not done.stderr.count(b"Traceback") else done.stderr
    assert report.count("| 8 of 8 |") == len(SETTINGS)
    assert all(words in report for words in ("| streams 1 |", "| depth 200 |", "sweep width", "sweep depth"))
    assert len(list(tmp_path.glob("*/report.html"))) == 4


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
