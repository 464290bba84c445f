"""Finding the MTP head, or the draft model, that goes with a model."""

import logging
from collections.abc import Collection

from paceline.core.drafter_names import SHARED_CACHE_HEADS
from paceline.core.errors import ModelError
from paceline.models.files import ModelFile, open_model
from paceline.models.names import name_similarity

log = logging.getLogger(__name__)

_CACHE_SHAPE = ("attention.key_length", "attention.key_length_swa")
_MOST_PADDING = 512  # models of one family round their vocabulary up differently


def as_head_or_model(
    file: ModelFile, target: ModelFile, sources: Collection[str]
) -> tuple[ModelFile | None, ModelFile | None]:
    """Checks the file that `-md` names, and returns `(head, None)` or `(None, draft model)`.

    It is taken as a head where `sources` allows both.
    """
    path, as_head, as_model = file.path, "head" in sources, "model" in sources
    if file.has_head and as_head:
        try:
            return _checked_head(file, target), None
        except ModelError:
            if file.is_only_head or not as_model:
                raise
    if file.is_only_head:
        raise ModelError(f"{path} is an MTP head, so --spec-type must be auto or include draft-mtp")
    if not as_model:
        raise ModelError(f"{path} has no MTP head, so --spec-type must be auto or include draft-simple")
    if abs(file.n_vocab - target.n_vocab) > _MOST_PADDING:
        raise ModelError(
            f"the draft model {path} does not fit {target.path.name}: "
            f"its vocabulary size is {file.n_vocab}, not {target.n_vocab}"
        )
    return None, file


def find_head(target: ModelFile) -> ModelFile | None:
    """Returns `target` itself if it has a head, and otherwise any `mtp-*.gguf` beside it that fits."""
    if target.has_head:
        return target
    beside = sorted(target.path.parent.glob("mtp-*.gguf"))
    for path in sorted(beside, key=lambda path: -name_similarity(path.name, target.path.name)):
        try:
            return _checked_head(open_model(path), target)
        except ModelError as error:
            log.warning("Not using a head: %s", error)
    return None


def _checked_head(head: ModelFile, target: ModelFile) -> ModelFile:
    path = head.path
    if not head.has_head:
        raise ModelError(f"{path} has no MTP head")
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
