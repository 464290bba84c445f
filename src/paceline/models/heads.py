"""Finding the MTP head that goes with a model."""

import logging
from difflib import SequenceMatcher
from pathlib import Path

from paceline.core.errors import ModelError
from paceline.models.files import SHARED_CACHE_HEADS, ModelFile, open_model

log = logging.getLogger(__name__)

_CACHE_SHAPE = ("attention.key_length", "attention.key_length_swa")


def find_head(target: ModelFile, named: Path | None) -> ModelFile | None:
    """The named file, else `target` itself if it has a head, else an `mtp-*.gguf` beside it that fits."""
    if named:
        return _open_head(named, target)
    if target.has_head:
        return target
    beside = sorted(target.path.parent.glob("mtp-*.gguf"))
    for path in sorted(beside, key=lambda path: -likeness(path.name, target.path.name)):
        try:
            return _open_head(path, target)
        except ModelError as error:
            log.warning("Not using a head: %s", error)
    return None


def likeness(name: str, other: str) -> float:
    return SequenceMatcher(None, name.lower(), other.lower()).ratio()


def _open_head(path: Path, target: ModelFile) -> ModelFile:
    head = open_model(path)
    if not head.has_head:
        raise ModelError(f"{path} has no MTP head, and drafting with a whole model is not supported")
    must_match = {
        "architecture": (SHARED_CACHE_HEADS.get(head.architecture, head.architecture), target.architecture),
        "hidden width": (head.width, target.width),
        "vocabulary size": (head.n_vocab, target.n_vocab),
    }
    if head.architecture in SHARED_CACHE_HEADS:
        must_match |= {name: (head.parameter(name), target.parameter(name)) for name in _CACHE_SHAPE}
    for what, (its, wanted) in must_match.items():
        if its != wanted:
            raise ModelError(
                f"the head {path} does not fit {target.path.name}: its {what} is {its}, not {wanted}"
            )
    return head
