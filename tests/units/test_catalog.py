"""Presets, and the models that a router finds."""

import os
from pathlib import Path

import pytest

from paceline.cli.catalog import list_models
from paceline.cli.parser import read_arguments, read_environment
from paceline.core.errors import UsageError
from paceline.core.settings import Settings
from paceline.supervisor.router import Router

CLEAN = """\
version = 1
[*]
ctx-size = 1024
temp = 0.5
[my model]
model = some folder/a.gguf
LLAMA_ARG_N_PARALLEL = 3
no-kv-unified = true
chat-template-kwargs = {"a": "b=c"}
stop-timeout = 5
"""


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")


def catalog(presets, *arguments, environment=None):
    Path("presets.ini").write_bytes(presets if isinstance(presets, bytes) else presets.encode())
    command = read_arguments(["--models-preset", "presets.ini", *arguments])
    return {each.name: each for each in list_models(read_environment(environment or {}), command)}


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \t\n\n   ").replace("[", "[ ").replace("]", " ]"),
        CLEAN.replace(" = ", "="),
        CLEAN.replace("\n", "; why\n# [other]\n"),
        CLEAN.replace("\n", "  # x = y\n"),
    ],
)
def test_a_preset_reads_the_same_however_it_was_saved(text):
    (listing,) = catalog(text).values()
    settings = listing.settings
    assert (listing.name, settings.source.model, settings.context.slots) == (
        "my model",
        Path("some folder/a.gguf"),
        3,
    )
    assert (settings.context.unified, settings.chat.template_kwargs) == (False, {"a": "b=c"})
    assert listing == catalog(CLEAN)["my model"]


def test_the_command_line_beats_a_section_which_beats_the_defaults_and_the_environment():
    presets = "[a]\nm = a\nc = 2\ntop-k = 2\n[*]\nc = 1\ntop-k = 1\nnp = 1"
    environment = {"LLAMA_ARG_N_PARALLEL": "9", "LLAMA_ARG_THREADS": "9"}
    settings = catalog(presets, "--top-k", "3", "-a", "mine", environment=environment)["a"].settings
    assert (
        settings.compute.threads,
        settings.context.slots,
        settings.context.size,
        settings.generation.sampling["top_k"],
    ) == (
        9,
        1,
        2,
        3,
    )
    assert (settings.source.alias, settings.source.other_aliases) == ("a", ())


def test_the_options_that_are_shown_give_the_same_model():
    listing = catalog(CLEAN, "--metrics")["my model"]
    assert catalog(listing.preset)["my model"].settings == listing.settings
    assert listing.arguments[-2:] == ('{"a": "b=c"}', "--metrics")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[a]\r\n\r\nctx-sise = 1",
            "presets.ini, line 3: there is no key 'ctx-sise'; the nearest is 'ctx-size'",
        ),
        ("[a]\nload-on-start = 1", "the nearest is 'load-on-startup'"),
        ("[a]\njinja", "line 2: expected"),
        ("[a\n", "line 1: expected"),
        ("[a]".encode("utf-16"), "not UTF-8"),
        ("[a]\nm = a\n[b]\nm = b\nalias = a", "'a' names both a and b"),
        ("[*]\nload-on-startup = on\n[a]\nm = a\n[b]\nm = b", "2 models have load-on-startup"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(text, message):
    with pytest.raises(UsageError, match=message):
        catalog(text, "--models-max", "1")


def test_a_bad_value_costs_only_its_own_model(caplog):
    listings = catalog("[a]\nm = a\nctk = turbo3\n[b]\nc = 1\n[c]\nm = c\nwarmup = true\nport = 1")
    assert "line 3" in listings["a"].problem
    assert "neither 'model' nor 'hf'" in listings["b"].problem  # and it must not become the demo
    assert (listings["c"].problem, listings["c"].settings.http.port) == (None, 9931)
    assert len(caplog.records) == 4


def test_a_folder_lists_models_and_not_their_companions():
    touch("d/plain.Q4_0.gguf", "d/mtp-plain.gguf", "d/mmproj-plain.gguf", "d/notes.txt", "d/._plain.gguf")
    touch(
        "d/split/x-00002-of-00002.gguf", "d/split/x-00001-of-00002.gguf", "d/split/mtp-x.gguf", "d/none/a.txt"
    )
    touch(os.fsdecode(b"d/caf\xe9.gguf"))
    listings = catalog("[split]\nc = 7", "--models-dir", "d")
    assert {name: listing.settings.source.model.name for name, listing in listings.items()} == {
        "caf?": os.fsdecode(b"caf\xe9.gguf"),
        "plain.Q4_0": "plain.Q4_0.gguf",
        "split": "x-00001-of-00002.gguf",
    }
    assert listings["split"].settings.context.size == 7


def test_downloaded_models_are_listed_by_quantisation_and_presets_adjust_or_hide_them():
    files = ("m-UD-Q4_K_XL.gguf", "big/m-q8_0-00001-of-00002.gguf", "m-F16.gguf", "mtp-m-Q4_0.gguf")
    touch(*(f"hub/models--some--m-GGUF/snapshots/abc/{name}" for name in files))
    presets = "[some/m-GGUF:UD-Q4_K_XL]\nc = 7\n[short]\nhf = some/m-GGUF:q8_0\ndedup-cache-models = 1"
    listings = catalog(presets)
    assert {name: (listing.source, listing.is_hidden) for name, listing in listings.items()} == {
        "short": ("preset", False),
        "some/m-GGUF:F16": ("cache", False),
        "some/m-GGUF:Q4_K_XL": ("preset", False),
        "some/m-GGUF:Q8_0": ("cache", True),
    }
    settings = listings["some/m-GGUF:Q4_K_XL"].settings
    assert (settings.source.hf_repo, settings.context.size) == ("some/m-GGUF:Q4_K_XL", 7)


@pytest.mark.parametrize(
    ("value", "samplers"),
    [
        ("top_k;top_p;temperature", ("top_k", "top_p", "temperature")),
        ("top_k; min_p;my note;top_p", ("top_k", "min_p")),
        ("top_k ; temperature", ("top_k",)),
        ("top_k;top_p # temperature", ("top_k", "top_p")),
    ],
)
def test_semicolons_join_samplers_and_otherwise_begin_a_comment(value, samplers):
    (listing,) = catalog(f"[a]\nmodel = a.gguf\nctx-size = 4096;note\nsamplers = {value}").values()
    assert (listing.settings.context.size, listing.settings.generation.sampling["samplers"]) == (
        4096,
        samplers,
    )


def test_a_name_is_listed_as_it_is_written_and_its_other_spelling_works():
    names = ["llama3.2:1.5b", "qwen3:8b-instruct", "qwen3:14b-instruct", "a/b:ud-q4_k_xl"]
    listed = catalog("".join(f"[{name}]\nmodel = a.gguf\n" for name in names))
    assert listed.keys() == {*names[:3], "a/b:Q4_K_XL"}
    router = Router(Settings(), lambda: list(listed.values()))
    found = [router.find(name).listing.name for name in ("llama3.2:5B", "a/b:ud-q4_k_xl", names[1])]
    assert found == ["llama3.2:1.5b", "a/b:Q4_K_XL", names[1]]
