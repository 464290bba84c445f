"""Findings from a model's files: whether there is a head, and how much memory it needs."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from paceline.core.errors import ModelError, PacelineError
from paceline.core.events import describe_bytes
from paceline.core.settings import (
    CACHE_TYPES,
    DRAFTERS,
    Compute,
    ContextSettings,
    Drafting,
    Placement,
    Settings,
)
from paceline.models.files import ModelFile, open_model
from paceline.models.heads import find_head
from paceline.models.locate import Located, with_drafter
from paceline.tools.doctor.finding import Finding
from paceline.tools.doctor.setup import Setup
from paceline.worker.loading.dry_run import DryRun
from paceline.worker.loading.sizing import asked_shape

_SWEEP = "paceline sweep width --streams 1"


def of_files(setup: Setup) -> Iterator[Finding]:
    if "drafting.path" in setup.texts and not setup.drafters:
        message = "-md names a drafter and --spec-type names none, so it may be loaded and unused."
        yield Finding("head", "warning", message, "Add --spec-type draft-mtp for a head.", "reported", _SWEEP)
    try:
        if "source.model" not in setup.texts:
            raise ModelError("no -m names one")
        target = open_model(Path(setup.texts["source.model"]).expanduser())
    except ModelError as error:
        yield from _without_file(setup, str(error))
        return
    if target.is_encoder:  # It has no head and no cache.
        return
    try:
        if named := setup.texts.get("drafting.path"):
            files = with_drafter(Located("", target), Path(named).expanduser(), DRAFTERS)
        else:
            files = Located("", target, find_head(target))
        if files.layer_drafter and setup.wants_head:
            files = replace(files, head=find_head(target))
        yield from _of_head(setup, target, files.head)
        files = replace(files, head=files.head if setup.wants_head else None)
        yield _memory(setup, files if setup.drafters else Located("", target))
    except PacelineError as error:
        yield Finding(
            "model", "error", f"{error}.", "The server is likely to refuse it too.", "measured", _SWEEP
        )


def _without_file(setup: Setup, why: str) -> Iterator[Finding]:
    message = f"The model's file was not read ({why}), so its head and its memory are unknown."
    yield Finding("model", "note", message, "Run this where the file is, with -m.", "measured", _SWEEP)
    if setup.wants_head:
        message = "For scale, MTP has cost 0.96 GB of VRAM on a 35B MoE and 1.55 GB on a dense 27B."
        yield Finding("memory", "note", message, "", "reported", "paceline sweep depth")
    elif not (setup.drafters or "drafting.path" in setup.texts or "router.preset" in setup.texts):
        message = "Drafting is off, so any head that the model has is unused."
        yield Finding("head", "note", message, "Add --spec-type draft-mtp to use it.", "derived", _SWEEP)


def _of_head(setup: Setup, target: ModelFile, head: ModelFile | None) -> Iterator[Finding]:
    is_only_beside = (
        head and head is not target and "drafting.path" not in setup.texts and not setup.is_paceline
    )
    if setup.wants_head and not head and setup.drafters != {"auto"}:
        lack = (
            "declares a head and lacks its weights"
            if target.parameter("nextn_predict_layers")
            else "has no head"
        )
        message = f"The MTP head is missing: {target.path.name} {lack}."
        yield Finding(
            "head",
            "error",
            message,
            "Use a file that was converted with it, or name one with -md.",
            "measured",
            _SWEEP,
        )
    elif head and not setup.wants_head:
        advice = "Add --spec-type draft-mtp" + (f" -md {head.path}" if is_only_beside else "")
        yield Finding(
            "head", "warning", f"The MTP head in {head.path.name} is unused.", advice, "measured", _SWEEP
        )
    elif head and is_only_beside:
        message = f"The MTP head is in {head.path.name}, which nothing names."
        yield Finding("head", "warning", message, f"Add -md {head.path}", "derived", _SWEEP)


def _memory(setup: Setup, files: Located) -> Finding:
    """Estimates the memory from libllama's own figures, without allocating any."""

    def kind(name: str, default: str = "f16") -> str:
        given = setup.texts.get(name, default).lower()
        return given if given in CACHE_TYPES else "q8_0"

    window = setup.number("drafting.window")
    context = ContextSettings(
        size=setup.number("context.size") or None,
        slots=min(setup.number("context.slots") or 0, 256) or None,
        unified={"on": True, "off": False}.get(setup.texts.get("context.unified", "")),
        key_type=kind("context.key_type"),
        value_type=kind("context.value_type"),
    )
    if context.unified is None and not (setup.is_paceline or context.slots):
        context = replace(context, unified=True)  # llama-server's automatic slots share a cache
    defaults = (context.key_type, context.value_type) if setup.is_paceline else ("f16", "f16")
    drafting = Drafting(
        window=Drafting.window * setup.is_paceline if window is None else window,
        vocabulary=0,
        key_type=kind("drafting.key_type", defaults[0]),
        value_type=kind("drafting.value_type", defaults[1]),
    )
    compute = Compute(micro_batch_size=setup.number("compute.micro_batch_size") or None)
    settings = Settings(compute=compute, context=context, placement=Placement(devices=()), drafting=drafting)
    with ExitStack() as resources:
        dry_run = DryRun(files, settings, resources)
        length = min(setup.length, 64) if setup.drafters else 0
        sizes = dry_run.footprint(asked_shape(dry_run.model, settings, length))["CPU"]
    message = f"The estimated memory, over all devices, is {describe_bytes(sizes)}."
    advice = "A GPU's buffers will differ. -c and the cache types move it most."
    return Finding(
        "memory",
        "note",
        message,
        advice,
        "derived",
        "paceline sweep depth",
        round(sum(sizes.values()) / 2**20),
    )
