"""The table of phrases for a model. It is made from the package's text once, and then cached."""

import json
import logging
import lzma
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from paceline.core.cache_folder.derived import key_of
from paceline.core.paths import replacing
from paceline.native.vocabulary import Vocabulary
from paceline.worker.drafting.phrase_table import PhraseTable

log = logging.getLogger(__name__)

_TEXT = files("paceline.worker.drafting") / "phrase_text" / "answers.jsonl.xz"


def sample_answers(vocabulary: Vocabulary) -> Iterator[list[int]]:
    """Yields the tokens of each of the package's texts, which are English and code."""
    for text in map(json.loads, lzma.decompress(_TEXT.read_bytes()).splitlines()):
        yield vocabulary.tokenize((text,), add_special=False, parse_special=False)


def phrase_table(vocabulary: Vocabulary, folder: Path) -> PhraseTable:
    """`folder` is the model's own. A damaged file fails its archive's checksums, and is made again."""
    packed = _TEXT.read_bytes()
    path = folder / f"phrases-{key_of(packed)}.npz"
    damaged = OSError, ValueError, TypeError, EOFError, LookupError, RuntimeError, BadZipFile
    with suppress(*damaged), np.load(path) as stored:
        return PhraseTable(**stored)
    log.info("Making a table of phrases for this model, once")
    table = PhraseTable.of(list(sample_answers(vocabulary)))
    with suppress(OSError), replacing(path) as unfinished, unfinished.open("wb") as file:
        np.savez(file, **table._asdict())
    return table
