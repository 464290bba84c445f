"""What a GGUF file's name says about it."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath

from paceline.core.errors import ModelError

_USUAL_QUANTS = ("Q4_K_M", "Q8_0")
_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")
_COMPANION = re.compile(
    r"^(\.|(mtp|dflash2?|dspark|eagle3)[-_.]|imatrix)|mmproj|imatrix\.gguf$", re.IGNORECASE
)
_LAYER_DRAFTER = re.compile(r"(?<![a-z])(dflash|dspark|eagle-?3)", re.IGNORECASE)


def part_names(name: str) -> list[str]:
    """Returns the names of all the files of the model that `name` is a part of."""
    if not (match := _PART.fullmatch(name)):
        return [name]
    count = max(1, int(match["count"]))
    return [f"{match['stem']}-{index:05}-of-{count:05}.gguf" for index in range(1, count + 1)]


def part_paths(path: Path) -> list[Path]:
    return [path.parent / name for name in part_names(path.name)]


def is_model(name: str) -> bool:
    """Whether the file is a model, and not a drafter, a projector or another file that comes with one."""
    return name.endswith(".gguf") and not _COMPANION.search(PurePosixPath(name).name)


def has_quant(name: str, quant: str) -> bool:
    """Whether the name has this whole tag, so that `F16` is not found in `BF16`."""
    return bool(re.search(rf"(^|[-./_]){re.escape(quant)}[-./]", name, re.IGNORECASE))


def source_in(name: str) -> str | None:
    """Returns `eagle3`, `dflash` or `dspark` if the file is named as such a drafter."""
    found = name.endswith(".gguf") and _LAYER_DRAFTER.search(PurePosixPath(name).name)
    return found[1].lower().replace("-", "") if found else None


def name_similarity(name: str, other: str) -> float:
    return SequenceMatcher(None, name.lower(), other.lower()).ratio()


def usual_quant(names: Sequence[str]) -> str:
    """Returns the quantisation that a repository's bare name means, or "" if it has no usual one."""
    models = _models(names)
    return next((quant for quant in _USUAL_QUANTS if any(has_quant(one, quant) for one in models)), "")


def choose_file(repo: str, names: Sequence[str], quant: str) -> str:
    """Returns the first part of the model with this quantisation, or with a usual one if none is given."""
    if not (models := _models(names, quant or usual_quant(names))):
        if others := _models(names):
            raise ModelError(f"{repo} has no {quant} file. It has: {', '.join(sorted(others))}")
        raise ModelError(f"{repo} has no GGUF model")
    return models[0]


def _models(names: Sequence[str], quant: str = "") -> list[str]:
    """One with a drafter's kind anywhere in its name counts only if all have."""
    found = {
        part_names(name)[0] for name in names if is_model(name) and (not quant or has_quant(name, quant))
    }
    return sorted(
        [name for name in found if not source_in(name)] or found, key=lambda name: (len(name), name)
    )


def canonical_name(name: str) -> str:
    """Returns the name under which a cached file is listed: `repo:ud-q4_k_xl` becomes `repo:Q4_K_XL`."""
    repo, colon, tag = name.rpartition(":")
    return f"{repo}:{re.split('[-.]', tag)[-1].upper()}" if colon else name
