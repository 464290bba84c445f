"""Findings from a server's flags alone."""

import re
from collections.abc import Iterator

from paceline.cli.layers import settings_from
from paceline.cli.option import Option
from paceline.cli.parser import option_named, read_arguments, read_key
from paceline.cli.values import Value
from paceline.core.errors import UsageError
from paceline.core.settings import CACHE_TYPES
from paceline.tools.doctor.finding import Finding
from paceline.tools.doctor.setup import PACELINES, Setup

# For each back end, this gives the most rows in a pass before it changes kernels, and describes the kernels.
THRESHOLDS = {
    "vulkan": (8, "mat-vec kernels take up to 8 rows, or 4 with coopmat2"),
    "cuda": (8, "mat-vec kernels take up to 8 rows; Ampere and later have a few-row kernel up to 24"),
    "rocm": (8, "mat-vec kernels take up to 8 rows"),
    "metal": (16, "few-row kernels take up to 16 rows, and in some formats only 8"),
    "cpu": (
        1,
        "each row beyond the first adds much of a pass's cost, in groups of four where weights are repacked",
    ),
}
_CACHE_FLAGS = {
    "context.key_type": "-ctk",
    "context.value_type": "-ctv",
    "drafting.key_type": "-ctkd",
    "drafting.value_type": "-ctvd",
}
_SPEC_TYPE = re.compile(
    r"draft-(simple|eagle3|mtp|dflash2?|dspark|lilicorr)|ngram-(simple|map-k|map-k4v|mod|cache)"
)
_RENAMED = {"draft": "max", "draft-n": "max", "draft-max": "max", "draft-min": "min", "draft-n-min": "min"}
_DEEP = 32768  # tokens


def of_flags(setup: Setup) -> Iterator[Finding]:
    for message in _refused_by_paceline(setup) if setup.is_paceline else ():
        yield Finding(
            "flag", "error", f"Paceline will not start: {message}.", "", "derived", "paceline sweep flags"
        )
    for name in () if setup.is_paceline else setup.unknown:
        message = f"{name} is not a flag of the llama-server that Paceline follows."
        yield Finding(
            "flag",
            "warning",
            message,
            "Check its spelling, unless it is a fork's.",
            "derived",
            "paceline sweep flags",
        )
    for text in setup.unreadable:
        message = f"The value {text!r} is not a whole number, so these findings assume the default."
        yield Finding("flag", "error", message, "Write only its digits.", "derived", "paceline sweep flags")
    for message, advice in _refusals(setup):
        yield Finding("flag", "error", message, advice, "derived", "paceline sweep flags")
    yield from _of_caches(setup)
    # llama-server's n-gram drafters have lengths of their own.
    if setup.length and any(setup.is_paceline or not kind.startswith("ngram") for kind in setup.drafters):
        yield from _of_width(setup)
    if setup.wants_head:
        yield from _of_depth(setup)


def _refused_by_paceline(setup: Setup) -> Iterator[str]:
    """Asks the server's own parser. Files and folders are left out, since they may be on another machine."""
    taken = []
    for key, text in setup.given:
        named = option_named(key)
        option = named[0] if named else None
        if isinstance(option, Option) and isinstance(option.value, Value) and option.value.touches_disk:
            continue
        try:
            is_flag = key.startswith("-")
            taken += (
                read_arguments([key] if text is None else [key, text])
                if is_flag
                else [read_key(key, text or "")]
            )
        except UsageError as error:
            yield str(error)
    try:
        settings_from(
            *([one for one in taken if one.name.startswith("-") == is_flag] for is_flag in (False, True))
        )
    except UsageError as error:
        yield str(error)


def _refusals(setup: Setup) -> Iterator[tuple[str, str]]:
    is_lenient = setup.is_paceline or not setup.is_named
    own = {"mtp", "auto"} if is_lenient else set()
    for kind in () if setup.is_paceline else sorted(setup.drafters - own):
        if not _SPEC_TYPE.fullmatch(kind):
            yield (
                f"--spec-type {kind} is no type of llama.cpp's.",
                "For a head, use draft-mtp, unless it is a fork's.",
            )
    for flag in () if is_lenient else sorted(setup.spellings):
        if flag in _RENAMED:
            yield f"llama.cpp has removed --{flag}, and refuses it.", f"Use --spec-draft-n-{_RENAMED[flag]}."
        elif PACELINES.fullmatch(flag):
            yield f"--{flag} is Paceline's, and llama-server refuses it.", "Leave it out."


def _of_width(setup: Setup) -> Iterator[Finding]:
    n_slots, length = setup.n_slots, setup.length
    width = n_slots * (1 + length)
    streams, lengths = (",".join(map(str, sorted({1, most}))) for most in (n_slots, length))
    sweep = f"paceline sweep width --streams {streams} --n-max {lengths}"
    message = f"The verify width is {width}: {n_slots} streams x (1 + {length})."
    if setup.is_paceline and setup.texts.get("drafting.fixed") != "on":
        yield Finding(
            "width",
            "note",
            message,
            "That is only a cap: the planner measures what each width costs.",
            "derived",
            sweep,
            width,
        )
        return
    named = re.search("|".join(THRESHOLDS), setup.texts.get("placement.devices", "").lower())
    is_cpu = setup.texts.get("placement.gpu_layers") == "0" or setup.texts.get("placement.devices") == "none"
    back_end = setup.back_end or ("cpu" if is_cpu else named[0] if named else None)
    most, why = THRESHOLDS[back_end or "vulkan"]
    where = (
        f"On {back_end}, {why}"
        if back_end
        else "Vulkan, CUDA and ROCm change kernels after 8 rows (--back-end names yours)"
    )
    fitting = most // n_slots - 1
    advice = (
        f"Try --spec-draft-n-max {fitting}, or fewer slots."
        if fitting > 0
        else "Try it without drafting too."
    )
    if width <= most:
        yield Finding(
            "width", "note", f"{message} {where}, so it is within the threshold.", "", "derived", sweep, width
        )
    else:
        yield Finding(
            "width",
            "warning",
            f"{message} {where}, so it is past the threshold of {most}.",
            advice,
            "derived",
            sweep,
            width,
        )
        if back_end in (None, "vulkan"):
            message = "On Vulkan, 9 rows have given 0.66 (dense) and 0.36 (MoE) of the throughput of 8."
            yield Finding("width", "note", message, "", "reported", sweep)


def _of_caches(setup: Setup) -> Iterator[Finding]:
    types = {name: setup.texts.get(name, "f16").lower() for name in _CACHE_FLAGS}
    for name, kind in types.items():
        if kind not in CACHE_TYPES:
            message = f"{_CACHE_FLAGS[name]} {kind} is an unknown cache type: llama.cpp refuses it."
            yield Finding(
                "cache", "error", message, "Use q8_0.", "derived", "paceline sweep ctx --cache-types f16,q8_0"
            )
    if any(kind.startswith("turbo") for kind in types.values()) and setup.wants_head:
        message = "In a fork that has them, the turbo cache types have hung at 0 t/s with MTP."
        yield Finding(
            "cache",
            "warning",
            message,
            "Use q8_0 for the target and the draft.",
            "reported",
            "paceline sweep flags",
        )
    if "q" in types["context.value_type"] and setup.texts.get("compute.flash_attention", "").lower() in (
        "off",
        "false",
        "0",
        "disabled",
    ):
        message = "A quantised value cache needs flash attention, so the server will not start."
        yield Finding(
            "cache",
            "error",
            message,
            "Use -fa on.",
            "derived",
            "paceline sweep flags '--flags=-fa on,-fa off'",
        )
    if types["context.key_type"] != types["context.value_type"]:
        message = (
            f"Keys are {types['context.key_type']} and values {types['context.value_type']}: "
            "a CUDA build has attention kernels only for the pairs that it was built with."
        )
        yield Finding(
            "cache",
            "note",
            message,
            "Use one type for both if prompts are slow.",
            "derived",
            "paceline sweep ctx --cache-types f16,q8_0",
        )
    yield from _of_draft_cache(setup, types)


def _of_draft_cache(setup: Setup, types: dict[str, str]) -> Iterator[Finding]:
    inherited = {
        name: types[name.replace("drafting.", "context.")]
        for name in types
        if setup.is_paceline and name not in setup.texts
    }
    target, draft = (
        [(types | inherited)[prefix + part] for part in ("key_type", "value_type")]
        for prefix in ("context.", "drafting.")
    )
    if setup.wants_head and target != draft:
        message = (
            f"The caches are mismatched: the target's {'/'.join(target)}, the draft's {'/'.join(draft)}."
        )
        usable = [kind if kind in CACHE_TYPES else "q8_0" for kind in target]
        advice = f"The draft's is f16 unless it is set. To match: -ctkd {usable[0]} -ctvd {usable[1]}"
        yield Finding("cache", "note", message, advice, "derived", "paceline sweep flags")


def _of_depth(setup: Setup) -> Iterator[Finding]:
    window, size = setup.number("drafting.window"), setup.number("context.size")
    if (window == 0 or (window is None and not setup.is_paceline)) and not setup.number("drafting.max_depth"):
        extent = f"{size} tokens" if size else "the model's whole context"
        yield Finding(
            "depth",
            "note" if size and size < _DEEP else "warning",
            f"The draft context grows with depth, up to {extent}, and so do its memory and each draft step.",
            "Use --spec-draft-window 4096 where the server has it. Paceline does that by default.",
            "derived",
            "paceline sweep depth",
            size,
        )
