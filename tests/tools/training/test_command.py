import signal
import subprocess
import sys

import pytest
from support import counting, tiny
from support.servers import eventually, serving

from paceline.commands import run
from paceline.tools.training.main import _prompts_and_questions
from paceline.tools.training.verdict import Turn, Verdict


def test_it_goes_on_after_ctrl_c_and_its_file_is_found_beside_the_model(tmp_path):
    pytest.importorskip("torch")
    model, work = counting.dense(tmp_path / "tiny.gguf", n_heads=0), tmp_path / "work"
    command = [sys.executable, "-m", "paceline", "train", "-m", model, "-t", "1", "-np", "2", "--work", work]
    options = {"cwd": tmp_path, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **options) as first:
        eventually(lambda: list(work.glob("*/shard-00002.*")))
        first.send_signal(signal.SIGINT)
        said = first.communicate()[0]
    assert first.returncode == 130 and "The same command goes on" in said and "Traceback" not in said

    second = subprocess.run([*command, "--minutes", "0.05", "--api-key", "secret"], **options)
    assert second.returncode == 0 and "times the speed" in second.stdout, second.stdout
    assert not list(work.iterdir())
    with serving("-m", model, "--spec-draft-fixed") as server:
        assert server.get("/props")["paceline"]["drafter"] == "eagle3"
        assert server.post("/completion", prompt="Hi", n_predict=20, ignore_eos=True)["timings"]["draft_n"]


def test_files_that_appear_meanwhile_are_kept(tmp_path, monkeypatch, capsys):
    def run_course(course, budget, made):
        made.write_text("Drafter")
        for path in (tmp_path / "made.gguf", course.folder.path / "checkpoint.bak"):
            path.write_text("Theirs")
        assert not course.folder.intact("checkpoint")

    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("paceline.tools.training.course.Course.run", run_course)
    monkeypatch.setattr("paceline.tools.training.main.start_logging", lambda settings: None)
    monkeypatch.setattr(
        "paceline.tools.training.main.judge", lambda *_: Verdict([Turn(9, 0, 2)], [Turn(9, 5, 1)])
    )
    assert run(["train", "-m", str(tiny.dense(tmp_path / "a")), "--out", "made.gguf", "--work", "work"]) == 0
    kept = {path.name: path.read_text() for path in (*tmp_path.glob("*.gguf"), *tmp_path.glob("work/*/*"))}
    assert kept == {"made.gguf": "Theirs", "made-2.gguf": "Drafter", "checkpoint.bak": "Theirs"}
    assert "-md made-2.gguf" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "name the model"),
        (["-m", "mamba.gguf"], "does not give the layers of a mamba model"),
        (["-m", "gone.gguf"], "cannot open"),
        (["-m", "tiny.gguf", "--out", "tiny.gguf"], "tiny.gguf exists"),
        (["-m", "tiny.gguf", "--out", "gone/made.gguf"], "is in no folder"),
        (["-m", "tiny.gguf", "--prompts", "gone.txt"], "cannot read gone.txt"),
        (["-m", "tiny.gguf", "-md", "tiny.gguf"], "no flag may name one"),
        (["-m", "tiny.gguf", "--minute", "5"], "there is no flag --minute"),
    ],
)
def test_what_cannot_work_is_refused_at_once(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.mamba(tmp_path / "mamba.gguf")
    tiny.dense(tmp_path / "tiny.gguf")
    assert run(["train", *flags, "--work", "work"]) in (1, 2)
    assert cause in capsys.readouterr().err and not (tmp_path / "work").exists()


def test_the_speed_is_measured_on_prompts_that_were_not_trained_on(tmp_path):
    (path := tmp_path / "prompts.txt").write_text("".join(f"Task {index % 40}\n" for index in range(80)))
    prompts, questions = _prompts_and_questions(path)
    assert len(prompts) == 34 and len(questions) == 6 and not set(prompts) & set(questions)


@pytest.mark.parametrize(
    ("seconds", "advice"), [((7, 8), "Use it: serve"), ((8, 11), "not clear"), ((9.9, 11), "Do not use it")]
)
def test_the_verdict_is_plain(seconds, advice):
    told = Verdict([Turn(100, 0, 10)] * 2, [Turn(100, 50, one) for one in seconds]).told("serve")
    assert advice in told and "2.00 tokens a round" in told
