import re
import shlex
import subprocess
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from support.folders import PROJECT

from llama.source import pinned_source
from paceline.cli.option import Option
from paceline.cli.options import ALL
from paceline.cli.parser import parse
from paceline.cli.reference import markdown
from paceline.commands import run
from paceline.core.errors import UsageError
from paceline.core.requests import Sampling
from paceline.core.settings import Placement, Settings, with_values


def test_a_llama_server_command_line():
    line = (
        "-m 'my model.gguf' -c 8192 -np 2 -kvu -ngl 99 -fa on -ctk q8_0 --cache_type_v q4_0 -ts 3,1 -t -1 "
        "--spec-type draft-mtp --spec-draft-n-max=2 --temp 0.6 -s -1 -l 7+1 -l 9-inf -l 7+2 "
        "--port 1 --port 8080"
    )
    assert parse(shlex.split(line)) == with_values(
        Settings(),
        {
            "source.model": Path("my model.gguf"),
            "context.size": 8192,
            "context.slots": 2,
            "context.unified": True,
            "http.port": 8080,
            "placement.gpu_layers": 99,
            "compute.flash_attention": "on",
            "context.key_type": "q8_0",
            "context.value_type": "q4_0",
            "placement.tensor_split": (3, 1),
            "drafting.sources": ("head",),
            "drafting.max_length": 2,
            "generation.sampling": {
                "temperature": 0.6,
                "seed": -1,
                "logit_bias": ((7, 2), (9, float("-inf"))),
            },
        },
    )


def test_an_empty_projector_names_none():
    assert parse(["--mmproj", ""]) == Settings()


def test_the_last_value_wins_across_spellings():
    assert parse(shlex.split("-c 512 --ctx-size 0 -kvu --no-kv-unified -nocb -cb")) == with_values(
        Settings(), {"context.unified": False}
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--ctx-sise 1", "did you mean --ctx-size"),
        ("-npp 3", "there is no flag -npp"),
        ("model.gguf", "a model is named with -m"),
        ("-c", "-c needs a value"),
        ("-m --port 1", "-m needs a value"),
        ("-c 4k", "-c needs a whole number"),
        ("--port 70000", "from 0 to 65535, not '70000'"),
        ("-np 0", "from 1 to 256"),
        ("--temp nan", "needs a number"),
        ("-ctk q9", "one of f32, f16"),
        ("-ctk turbo3", "use q8_0"),
        ("-l 7", "a token id and a signed bias"),
        ("--pooling nonsense", "one of none, mean"),
        ("--image-max-tokens many", "needs a whole number"),
        ("--metrics=1", "takes no value"),
        ("-m a -hf b/c", "keep one"),
    ],
)
def test_a_bad_command_line(line, message):
    with pytest.raises(UsageError, match=message):
        parse(shlex.split(line))


def paths_in(group, prefix=""):
    for field in fields(group):
        value, path = getattr(group, field.name), prefix + field.name
        yield from paths_in(value, f"{path}.") if is_dataclass(value) else [path]


def test_the_drafter_follows_the_target_in_what_no_flag_of_its_own_sets():
    def placement(line):
        settings = parse(shlex.split(f"-ngl 9 -dev A,B -sm row -ts 3,1 -mg 1 -cmoe --no-host {line}"))
        return settings.drafting.placement_beside(settings.placement)

    shared = {"split_mode": "row", "tensor_split": (3, 1), "main_gpu": 1, "pins_weights": False}
    assert placement("") == Placement(devices=("A", "B"), **shared)
    assert placement("-ngld 2 -devd none") == Placement(gpu_layers=2, devices=(), **shared)


def test_the_table_covers_every_setting_and_no_flag_twice():
    without_a_flag = {"generation.sampling", "min_keep", "source.alias", "source.other_aliases", "log.label"}
    follow_the_target = ("split_mode", "tensor_split", "main_gpu", "pins_weights")
    without_a_flag |= {f"drafting.placement.{name}" for name in follow_the_target}
    settable = {*paths_in(Settings()), *paths_in(Sampling())} - without_a_flag
    assert settable <= {option.field for option in ALL if isinstance(option, Option)}
    flags = [flag for option in ALL for flag in option.flags]
    assert len(flags) == len(set(flags))


def test_help_lists_every_flag(capsys):
    assert run(["serve", "--help"]) == 0
    assert {flag for option in ALL for flag in option.flags} <= set(
        capsys.readouterr().out.replace(",", " ").split()
    )


def test_the_overview_is_one_screen_whose_flags_exist(capsys):
    assert run(["--help"]) == 0
    overview = capsys.readouterr().out
    assert len(overview.splitlines()) <= 24
    assert max(map(len, overview.splitlines())) <= 80
    shown = set(re.findall(r" (--?[a-z][a-z-]*)", overview)) - {"--help", "--url"}
    assert {"-m", "--port"} <= shown <= {flag for option in ALL for flag in option.flags}


def test_windows_is_refused_in_one_sentence():
    code = "import sys; sys.platform = 'win32'; import paceline.commands"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr == "Paceline does not run on Windows: install it inside WSL.\n"


def test_the_flag_reference_is_current():
    assert (PROJECT / "docs" / "flags.md").read_text() == markdown(), "run: make docs"


def test_every_flag_and_variable_of_llama_server_is_accounted_for():
    flags, variables = set(), set()
    for entry in (pinned_source() / "common" / "arg.cpp").read_text().split("add_opt(common_arg(")[1:]:
        settings = "".join(re.findall(r"\.set_\w+\([^)]*\)", entry))
        programs = re.search(r"set_examples\(\{(.*?)\}", settings, re.DOTALL)
        is_excluded = re.search(r"set_excludes\([^)]*SERVER", settings) or "set_preset_only" in settings
        if not is_excluded and (not programs or re.search("_SERVER|_COMMON", programs[1])):
            flags.update(re.findall(r'"(-[^"]+)"', re.search(r"(\{[^}]*\},\s*)+", entry)[0]))
            variables.update(re.findall(r'set_env\("(\w+)"', settings))
    assert len(flags) > 350
    assert flags - {flag for option in ALL for flag in option.flags} == {
        "-h",
        "--help",
        "--usage",
        "--version",
    }
    assert variables <= {name for option in ALL for name in option.variables}


def test_devices_are_listed_as_llama_server_lists_them(capsys):
    assert run(["serve", "--list-devices"]) == 0
    assert capsys.readouterr().out.startswith("Available devices:\n  ")
