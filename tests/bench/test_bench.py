"""The benchmark's method. No test here asserts a speed."""

import json
import sys
from pathlib import Path

import pytest
from support.servers import COMMAND

from benchmarks import page
from benchmarks.bench import options
from benchmarks.bench.__main__ import main
from benchmarks.bench.compare import compare
from benchmarks.bench.figures import estimated_speedup
from benchmarks.bench.loads import arrivals
from benchmarks.bench.samples import Sample, sample_of, take_sample
from benchmarks.bench.settings import BESIDE, our_settings, peer_settings
from benchmarks.bench.table import figures_of, report
from benchmarks.bench.turns import Result
from benchmarks.bench.workload import Script, Workload
from benchmarks.prompts import BUILT_IN
from benchmarks.saving import save
from paceline.core.errors import PacelineError, UsageError
from paceline.core.paths import cache_folder
from paceline.tools.sweep.prompts import evenly_spaced, read_prompts
from paceline.tools.sweep.server import start_server
from paceline.tools.sweep.streaming import Event


@pytest.fixture
def peer(tmp_path):
    """Paceline stands in, without the one flag that it lacks."""
    path = tmp_path / "peer"
    path.write_text(f'#!/bin/sh\nexec "{COMMAND}" $(echo "$@" | sed "s/--cache-ram 0//")\n')
    path.chmod(0o755)
    return path


def test_every_setting_takes_every_load_on_the_same_servers(models, peer):
    workload = Workload(["One", "Two", "Three"], 9, 30, loads=[2, "changing"], context_size=256, threads=1)
    settings = [*our_settings(BESIDE), *peer_settings(peer, ["-fa off"], "f16")]
    costs_before = list(cache_folder().glob("derived/*/costs-*"))
    results = dict(compare(models["single"], settings, workload))

    assert workload.flags[:4] == ["-c", "2048", "-np", "8"]
    assert [[sample.n_tokens for sample in result.samples] for result in results[2]] == [[60, 60]] * 4
    assert all(sample.n_timed <= 58 for result in results[2] for sample in result.samples)
    assert [bool(result.samples[0].n_accepted) for result in results[2][1:3]] == [False, True]
    n_asked = sum(arrival.n_tokens for arrival in arrivals("changing", 30, 0))
    assert [result.samples[0].n_timed for result in results["changing"]] == [n_asked] * 4
    assert [one.load_s for one in results[2]] == [one.load_s for one in results["changing"]]
    assert list(cache_folder().glob("derived/*/costs-*")) == costs_before


def test_a_run_to_a_precision_is_saved_with_another_build(models, tmp_path):
    arguments = [models["single"], "--alone", "--streams", "1,2", "--within", 1e6, "--tokens", 12]
    arguments += ["--beside=--spec-type none", "--other", f"old={sys.executable} -m paceline serve"]
    arguments += ["--fields", '{"ignore_eos": true}', "--threads", 1, "--save", tmp_path / "saved.json"]
    main(list(map(str, arguments)))
    runs = json.loads((tmp_path / "saved.json").read_text())["results"]
    assert [(run["model"], run["streams"]) for run in runs] == [("tiny", 1), ("tiny", 2)]
    assert [(one["name"], one["status"], len(one["turns"])) for one in runs[0]["settings"]] == [
        ("Paceline", None, 8),
        ("Paceline --spec-type none", "settled", 8),
        ("old", "settled", 8),
    ]


def test_a_depth_is_filled_with_other_text_and_stays_cached(models):
    workload = Workload(["One", "Xyz", "Two", "Zyx"], limit=2, n_tokens=3, depth=300, context_size=256)
    with start_server("Paceline", [str(COMMAND), "-m", str(models["single"]), *workload.flags]) as server:
        script = Script.of(workload, models["single"], server)
        one, two, again = (script.turn(1, turn)[0].body["prompt"] for turn in range(3))
        take_sample(server, script.warm_up(1))
        reply = server.ask("/completion", {"prompt": two, "n_predict": 1})
    assert (one.count("One"), one.count("Two"), two.count("Two"), again) == (1, 0, 1, one)
    assert 300 <= reply["timings"]["cache_n"] < 330


def test_a_server_that_does_not_start_is_quoted(tmp_path):
    with pytest.raises(PacelineError, match=r"(?s)did not start.*cannot open"):
        next(compare(tmp_path / "no.gguf", our_settings([]), Workload(["One"], 1, 5)))


def test_which_tokens_and_seconds_count():
    def answer(*times):
        events = [Event(at, {"tokens_predicted": count}) for count, at in enumerate(times, 1)]
        ending = {"tokens_predicted": len(times), "timings": {"draft_n": 3, "draft_n_accepted": 1}}
        return [*events, Event(times[-1], ending)]

    answers = [answer(1, 2, 3, 4), answer(2.5, 4, 5)]
    assert sample_of(answers, is_staggered=False) == Sample(7, 5, 4, 2.5, 2.5, 6, 2)
    assert sample_of(answers, is_staggered=True) == Sample(7, 5, 7, 5, 1, 6, 2)


def test_the_servers_estimates_are_weighed_by_their_seconds():
    def sample(seconds, **timings):
        ending = {"tokens_predicted": 9, "timings": timings}
        return sample_of([[Event(0, {"tokens_predicted": 1}), Event(seconds, ending)]], is_staggered=False)

    assert estimated_speedup([sample(1, draft_speedup=2), sample(3, draft_speedup=1), sample(5)]) == 1.25
    assert estimated_speedup([sample(5)]) is None


def test_the_ratio_is_against_the_peers_best_setting():
    def result(name, first_s, timed_s):
        samples = [Sample(101, first_s + timed_s, 100, timed_s, first_s, 10, 4)] * 3
        return Result(name, samples, load_s=2, peak_bytes=5 * 10**8)

    results = [
        result("Paceline", 1, 1),
        result("llama-server, plain", 1, 4),
        result("llama-server, MTP 1", 3, 3),
    ]
    lines = [" ".join(line.split()) for line in report(figures_of(results, "aab"))]
    assert "| llama-server, plain | 25.0 | 25.0 |" in lines
    assert "| Paceline | 100.0 | | 3 | 50.5 | 1000 | 40.0% | 500 | 2.0 |" in lines
    assert "| llama-server, plain | 25.0 | 4.00x | 3 | 20.2 | 1000 | 40.0% | 500 | 2.0 |" in lines
    assert lines[-2:] == [
        "Generation: 3.00x against llama-server, MTP 1",
        "With prompt: 2.50x against llama-server, plain",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("twin-5b", "neither a file nor one of dense, hybrid"),
        ("--streams 1,many", "not a list such as 1,2,4,8,changing"),
        ("--streams 0", "not a list such as"),
        ("--within nan", "invalid positive value"),
        ("--minutes 2", "limits --within"),
        ("--start cold", "one or more of restart, depth, busy"),
        ("--start busy --streams 4", "times one stream"),
        ("--start busy --depth 100", "only --start depth"),
        ("--other old", "is not NAME=COMMAND"),
        ("--other old=/no/such/program", "there is no executable"),
        ("--other Paceline2=sh", "must not begin with Paceline"),
        ("--other old=sh --other old=sh", "a name of its own"),
        ("--streams changing --tokens 200 --ctx-size 256", "--ctx-size must be larger"),
    ],
)
def test_bad_options(capsys, arguments, message):
    with pytest.raises(SystemExit):
        options.read(arguments.split())
    assert message in capsys.readouterr().err


def test_a_saved_command_does_not_name_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["bench", "--llama-server", str(Path.home() / "llama-server")])
    save(tmp_path / "saved.json", "bench", [])
    command = json.loads((tmp_path / "saved.json").read_text())["command"]
    assert command == 'make bench ARGS="--llama-server ~/llama-server"'


def test_saving_replaces_only_figures(tmp_path):
    for results in ([1], [2]):
        save(tmp_path / "saved.json", "bench", results)
    (tmp_path / "model.gguf").write_text("GGUF")
    with pytest.raises(UsageError, match="was kept"):
        save(tmp_path / "model.gguf", "bench", [])
    assert json.loads((tmp_path / "saved.json").read_text())["results"] == [2]


def test_a_path_that_cannot_be_saved_is_refused_before_any_server_starts(tmp_path):
    with pytest.raises(UsageError, match="cannot write"):
        main(["--alone", "--save", str(tmp_path)])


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


@pytest.mark.parametrize("path", page.PAGES, ids=lambda path: path.name)
def test_the_pages_have_the_saved_figures(path):
    assert path.read_text() == page.with_fresh_tables(path), "run: make docs"


def test_the_page_has_a_table_of_loads(tmp_path, monkeypatch):
    def setting(name, value, status="settled"):
        return {"name": name, "ratio": [value, value - 0.02, value + 0.02], "status": status}

    plain, fixed = "Paceline --spec-type none", "Paceline --spec-draft-fixed --spec-draft-n-max"
    lengths = [setting(f"{fixed} 1", 1.1), setting(f"{fixed} 2", 1.05, "not settled")]
    lengths.append(setting(f"{fixed} 3", 0.9, "slower than another"))
    runs = [
        {"model": "m", "streams": 1, "settings": [setting(plain, 1.3), *lengths]},
        {"model": "m", "streams": "changing", "settings": [setting(plain, 1), setting("old", 1.2)]},
    ]
    (tmp_path / "a.json").write_text(json.dumps({"results": runs}))
    monkeypatch.setattr(page, "FIGURES", tmp_path)
    assert list(page.against_itself(["a"])) == [
        "| Model | Workload | Over no drafts | Over the best fixed length | Over old |",
        "| --- | --- | --- | --- | --- |",
        "| `m` | 1 stream | 1.30x (1.28 to 1.32) | 1.05x (1.03 to 1.07), not settled, at 2 |  |",
        "| `m` | Changing | 1.00x (0.98 to 1.02) |  | 1.20x (1.18 to 1.22) |",
    ]
