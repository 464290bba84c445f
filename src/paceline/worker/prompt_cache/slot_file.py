"""A saved slot: a safetensors file, whose metadata has the format, the model and a checksum of the rest.

Its tokens and media suit any model of the same family, under any settings and in any later release. The other
arrays are libllama's own, and suit only the identity that they were made under.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from paceline.core.errors import RequestError
from paceline.core.media import Attachment, Attachments, Kind, Medium, Span
from paceline.core.owners import Owner
from paceline.worker.drafting.drafter import DrafterState
from paceline.worker.prompt_cache.prefix import Checkpoint, Prefix, SlotDump

FORMAT = 2  # It added images and sounds.
_KEY = "paceline.slot"
_LONGEST_HEADER = 2**24  # bytes


class SavedSlot(NamedTuple):
    dump: SlotDump
    fingerprint: str
    family: str | None  # A file may name its model by the fingerprint alone.
    identity: str


class Label(NamedTuple):
    key: str  # its owner's
    n_tokens: int


def write(path: Path, saved: SavedSlot) -> None:
    prefix, target, drafter, checkpoints = saved.dump
    blobs = {"target": target, "drafter": drafter.cache}
    blobs |= {f"checkpoint.{one.length}": one.state for one in checkpoints}
    arrays: dict[str, NDArray[Any]] = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    arrays |= {"tokens": np.array(prefix.tokens, np.int32), "rows": drafter.rows}
    for index, attachment in enumerate(prefix.attachments):
        arrays[f"medium.{index}"] = np.frombuffer(attachment.medium.data, np.uint8)
    if second := drafter.second:
        arrays |= {"second.drafter": np.frombuffer(second.cache, np.uint8), "second.rows": second.rows}
    facts = {
        "format": FORMAT,
        "model": saved.fingerprint,
        "family": saved.family,
        "circumstances": saved.identity,
        "owner": prefix.owner,
        "forgets": bool(checkpoints),
        "checkpoints": [(one.length, one.is_fork) for one in checkpoints],
        "adapter_scales": prefix.adapter_scales,
        "n_prompt": prefix.n_prompt,
        "drafter_position": drafter.position,
        "second.drafter_position": second and second.position,
        "attachments": [(one.start, one.stop, one.medium.kind, one.spans) for one in prefix.attachments],
    }
    text = json.dumps(facts)
    safetensors.numpy.save_file(arrays, path, {_KEY: text, "sha256": _checksum(text, arrays)})
    with path.open("rb") as file:
        os.fsync(file.fileno())


def read_label(path: Path) -> Label | None:
    """Returns None if the file is no saved slot. Unlike safetensors, it knows one that was cut short."""
    with path.open("rb") as file:
        text = file.read(min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER))
    try:
        header = json.loads(text)
        return Label(_owner(json.loads(header["__metadata__"][_KEY])).key, header["tokens"]["shape"][0])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def read(path: Path) -> SavedSlot:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            text = metadata[_KEY]
            facts = json.loads(text)
            if facts["format"] > FORMAT:
                raise RequestError(f"{path.name} is in format {facts['format']}, from a later Paceline")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["sha256"] != _checksum(text, arrays):
            raise RequestError(f"{path.name} is damaged: its checksum is wrong")
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError):
        raise RequestError(f"{path.name} is damaged, or is not a slot that Paceline saved") from None
    checkpoints = [
        Checkpoint(length, is_fork, bytearray(arrays.pop(f"checkpoint.{length}").data))
        for length, is_fork in facts["checkpoints"]
    ]
    scales = tuple(facts["adapter_scales"])
    prefix = Prefix(arrays["tokens"].tolist(), scales, facts["n_prompt"], owner=_owner(facts))

    def medium(index: int, kind: Kind) -> Medium:
        return Medium(kind, arrays[f"medium.{index}"].tobytes(), prefix.owner)

    prefix.attachments = Attachments(
        Attachment(start, stop, medium(index, kind), [*starmap(Span, spans)])
        for index, (start, stop, kind, spans) in enumerate(facts.get("attachments", ()))
    )

    def drafter_state(of: str) -> DrafterState:
        cache = bytearray(arrays[f"{of}drafter"].data)
        return DrafterState(facts[f"{of}drafter_position"], cache, arrays[f"{of}rows"])

    drafter = drafter_state("")._replace(second=drafter_state("second.") if "second.rows" in arrays else None)
    dump = SlotDump(prefix, bytearray(arrays["target"].data), drafter, checkpoints)
    return SavedSlot(dump, facts["model"], facts.get("family"), facts["circumstances"])


def _owner(facts: Mapping[str, Any]) -> Owner:
    return Owner(*facts.get("owner", ()))


def _checksum(text: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
