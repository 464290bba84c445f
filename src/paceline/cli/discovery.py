"""Finding models by their files' names, under the names that llama-server gives them."""

import re
from collections.abc import Iterable
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.models.names import is_model

_PART = re.compile(r"-(\d{5})-of-\d{5}$")


def models_in(folder: Path) -> dict[str, Path]:
    """Returns the models by name. A file gives its own name, and a subfolder gives its name to its model."""
    try:
        entries = sorted(folder.iterdir())
        found = {path.stem: path for path in _models(entries)}
        for entry in entries:
            if inside := _models(entry.glob("*.gguf")):
                found[entry.name] = inside[0]
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return found


def cached_models() -> list[str]:
    """Returns the models that `-hf` has downloaded, each as `repo:QUANT`."""
    from paceline.models.hub_cache import caches  # a server with one model has no need of it

    return sorted(
        {
            f"{repo.name.removeprefix('models--').replace('--', '/', 1)}:{quant}"
            for cache in caches()
            for repo in cache.glob("models--*")
            for path in _models(repo.glob("snapshots/*/**/*.gguf"))
            if (quant := quant_of(path))
        }
    )


def quant_of(path: Path) -> str | None:
    match = re.search(r"[-.](\w+)$", _PART.sub("", path.stem))
    return match[1].upper() if match else None


def _models(paths: Iterable[Path]) -> list[Path]:
    """Returns the models among the paths: no heads or projectors, and only a split model's first part."""
    return sorted(path for path in paths if is_model(path.name) and _is_first(path) and path.is_file())


def _is_first(path: Path) -> bool:
    return not (part := _PART.search(path.stem)) or int(part[1]) == 1
