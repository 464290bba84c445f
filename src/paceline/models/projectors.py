"""Finding the projector that goes with a model."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from paceline.models.names import has_quant, is_model

log = logging.getLogger(__name__)

_PREFERRED_QUANTS = ("Q8_0", "F16", "BF16")
# These say nothing of which model a file is for.
_FILLER = re.compile(
    r"mmproj|\.gguf$|\d{5}-of-\d{5}|\b(model|ud|b?f\d\d|mxfp4\w*|[it]?q\d\w*)\b", re.IGNORECASE
)


def best_projector(names: Iterable[str]) -> str | None:
    """Of the names of a repository's files, returns that of the projector to use."""
    found = sorted(
        name for name in names if PurePosixPath(name.lower()).match("[!.]*.gguf") and "mmproj" in name.lower()
    )
    preferred = (name for quant in _PREFERRED_QUANTS for name in found if has_quant(name, quant))
    return next(preferred, found[0] if found else None)


def projector_beside(model: Path) -> Path | None:
    """It must have the model's name. One with no name counts if the folder has no other model.

    Another model's projector may well load, and the model would then see nonsense.
    """
    names, subject = [path.name for path in model.parent.glob("*.gguf")], _subject(model.name)
    is_alone = all(_subject(name) == subject for name in names if is_model(name))
    best = best_projector(
        name for name in names if _subject(name) == subject or (is_alone and not _subject(name))
    )
    if not best and (other := best_projector(names)):
        log.info("Not using %s, which may be another model's. --mmproj names it if it is this one's.", other)
    return model.with_name(best) if best else None


def _subject(name: str) -> str:
    return re.sub(r"[\W_]", "", _FILLER.sub("", name.lower()))
