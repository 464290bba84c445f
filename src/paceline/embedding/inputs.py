"""Turning a request's texts into tokens, away from the engine's thread."""

import re
from collections.abc import Iterator

from paceline.core import limits
from paceline.core.errors import ContextExceededError, RequestError
from paceline.core.events import EmbedderInfo
from paceline.core.requests import Embed, Prompt
from paceline.native.vocabulary import Vocabulary


def tokens_of_inputs(request: Embed, vocabulary: Vocabulary, info: EmbedderInfo) -> list[list[int]]:
    """An input that cannot be embedded is refused by its index."""
    inputs, n_tokens = list[list[int]](), 0
    most_tokens = limits.EMBEDDED_VALUES // info.width if info.pooling == "none" else limits.EMBEDDED_TOKENS
    for index, prompt in enumerate(_prompts(request, vocabulary, info.pair_template)):
        try:
            inputs.append(_tokens(prompt, vocabulary, info.context, add_special=request.query is None))
        except RequestError as error:
            raise type(error)(f"input {index}: {error}", **error.details) from None
        if (n_tokens := n_tokens + len(inputs[-1])) > most_tokens:
            raise RequestError(f"the inputs together pass the limit of {most_tokens} tokens")
    return inputs


def _prompts(request: Embed, vocabulary: Vocabulary, template: str | None) -> Iterator[Prompt]:
    """A reranker reads the query and a document together."""
    for prompt in request.inputs:
        if request.query is None:
            yield prompt
        elif template:
            texts = {"{query}": request.query, "{document}": "".join(map(str, prompt))}
            yield ("".join(texts.get(piece, piece) for piece in re.split("({query}|{document})", template)),)
        else:
            first, between, last = vocabulary.pair_marks
            yield (*first, request.query, *between, *prompt, *last)


def _tokens(prompt: Prompt, vocabulary: Vocabulary, most: int, *, add_special: bool) -> list[int]:
    tokens = list[int]()
    for run in vocabulary.runs(prompt, add_special):
        tokens += run.tokens
        if len(tokens) > most:
            raise ContextExceededError(
                f"it has at least {len(tokens)} tokens, which exceeds the context size of {most}: split it",
                n_prompt_tokens=len(tokens),
                n_ctx=most,
            )
    if not tokens:
        raise RequestError("it is empty")
    return tokens
