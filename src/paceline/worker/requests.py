"""Turning requests into jobs and answers, away from the engine's thread."""

from array import array
from itertools import chain

from paceline.core.events import Pieces
from paceline.core.media import Medium
from paceline.core.requests import (
    CountTokens,
    Detokenize,
    Embed,
    Generate,
    MixedPrompt,
    ReadAhead,
    Request,
    Tokenize,
)
from paceline.native.vocabulary import Vocabulary
from paceline.worker.engine.prompt import count_tokens
from paceline.worker.media.store import MediaStore

_QUICK_SIZE = 2**15  # characters and tokens
_QUICK_BIASES = 1000


def is_quick(request: Request) -> bool:
    """Whether it is sure to be ready in milliseconds. Such requests are prepared in their order."""
    match request:
        case Generate(prompt=parts):
            is_plain = not (request.grammar or request.so_far or request.sampling.dry_multiplier)
            biases = request.sampling.logit_bias
            parts += (request.prediction, *request.preserved_tokens)
            parts += tuple(what for what, _ in biases[:_QUICK_BIASES])
            return is_plain and len(biases) < _QUICK_BIASES and _is_short(parts)
        case Tokenize(content=whole) | Detokenize(tokens=whole) | CountTokens(prompt=whole):
            return _is_short(whole)
        case ReadAhead():
            return False
        case Embed():
            return _is_short((request.query or "",) * len(request.inputs) + tuple(chain(*request.inputs)))
    return True


def decodes_media(request: Request) -> bool:
    """The front has each medium counted before any other request brings it, and the result is kept."""
    return isinstance(request, CountTokens) and any(isinstance(part, Medium) for part in request.prompt)


def pieces_for(
    request: Tokenize | Detokenize | CountTokens, vocabulary: Vocabulary, media: MediaStore | None
) -> Pieces:
    if isinstance(request, CountTokens):
        return Pieces(range(count_tokens(request.prompt, vocabulary, media, request.owner)), ())
    if isinstance(request, Detokenize):
        return Pieces((), [b"".join(map(vocabulary.piece, request.tokens))])
    tokens = array("i")
    for run in vocabulary.runs(request.content, request.add_special, request.parse_special):
        tokens.extend(run.tokens)
    return Pieces(tokens, [vocabulary.piece(token) for token in tokens] if request.with_pieces else ())


def _is_short(parts: MixedPrompt) -> bool:
    if len(parts) >= _QUICK_SIZE or any(isinstance(part, Medium) for part in parts):
        return False
    return sum(len(part) for part in parts if isinstance(part, str)) < _QUICK_SIZE
