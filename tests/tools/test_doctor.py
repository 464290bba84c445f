import json
import shlex

import pytest
from support.servers import serving

from paceline.commands import run


@pytest.fixture
def doctor(capsys):
    def findings(line):
        assert run(["doctor", "--json", *shlex.split(line)]) == 0
        found = json.loads(capsys.readouterr().out)["findings"]
        assert all(
            one["basis"] in ("measured", "derived", "reported") and "paceline sweep" in one["sweep"]
            for one in found
        )
        return found

    return findings


def about(findings, topic):
    return [(one["severity"], one["message"]) for one in findings if one["topic"] == topic]


MTP = "-- llama-server -m absent.gguf --spec-type draft-mtp"


@pytest.mark.parametrize(
    ("line", "severity", "width"),
    [
        (MTP, "warning", 16),
        (f"{MTP} -np 3 --spec-draft-n-max=2 -dev Vulkan0", "warning", 9),
        (f"{MTP} --parallel 4 --spec_draft_n_max 1", "note", 8),
        (f"--back-end metal {MTP}", "note", 16),
        (f"{MTP} -np 1 -ngl 0", "warning", 4),
        ("-- docker run -p 1:2 image /app/llama-server --spec-type draft-mtp -np 2 --seed -1", "note", 8),
        ("-- docker run --gpus all ggml-org/llama.cpp:server-cuda --spec-type draft-mtp", "warning", 16),
        ("-- '/paceline/bin/llama-server --spec-type draft-mtp'", "warning", 16),
        ("-- paceline-server -np 8", "note", 32),
        ("-- ./run-paceline.sh -np 8 --kernels avx2 --spec-type mtp", "note", 32),
        ("-- ./serve.sh -np 8 --kernels avx2 --spec-type mtp", "warning", 32),
    ],
)
def test_the_verify_width(doctor, line, severity, width):
    first = next(one for one in doctor(line) if one["topic"] == "width")
    assert (first["severity"], first["value"], f"width is {width}:" in first["message"]) == (
        severity,
        width,
        True,
    )
    assert not about(doctor(line), "flag")


@pytest.mark.parametrize(
    ("flags", "topic", "words"),
    [
        ("-ctk turbo3 -ctv turbo3", "cache", "unknown cache type"),
        ("-ctk turbo3 -ctv turbo3", "cache", "hung at 0 t/s"),
        ("-ctk q8_0 -ctv q8_0", "cache", "mismatched"),
        ("-ctv q8_0 -fa off", "cache", "will not start"),
        ("-c 262144", "depth", "grows with depth, up to 262144"),
        ("--ctx-sise 1", "flag", "--ctx-sise is not a flag"),
        ("--spec-type draft-mpt", "flag", "draft-mpt is no type"),
        ("--draft-max 16", "flag", "removed --draft-max"),
        ("--watchdog-draft-ms 500", "flag", "is Paceline's"),
        ("--models-preset absent.ini", "model", "absent.ini was not read"),
        ("-c 32k", "flag", "not a whole number"),
        ("", "memory", "0.96 GB"),
    ],
)
def test_flags_are_read_with_no_model_at_hand(doctor, flags, topic, words):
    assert any(words in message for _, message in about(doctor(f"{MTP} {flags}"), topic))


def test_a_sound_command_has_no_warning_and_nothing_is_run_or_made(doctor, models, tmp_path):
    flags = "-np 1 -c 512 -ctk q8_0 -ctv q8_0 -ctkd q8_0 -ctvd q8_0 --spec-draft-window 64"
    flags += f" --log-file {tmp_path}/log"
    found = doctor(f"{MTP} -m {models['hybrid']} {flags}")
    assert [(one["topic"], one["severity"]) for one in found] == [("width", "note"), ("memory", "note")]
    assert all(part in found[1]["message"] for part in ("weights", "snapshots", "drafter"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("headless", "--spec-type draft-mtp", "is missing"),
        ("single", "", "is unused"),
        ("sidecar", "--spec-type draft-mtp", "nothing names"),
    ],
)
def test_a_head_that_is_missing_or_unused(doctor, models, name, flags, words):
    ((_, message),) = about(doctor(f"-- llama-server -m {models[name]} {flags}"), "head")
    assert words in message


def test_a_preset(doctor, tmp_path):
    text = "\ufeffversion = 1\n[*]\nspec-type = draft-mtp\n"
    text += "[a]\nparallel = 3 ; so\nspec-draft-n-max = 1\n[b]\nnp = 3\nload-on-startup = 1\n"
    (tmp_path / "models.ini").write_text(text, newline="\r\n")
    for line in (f"--preset {tmp_path}/models.ini", f"-- llama-server --models-preset {tmp_path}/models.ini"):
        assert {
            one["model"]: one["value"] for one in doctor(line) if one["topic"] == "width" and one["value"]
        } == {"a": 6, "b": 12}
        assert not about(doctor(line), "flag")


def test_a_log(doctor, tmp_path):
    lines = [
        f"slot: draft acceptance = 0.5 ({accepted:5} accepted /   329 generated)" for accepted in (233, 2)
    ]
    (tmp_path / "log").write_text(
        "\n".join(["using Vulkan0, n_max=3", "n_slots = 4", *lines, "\x1b[31mCUDA error: x"])
    )
    found = doctor(f"--log {tmp_path}/log")
    assert ("error", "Acceptance collapsed, to under 10%, in 1 of 2 requests.") in about(found, "acceptance")
    assert "On vulkan" in about(found, "width")[0][1]
    assert about(found, "fault") == [("error", "The server failed: CUDA error: x")]


def test_a_running_server(doctor, models):
    with serving("-m", models["single"], "--metrics", "--spec-draft-fixed") as server:
        timings = server.post("/completion", prompt="a", n_predict=40, ignore_eos=True, temperature=0)[
            "timings"
        ]
        share = next(
            one["value"]
            for one in doctor(f"--url {server.url}")
            if one["topic"] == "acceptance" and one["value"]
        )
    assert 0 < share == pytest.approx(timings["draft_n_accepted"] / timings["draft_n"], abs=1e-4)


def test_this_installation(doctor, capsys):
    assert run(["doctor"]) == 0
    assert {"devices", "instruction sets", "kernels", "paceline"} <= {
        line.split(":")[0] for line in capsys.readouterr().out.splitlines()
    }


def test_a_preset_that_is_only_for_all(doctor, tmp_path):
    (tmp_path / "models.ini").write_text("[*]\ncache-type-k = turbo3\n")
    assert "unknown cache type" in about(doctor(f"--preset {tmp_path}/models.ini"), "cache")[0][1]


def test_the_log_of_a_failed_start(doctor, tmp_path):
    cause = "0.00.1 E llama_init_from_model: quantized V cache requires flash_attn"
    (tmp_path / "log").write_text(
        f"0.00.0 W failed to mlock\n{cause}\n0.00.2 E srv: exiting due to model loading error"
    )
    assert about(doctor(f"--log {tmp_path}/log"), "fault") == [
        ("error", f"The server did not start: {cause}")
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--control-vector a.gguf", "--control-vector is not supported"),
        ("--top-k many", "--top-k needs a whole number"),
        ("--fork-only 3", "there is no flag --fork-only"),
        ("-hf a/b", "both name a model"),
    ],
)
def test_what_paceline_would_refuse_is_an_error(doctor, tmp_path, flags, words):
    findings = doctor(f"-- paceline-server -m absent.gguf --log-file {tmp_path / 'log'} {flags}")
    assert [severity for severity, message in about(findings, "flag") if words in message] == ["error"]
    assert not (tmp_path / "log").exists()


def test_a_preset_with_pacelines_own_keys_gets_pacelines_advice(doctor, tmp_path):
    (tmp_path / "presets.ini").write_text("[a]\nmodel = absent.gguf\nspec-type = draft-mtp\nkernels = avx2")
    preset = f"--preset {tmp_path / 'presets.ini'}"
    assert [severity for severity, _ in about(doctor(preset), "width")] == ["note"]
    assert "warning" in [severity for severity, _ in about(doctor(f"{preset} -- llama-server"), "width")]
