"""Finding the projector that goes with a model."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from paceline.core.media import Kind
from paceline.models.names import has_quant
from paceline.models.outline import holds_model, read_outline

log = logging.getLogger(__name__)

_PREFERRED_QUANTS = ("Q8_0", "F16", "BF16")
_ENCODERS: dict[Kind, str] = {"image": "clip.has_vision_encoder", "audio": "clip.has_audio_encoder"}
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


def projector_beside(model: Path, *, is_quiet: bool = False) -> Path | None:
    """It must have the model's name. One with no name counts if the folder has no other model.

    Another model's projector may well load, and the model would then see nonsense.
    """
    names, subject = [path.name for path in model.parent.glob("*.gguf")], _subject(model.name)
    if not (other := best_projector(names)):
        return None
    is_alone = not any(holds_model(model.with_name(name)) for name in names if _subject(name) != subject)
    best = best_projector(
        name for name in names if _subject(name) == subject or (is_alone and not _subject(name))
    )
    if not (best or is_quiet):
        log.info("Not using %s, which may be another model's. --mmproj names it if it is this one's.", other)
    return model.with_name(best) if best else None


def kinds_of(projector: Path) -> tuple[Kind, ...]:
    outline = read_outline(projector)
    values = outline.values if outline else {}
    return tuple(kind for kind, key in _ENCODERS.items() if values.get(key))


def _subject(name: str) -> str:
    return re.sub(r"[\W_]", "", _FILLER.sub("", name.lower()))
