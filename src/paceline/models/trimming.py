"""A copy of a head that scores only the commoner tokens.

On a large vocabulary, scoring the other tokens is most of a draft step's cost.
"""

import hashlib
import logging
import re
from contextlib import suppress

import numpy as np

from paceline.core.errors import ModelError
from paceline.core.paths import cache_folder, replacing
from paceline.models.files import ModelFile, open_model
from paceline.native.excerpt import write_excerpt
from paceline.native.header import TensorInfo
from paceline.native.passes import Ids
from paceline.native.vocabulary import Vocabulary

log = logging.getLogger(__name__)

# The heads of these architectures are known to take a token as its embedding row, unchanged.
_ARCHITECTURES = ("mimo2", "qwen35", "qwen35moe")
_SMALLEST_AUTOMATIC = 32768  # a smaller vocabulary is trimmed only on request
_AUTOMATIC_SHARE = 3 / 8


def common_tokens(head: ModelFile, vocabulary: Vocabulary, count: int | None) -> Ids | None:
    """Returns the tokens to keep, or None if the head is not to be trimmed.

    They are the lowest ids, which a tokenizer learnt first, and the special tokens.
    """
    if count is None:
        count = int(vocabulary.size * _AUTOMATIC_SHARE) if vocabulary.size >= _SMALLEST_AUTOMATIC else 0
    if not (0 < count < vocabulary.size and head.architecture in _ARCHITECTURES):
        return None
    rest = sorted(token for token in vocabulary.specials if token >= count)
    return np.array([*range(count), *rest], np.int64)


def embeddings_of(head: ModelFile) -> TensorInfo:
    own = (tensor for name, tensor in head.tensors.items() if name.endswith("nextn.embed_tokens.weight"))
    return next(own, head.tensors["token_embd.weight"])


def trimmed_head(head: ModelFile, tokens: Ids) -> ModelFile:
    """Returns the trimmed head, which is written to the cache once. Raises `OSError` if that fails."""
    digest = hashlib.sha256(head.identity.encode() + tokens.tobytes()).hexdigest()[:16]
    path = cache_folder() / "heads" / f"{head.path.stem[:64]}-{digest}.gguf"
    with suppress(ModelError):  # the file is missing or damaged
        return open_model(path)
    log.info("Writing a head of %d tokens to %s, once", len(tokens), path)
    with replacing(path) as unfinished:
        write_excerpt(head.path, unfinished, _without_trunk(head), tokens, head.n_vocab)
    return open_model(path)


def _without_trunk(head: ModelFile) -> dict[str, TensorInfo]:
    n_trunk = head.parameter("block_count") - head.parameter("nextn_predict_layers")
    return {
        name: tensor
        for name, tensor in head.tensors.items()
        if not ((block := re.match(r"blk\.(\d+)\.", name)) and int(block[1]) < n_trunk)
    }
