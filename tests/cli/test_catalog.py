"""Presets, and the models that a router finds."""

import json
import os
import random
import re
from pathlib import Path

import pytest
from support import counting, projectors, tiny

from paceline.cli.catalog import list_models
from paceline.cli.parser import read_arguments, read_environment
from paceline.core.errors import UsageError
from paceline.core.settings import Settings, value_at
from paceline.front.supervisor.router import Router
from paceline.models.outline import holds_model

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
        re.sub(r"= (.*)", r"= '\1'", CLEAN),
        re.sub(r"= (.*)", r'= "\1" ; "why"', CLEAN),
        re.sub(r"= (.*)", lambda value: f"= {json.dumps(value[1])}", CLEAN),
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
        ("[a]\nCTX-SIZE = 1", "the nearest is 'ctx-size'"),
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


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ('model = "C# models; new/a.gguf" # why', "source.model", Path("C# models; new/a.gguf")),
        ("model = Ann's/a.gguf ; Ann's", "source.model", Path("Ann's/a.gguf")),
        ('ts = "1,3"', "placement.tensor_split", (1, 3)),
        ('tags = "a,b", "c"', "source.tags", ("a,b", "c")),
        (r'ot = "blk\.\d=CPU"', "placement.tensor_overrides", ((r"blk\.\d", "CPU"),)),
        ('reverse-prompt = " # "', "generation.stop", (" # ",)),
        ('reasoning-budget-message = ""', "chat.reasoning_budget_message", ""),
        ('chat-template-kwargs = {"a": "#;"} # why', "chat.template_kwargs", {"a": "#;"}),
        ('samplers = "top_k;top_p"', "generation.sampling", {"samplers": ("top_k", "top_p")}),
    ],
)
def test_quotes_around_a_whole_value_are_dropped_and_hide_comment_marks(line, name, value):
    listing = catalog(f"[*]\nhf = a/b\n[a]\n{line}")["a"]
    assert (listing.problem, value_at(listing.settings, name)) == (None, value)
    assert catalog(listing.preset)["a"].settings == listing.settings


def write(writer, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return writer(Path(name), **options)


def routed(*arguments):
    listings = list(catalog(*arguments).values())
    return Router(Settings(), lambda: listings)


@pytest.mark.parametrize(
    "companion",
    [
        counting.dflash,
        counting.eagle3,
        counting.dspark,
        projectors.qwen,
        tiny.adapter,
        tiny.assistant,
        lambda path: tiny.dense(path, trunk=False),
        lambda path: tiny.dense(path, trunk=False, tensors_per_part=2),
    ],
)
def test_a_file_is_judged_by_its_header(companion):
    for folder in ("d", "d/otter", "hub/models--me--Otter/snapshots/abc"):
        write(tiny.dense, f"{folder}/Otter-Q4_K.gguf")
        write(companion, f"{folder}/Otter-A-BF16.gguf")
    write(tiny.dense, "d/mtp-tuned.gguf")
    listings = catalog("", "--models-dir", "d")
    assert listings.keys() == {"Otter-Q4_K", "otter", "mtp-tuned", "me/Otter:Q4_K"}
    assert listings["otter"].settings.source.model.name == "Otter-Q4_K.gguf"


def test_a_damaged_header_is_never_an_error():
    whole, chance = write(projectors.qwen, "whole.gguf").read_bytes()[:2000], random.Random(0)
    for number in range(300):
        at = chance.randrange(1000)
        (path := Path(f"{number}.gguf")).write_bytes(
            whole[:at] + chance.randbytes(8) + whole[at + 8 : 2 * at]
        )
        assert holds_model(path) in (True, False)
    Path("short.gguf").write_bytes(whole[:100])
    assert (holds_model(Path("short.gguf")), holds_model(Path("whole.gguf"))) == (True, False)


def test_what_an_unloaded_model_takes_is_read_from_its_projector():
    for name in ("d/sees/Otter-Q4_K.gguf", "d/plain.gguf", "hub/models--me--Otter/snapshots/new/m-F16.gguf"):
        write(tiny.dense, name)
    write(counting.dflash, "d/sees/Otter-DFlash-BF16.gguf")
    for name in (
        "d/sees/mmproj-F16.gguf",
        "d/mmproj-other.gguf",
        "hub/models--me--Otter/snapshots/old/mmproj.gguf",
    ):
        write(projectors.qwen, name)
    write(projectors.whisper, "ear.gguf")
    presets = (
        "[hears]\nm = d/plain.gguf\nmmproj = ear.gguf\n[blind]\nm = d/sees/Otter-Q4_K.gguf\nno-mmproj = 1"
    )
    assert {name: one.media_kinds for name, one in catalog(presets, "--models-dir", "d").items()} == {
        "sees": ("image",),
        "me/Otter:F16": ("image",),
        "hears": ("audio",),
        "plain": (),
        "blind": (),
    }


@pytest.mark.parametrize(
    ("presets", "name", "listed"),
    [
        ("", "me/Demo-GGUF", "me/Demo-GGUF:Q4_K_M"),
        ("", "me/demo-gguf", "me/Demo-GGUF:Q4_K_M"),
        ("", "me/Demo-GGUF:q8_0", "me/Demo-GGUF:Q8_0"),
        ("", "me/Demo-GGUF:UD-Q2_K_XL", "me/Demo-GGUF:Q2_K_XL"),
        ("", "me/Untagged", "me/Untagged"),
        ("[me/Demo-GGUF:Q4_K_M]\nc = 7", "me/Demo-GGUF", "me/Demo-GGUF:Q4_K_M"),
        ("[me/Demo-GGUF]\nc = 7", "me/Demo-GGUF", "me/Demo-GGUF"),
        ("[mine]\nhf = me/Other:Q8_0", "me/Other:q8_0", "mine"),
        ("[mine]\nhf = me/Other:Q8_0", "me/Other", "mine"),
        ("", "me/Demo-GGUF:F16", None),
        ("", "me/Other", None),
    ],
)
def test_a_model_of_the_hub_is_found_under_any_name_that_hf_takes(presets, name, listed):
    touch(
        *(f"hub/models--me--Demo-GGUF/snapshots/a/d-{tag}.gguf" for tag in ("Q8_0", "Q4_K_M", "UD-Q2_K_XL"))
    )
    touch("hub/models--me--Untagged/snapshots/a/model.gguf")
    found = routed(presets).find(name)
    assert (found and (found.listing.name, found.listing.problem)) == (listed and (listed, None))


@pytest.mark.parametrize(
    "line", ["m = .", "m = a\nmmproj = /", f"m = {'a' * 5000}/b", "hf = a\0b", "mm = a\0"]
)
def test_an_impossible_path_does_not_stop_the_list(line):
    touch("mmproj.gguf", "other.gguf")
    assert catalog(f"[a]\n{line}")["a"].media_kinds == ()
