"""The benchmark's method. No test here asserts a speed."""

import pytest
from support.servers import COMMAND

from benchmarks import page
from benchmarks.bench.compare import BESIDE, Result, compare
from benchmarks.bench.table import figures_of, report
from benchmarks.bench.workload import Workload
from benchmarks.prompts import BUILT_IN
from paceline.core.errors import PacelineError, UsageError
from paceline.sweep.prompts import evenly_spaced, read_prompts
from paceline.sweep.server import Sample, start_server


@pytest.fixture
def peer(tmp_path):
    """Paceline stands in, without the one flag that it lacks."""
    path = tmp_path / "peer"
    path.write_text(f'#!/bin/sh\nexec "{COMMAND}" $(echo "$@" | sed "s/--cache-ram 0//")\n')
    path.chmod(0o755)
    return path


def test_every_setting_answers_every_prompt(models, peer):
    workload = Workload(["One", "Two", "Three"], limit=9, n_tokens=30, n_streams=2, context_size=256)
    name, results = compare(models["single"], peer, workload, BESIDE, ["", "-fa off"])
    assert (name, len(results)) == ("tiny.gguf", 5)
    assert all([sample.n_tokens for sample in result.samples] == [60, 60] for result in results)
    assert all(sample.n_timed <= 58 for result in results for sample in result.samples)
    assert [bool(result.samples[0].n_accepted) for result in results[1:3]] == [False, True]


def test_a_depth_is_filled_with_other_text_and_stays_cached(models):
    workload = Workload(["One", "Xyz", "Two", "Zyx"], limit=2, n_tokens=3, depth=300, context_size=256)
    command = [str(COMMAND), "-m", str(models["single"]), *workload.flags]
    with start_server("Paceline", command) as server:
        warm_up, [one], [two] = workload.turns(server)
        workload.run(server, warm_up)
        reply = server.ask("/completion", {"prompt": two, "n_predict": 1})
    assert (one.count("One"), one.count("Two"), two.count("Two")) == (1, 0, 1)
    assert 300 <= reply["timings"]["cache_n"] < 330


def test_a_server_that_does_not_start_is_quoted(tmp_path):
    with pytest.raises(PacelineError, match=r"(?s)did not start.*cannot open"):
        compare(tmp_path / "no.gguf", tmp_path / "peer", Workload(["One"], 1, 5), (), ())


def test_the_ratio_is_against_the_peers_best_setting():
    def result(name, first_token_s, generating_s):
        return Result(
            name, 2, [Sample(101, 100, first_token_s, first_token_s + generating_s, 10, 4)] * 3, 5 * 10**8
        )

    results = [
        result("Paceline", 1, 1),
        result("llama-server, plain", 1, 4),
        result("llama-server, MTP 1", 3, 3),
    ]
    lines = [" ".join(line.split()) for line in report(figures_of(results, "aab"))]
    assert "| llama-server, plain | 25.0 | 25.0 |" in lines
    assert "| Paceline | 100.0 | | 50.5 | 1000 | 40.0% | 500 | 2.0 |" in lines
    assert "| llama-server, plain | 25.0 | 4.00x | 20.2 | 1000 | 40.0% | 500 | 2.0 |" in lines
    assert lines[-2:] == [
        "Generation: 3.00x against llama-server, MTP 1",
        "With prompt: 2.50x against llama-server, plain",
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffOne\r\n\r\nTwo\u2028é  "),
        ("a.JSONL", '\ufeff{"prompt": "One"}\r\n\n{"turns": ["Two\u2028é", "Three"]}'),
    ],
)
def test_prompt_files_as_editors_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_prompts(tmp_path / name) == ["One", "Two\u2028é"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no prompts"),
        (b"\n{", "line 2 is not JSON"),
        (b'{"turns": []}', "line 1 needs"),
        (b"\xe9", "not UTF-8"),
        (rb'{"prompt": "\ud83d"}', "line 1 has half"),
    ],
)
def test_bad_prompt_files(tmp_path, content, message):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_prompts(tmp_path / "a.jsonl")


def test_a_limit_takes_prompts_from_the_whole_file():
    assert evenly_spaced("abcdefghi", 3) == ["a", "d", "g"]
    assert evenly_spaced(prompts := read_prompts(BUILT_IN), 100) == prompts


def test_the_benchmarks_page_has_the_saved_figures():
    assert page.PAGE.read_text() == page.page(), "run: make docs"
