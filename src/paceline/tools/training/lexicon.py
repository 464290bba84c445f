"""The parts of the target's vocabulary and of its two token matrices that a drafter is trained with."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ModelError
from paceline.models.files import ModelFile
from paceline.native import formats
from paceline.tools.training.corpus import Corpus, read

MOST_KEPT = 32768  # A drafter scores only so many tokens, since on a large vocabulary that is most of a step.
_N_COUNTED = 4  # of the target's best tokens at each position


class Lexicon:
    """`kept` are the tokens that a drafter can guess: the target's favourites, then the lowest ids."""

    def __init__(self, target: ModelFile, corpus: Corpus) -> None:
        self._target, counts = target, np.zeros(target.n_vocab, np.int64)
        for one in corpus.conversations:
            np.add.at(counts, read(one, "best_tokens")[:, :_N_COUNTED], 1)
            np.add.at(counts, read(one, "tokens"), 1)
        self.kept = np.argsort(-counts, kind="stable")[:MOST_KEPT]  # the commonest first
        self.places = np.full(target.n_vocab, -1)  # each token's place in `kept`
        self.places[self.kept] = np.arange(len(self.kept))

    def embeddings(self, tokens: NDArray[Any]) -> NDArray[np.float32]:
        return weights(self._target, "token_embd.weight", tokens)

    def output_matrix(self) -> NDArray[np.float32]:
        """Returns the rows of the kept tokens."""
        return weights(self._target, _output_name(self._target), self.kept)


def check_readable(target: ModelFile) -> None:
    for name in ("token_embd.weight", _output_name(target)):
        if target.tensors[name].ggml_type not in (*formats.FLOATS, *formats.QUANTISED):
            raise ModelError(f"{name} in {target.path} is in a format that training cannot read")


def _output_name(target: ModelFile) -> str:
    return "output.weight" if "output.weight" in target.tensors else "token_embd.weight"


def weights(file: ModelFile, name: str, rows: NDArray[Any]) -> NDArray[np.float32]:
    """Returns some rows of a matrix in the file."""
    tensor = file.tensors[name]
    stored = tensor.mapped().reshape(tensor.shape[1], -1)
    return formats.decode(stored[rows], tensor.ggml_type)
