"""Turning requests into jobs and answers, away from the engine's thread."""

from array import array

from paceline.core.events import Pieces
from paceline.core.requests import Detokenize, Generate, Request, Tokenize
from paceline.native.vocabulary import Vocabulary

_QUICK_SIZE = 2**15  # characters and tokens
_QUICK_BIASES = 1000


def is_quick(request: Request) -> bool:
    """Whether it is sure to be ready in milliseconds. Such requests are prepared in their order."""
    match request:
        case Generate(prompt=parts):
            is_plain = not (request.grammar or request.so_far or request.sampling.dry_multiplier)
            biases = request.sampling.logit_bias
            parts += (*request.preserved_tokens, *(what for what, _ in biases[:_QUICK_BIASES]))
            return is_plain and len(biases) < _QUICK_BIASES and _is_short(parts)
        case Tokenize(content=parts) | Detokenize(tokens=parts):
            return _is_short(parts)
    return True


def pieces_for(request: Tokenize | Detokenize, vocabulary: Vocabulary) -> Pieces:
    if isinstance(request, Detokenize):
        return Pieces((), [b"".join(map(vocabulary.piece, request.tokens))])
    tokens = array("i")
    for run in vocabulary.runs(request.content, request.add_special, request.parse_special):
        tokens.extend(run.tokens)
    return Pieces(tokens, [vocabulary.piece(token) for token in tokens] if request.with_pieces else ())


def _is_short(parts: tuple[str | int, ...]) -> bool:
    return len(parts) < _QUICK_SIZE > sum(len(part) for part in parts if isinstance(part, str))
