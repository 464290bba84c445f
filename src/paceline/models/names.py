"""What a GGUF file's name says about it."""

import re
from difflib import SequenceMatcher
from pathlib import PurePosixPath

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
