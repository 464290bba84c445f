"""The real command, against a scripted server and against Paceline."""

import csv
import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import tiny
from support.folders import SAMPLES
from support.servers import COMMAND, eventually, serving
from support.sweeps import SWEEP, sweep

from paceline.core.errors import PacelineError
from paceline.tools.sweep import records
from paceline.tools.sweep.client import Client
from paceline.tools.sweep.command import Command
from paceline.tools.sweep.results import RESULTS
from paceline.tools.sweep.runner import Method, Runner
from paceline.tools.sweep.server import start_server
from paceline.tools.sweep.summary import summarise
from paceline.tools.sweep.trial import Setting

SCRIPTED = [sys.executable, str(Path(tiny.__file__).with_name("scripted.py"))]


def test_each_status_and_that_text_stays_text(tmp_path):
    """So that no verdict depends on the clock, the speeds are rewritten before the sweep is resumed."""
    acts = {
        "hang": "hung", "crash": "crashed", "idle": "never drafted", "stop": "ended early", "loop": "looping",
        "collapse": "acceptance collapsed", "change": "output changed",
        "fast": "ok", "slow": "slower than baseline", "same": "within noise",
    }  # fmt: skip
    options = [
        "flags",
        "--flags=" + ",".join(f"--act {act}" for act in acts),
        "--repeats",
        1,
        "--tokens",
        20,
        "--timeout",
        2,
    ]
    server = [
        "env",
        "HF_TOKEN=hunter4",
        *SCRIPTED,
        "--api-key",
        "hunter2",
        "-hft",
        "hunter3",
        "--note",
        "hunter3 <b>*x*",
    ]
    sweep(tmp_path, options, *server)
    header, *trials = map(json.loads, (tmp_path / records.NAME).read_text().splitlines())
    for trial in trials:
        trial["tps"] = {"--act fast": 200, "--act slow": 50}.get(trial["setting"]["flags"], 100)
    (tmp_path / records.NAME).write_text("".join(json.dumps(entry) + "\n" for entry in (header, *trials)))
    summary = sweep(tmp_path, options, *server)

    assert {row["flags"][6:]: row["status"] for row in summary["rows"][1:]} == acts
    assert all(row["reason"] for row in summary["rows"])
    assert "--act fast (2.00x)" in summary["recommended"][0]
    assert not any("hunter" in path.read_text() for path in tmp_path.iterdir())
    for name in ("report.html", "summary.md"):
        assert "script" in (text := (tmp_path / name).read_text())
        assert "<script" not in text
        assert "<b>" not in text
    assert not any(markup in text for markup in ("[a]", "@all", "*x*"))
    assert len({line.count("|") for line in text.splitlines() if line.startswith("|")}) == 1
    with (tmp_path / "summary.csv").open(newline="") as file:
        assert not [cell for line in csv.reader(file) for cell in line if cell.startswith(("=", "-"))]


def test_a_baseline_that_wavers(tmp_path):
    options = ["ctx", "--ctx", "1024,2048,4096", "--repeats", 1, "--tokens", 20]
    assert (
        sweep(tmp_path, options, *SCRIPTED, "--drag-from", 4096)["rows"][-1]["status"] == "baseline unstable"
    )


def test_a_boundary_is_narrowed_to_256_tokens(tmp_path):
    options = ["ctx", "--ctx", "4096,8192", "--bisect", "--repeats", 1, "--tokens", 4]
    rows = sweep(tmp_path, options, *SCRIPTED, "--collapse-from", 5000)["rows"]
    collapsed = {row["ctx_size"]: row["status"] == "acceptance collapsed" for row in rows if row["n_max"]}
    assert (collapsed[4864], collapsed[5120], len(collapsed)) == (False, True, 6)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_sweep_leaves_no_server_and_goes_on_where_it_was(tmp_path, how):
    options, server = (
        ["flags", "--flags=,--act hang", "--repeats", "2", "--tokens", "4"],
        [*SCRIPTED, "--note", str(tmp_path)],
    )
    process = psutil.Popen([*SWEEP, *options, "--out", tmp_path, "--", *server], stdout=subprocess.DEVNULL)
    eventually(
        lambda: (tmp_path / records.NAME).exists() and (tmp_path / records.NAME).read_text().count("\n") == 3
    )
    (child,) = eventually(
        lambda: [
            one
            for one in psutil.process_iter(["cmdline"], ad_value=())
            if {"hang", str(tmp_path)} <= {*one.info["cmdline"]}
        ]
    )
    process.send_signal(how)
    assert (process.wait(60), child.is_running()) == (130, False)
    assert len(json.loads((tmp_path / "summary.json").read_text())["rows"]) == 2

    before = (tmp_path / records.NAME).read_text()
    assert "holds a sweep with another tokens" in sweep(
        tmp_path, [*options, "--tokens", 5], *server, fails=True
    )
    (tmp_path / records.NAME).write_text(before + '{"setting": {"str')
    rows = sweep(tmp_path, [*options, "--timeout", 1], *server)["rows"]
    assert (tmp_path / records.NAME).read_text().startswith(before)
    assert [row["repeats"] for row in rows] == [2, 2, 1]


@pytest.mark.parametrize(
    ("options", "server", "message"),
    [
        (["width"], [], "give either --url"),
        (["ctx", "--url", "localhost:1"], [], "needs the server's command"),
        (["width", "--streams", "1,x"], SCRIPTED, "--streams: invalid"),
        (["width"], ["no-such-server"], "cannot run no-such-server"),
        (["width"], [COMMAND, "-m", "none.gguf"], "cannot open none.gguf"),
        (["width"], [*SCRIPTED, "--always-draft"], "drafts even for the baseline"),
        (["width", "--prompts", "none.txt"], SCRIPTED, "cannot read none.txt"),
    ],
)
def test_a_sweep_that_cannot_start_says_why_and_leaves_nothing(tmp_path, options, server, message):
    assert message in sweep(tmp_path / "out", options, *server, fails=True)
    assert not (tmp_path / "out").exists()


BRIEF = ["--repeats", 1, "--tokens", 30]


def test_widths_on_paceline(models, tmp_path):
    options = ["width", "--streams", "1,2", "--n-max", 1, *BRIEF]
    summary = sweep(tmp_path, options, COMMAND, "-m", models["quantised"], "-t", 1, "--ignore-eos")
    assert [(row["streams"], row["n_max"]) for row in summary["rows"]] == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert all(row["speedup"] > 0 and 0 < row["acceptance"] < 1 for row in summary["rows"][1::2])
    assert not any("output changed" in (row["status"], *row["also"]) for row in summary["rows"])
    assert [point["width"] for point in summary["width_curve"]] == [1, 2, 4]


def test_windows_on_paceline(models, tmp_path):
    summary = sweep(
        tmp_path,
        ["window", "--windows", 64, "--depth", 500, *BRIEF],
        COMMAND,
        "-m",
        models["quantised"],
        "--ignore-eos",
    )
    assert "another slot's long run changed nothing" in " ".join(summary["findings"])
    assert all(500 < row["n_prompt"] < 750 and row["memory_mb"] for row in summary["rows"])


def test_depths_on_a_running_server(models, tmp_path):
    with serving(
        "-m", models["hybrid"], "--api-key", "hunter2", "--spec-draft-fixed", "--ignore-eos"
    ) as server:
        options = [
            "depth",
            "--depths",
            "200,900",
            "--url",
            f"{server.url}/v1/",
            "--api-key",
            "hunter2",
            *BRIEF,
        ]
        rows = sweep(tmp_path, options)["rows"]
    assert [(row["depth"], bool(row["acceptance"])) for row in rows] == [
        (200, False),
        (200, True),
        (900, False),
        (900, True),
    ]


def test_records_of_format_1_open_whole():
    path = SAMPLES / "sweep-1.jsonl"
    header, trials = records.read(path.read_bytes().splitlines(), path)
    rows = summarise(header, trials, str)["rows"]
    assert (header["format"], len(trials), [row["n_max"] for row in rows]) == (1, 3, [0, 2])
    assert (rows[1]["acceptance"], bool(rows[1]["speedup"])) == (0.6, True)


@pytest.mark.parametrize("result", RESULTS, ids=lambda result: result.name)
def test_a_result_replaces_only_an_earlier_one(tmp_path, result):
    path = SAMPLES / "sweep-1.jsonl"
    summary, usual = (
        summarise(*records.read(path.read_bytes().splitlines(), path), str),
        tmp_path / result.name,
    )
    assert result.write(summary, tmp_path) == result.write(summary, tmp_path) == usual
    usual.write_text("Theirs")
    assert (
        result.write(summary, tmp_path)
        == result.write(summary, tmp_path)
        == tmp_path / result.name.replace(".", "-2.")
    )
    assert usual.read_text() == "Theirs"


@pytest.mark.parametrize("text", ["", '{"id": 1}', '{"format": "csv"}', '{"id": 1}\n{"id": 2}'])
def test_records_of_another_program_are_kept(tmp_path, text):
    (tmp_path / records.NAME).write_text(text)
    with suppress(PacelineError), records.recording(tmp_path, {"sweep": {}}):
        assert not text
    assert (tmp_path / records.NAME).read_text() == text


def test_a_sweep_with_no_trial_removes_only_a_folder_that_it_made(tmp_path):
    for folder in (tmp_path / "new", tmp_path):
        with records.recording(folder, {"sweep": {}}):
            pass
    assert list(tmp_path.iterdir()) == []


def test_a_first_setting_that_is_refused_is_a_result(tmp_path):
    rows = sweep(tmp_path, ["ctx", "--ctx", 1024, "--cache-types", "turbo3,q8_0", *BRIEF], *SCRIPTED)["rows"]
    assert [(row["cache_type"], row["status"] == "crashed") for row in rows if not row["n_max"]] == [
        ("q8_0", False),
        ("turbo3", True),
    ]
    assert "invalid choice" in rows[-1]["reason"]
    assert not rows[-1]["also"]


def test_a_running_server_that_has_gone_leaves_the_rest_to_do(tmp_path):
    with start_server("it", [*SCRIPTED, "--always-draft"]) as server:
        options = ["width", "--streams", "1,2", "--n-max", 0, "--url", server.client.base_url, *BRIEF]
        assert len(sweep(tmp_path, options)["rows"]) == 2
        *kept, _ = (tmp_path / records.NAME).read_text().splitlines(keepends=True)
        (tmp_path / records.NAME).write_text("".join(kept))
        client = Client(str(server.client.base_url), 5)
    with (
        records.recording(tmp_path, json.loads(kept[0])) as held,
        pytest.raises(PacelineError, match="has gone"),
    ):
        Runner(Method(["a"], 4, 1, client, None), held, lambda *_: None).run([Setting(2, None)])
    assert (tmp_path / records.NAME).read_text() == "".join(kept)


def test_a_command_keeps_its_drafter_and_all_but_its_secrets():
    command = Command(
        ["x", "-m", "x.gguf", "-hft", "k", "-mm", "k.gguf", "--spec-type", "ngram-mod"], "--n {n}"
    )
    assert command.shown == "x -m x.gguf -hft REDACTED -mm k.gguf --spec-type ngram-mod"
    assert command.drafting(Setting(n_max=2)) == ["--spec-type", "ngram-mod", "--n", "2"]
