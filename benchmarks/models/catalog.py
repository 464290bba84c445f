"""From a model's name on a command line to its file, which is written the first time."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.models import flash_next, gemma4, reference, twins, vocabularies
from paceline.core.cache_folder.receipts import keeping
from paceline.core.errors import ModelError
from paceline.core.paths import cache_folder
from paceline.core.settings import Drafting, Source
from paceline.models.files import open_model
from paceline.models.locate import locate


class Recipe(NamedTuple):
    file_name: str
    write: Callable[[Path], None]


def _with_its_head(name: str, write: Callable[[Path], None]) -> dict[str, Recipe]:
    """The two files get a folder, so that no other model finds that head."""

    def write_both(folder: Path) -> None:
        folder.mkdir()
        write(folder / f"{name}.gguf")

    return {name: Recipe(name, write_both)}


RECIPES = {
    **{name: Recipe(f"{name}-Q8_0.gguf", write) for name, write in reference.WRITERS.items()},
    **{
        f"twin-{size}{suffix}": Recipe(
            f"twin-{size}{suffix}.gguf", partial(twins.write_twin, shape, with_head=not suffix)
        )
        for suffix in ("", "-headless")
        for size, shape in twins.SHAPES.items()
    },
    **{
        f"twin-{size}-chat": Recipe(
            f"twin-{size}-chat.gguf", partial(twins.write_twin, shape, vocabulary_of=vocabularies.qwen)
        )
        for size, shape in (twins.SHAPES | twins.COUNTING_SHAPES).items()
    },
    **_with_its_head("twin-flash-next", partial(flash_next.write_flash_next, flash_next.CUT)),
    **_with_its_head("twin-gemma-26b-a4b", partial(gemma4.write_gemma, gemma4.A4B, gemma4.ASSISTANT)),
}
NAMES = ", ".join(name for name in RECIPES if not name.endswith("-headless"))


def model(text: str) -> str:
    """Checks a command-line argument that is a model's name or a file."""
    if text not in RECIPES and not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is neither a file nor one of {NAMES}")
    return text


def model_files(models: Sequence[str]) -> list[Path]:
    """Returns the file of each name or path, or the demo's if there is none."""
    paths = [written(one, cache_folder() / "models") if one in RECIPES else Path(one) for one in models]
    return paths or [demo_file()]


def demo_file() -> Path:
    return locate(Source(), Drafting()).target.path


def written(name: str, folder: Path) -> Path:
    """Returns the model's file in the folder, after writing it if it is missing."""
    file_name, write = RECIPES[name]
    if not (path := folder / file_name).exists():
        print(f"Writing {path}, once", file=sys.stderr)
        try:
            with keeping(path) as unfinished:
                write(unfinished)
        except OSError as error:
            raise ModelError(f"cannot write {path}: {error.strerror or error}") from None
    return path / f"{name}.gguf" if path.is_dir() else path


def is_twin_file(path: Path) -> bool:
    file = open_model(path)
    return twins.is_twin(file.n_vocab, file.values.get("tokenizer.ggml.eos_token_id"))
