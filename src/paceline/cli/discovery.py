"""Finding models in folders, under the names that llama-server gives them."""

import re
from collections.abc import Iterable
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.core.media import Kind
from paceline.core.paths import UNFINISHED
from paceline.core.settings import Settings
from paceline.models.names import choose_file, is_model, part_names
from paceline.models.outline import holds_model
from paceline.models.projectors import best_projector, kinds_of, projector_beside


def models_in(folder: Path) -> dict[str, Path]:
    """Returns the models by name. A file gives its own name, and a subfolder gives its name to its model."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith(UNFINISHED))
        found = {path.stem: path for path in _models(entries)}
        for entry in entries:
            if inside := _models(entry.glob("*.gguf")):
                found[entry.name] = min(inside, key=lambda path: not is_model(path.name))
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return found


def cached_models() -> dict[str, tuple[str, ...]]:
    """Returns each model that `-hf` has downloaded as `repo:QUANT`, with `repo` if that means it too."""
    # A server with one model has no need of it.
    from paceline.models.hub_cache import cached_repos, files_in, snapshots

    found: dict[str, tuple[str, ...]] = {}
    for repo in cached_repos():
        paths = _models(snapshot / name for snapshot in snapshots(repo) for name in files_in(snapshot))
        if names := [path.name for path in paths if is_model(path.name)]:
            found |= {f"{repo}:{quant}": () for quant in map(quant_of, names) if quant}
            usual = quant_of(choose_file(repo, names, ""))
            found[f"{repo}:{usual}" if usual else repo] = (repo,)
    return found


def quant_of(name: str) -> str | None:
    match = re.search(r"[-.](\w+)$", re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", name))
    return match[1].upper() if match else None


def media_kinds(settings: Settings) -> tuple[Kind, ...]:
    """Returns what the model will take besides text, as far as the files on disk tell."""
    try:
        projector = _projector_of(settings) if settings.media.has_projector else None
    except (OSError, ValueError):  # A bad path costs only its own model, when that is loaded.
        return ()
    return kinds_of(projector) if projector else ()


def _projector_of(settings: Settings) -> Path | None:
    if settings.media.projector:
        return settings.media.projector
    if repo := settings.source.hf_repo:
        from paceline.models.hub_cache import files_in, snapshots

        found = ((one, best_projector(files_in(one))) for one in snapshots(repo.partition(":")[0]))
        return next((snapshot / name for snapshot, name in found if name), None)
    return settings.source.model and projector_beside(settings.source.model, is_quiet=True)


def _models(paths: Iterable[Path]) -> list[Path]:
    """Returns the models among the paths, and of a split one only the first part."""
    first_parts = (path for path in paths if path.suffix == ".gguf" and part_names(path.name)[0] == path.name)
    return sorted(path for path in first_parts if path.is_file() and holds_model(path))
