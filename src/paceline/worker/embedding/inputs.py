"""Turning a request's inputs into tokens, away from the engine's thread."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple, cast

from paceline.core import limits
from paceline.core.errors import ContextExceededError, RequestError
from paceline.core.events import EmbedderInfo
from paceline.core.media import Attachments, Medium
from paceline.core.requests import FOREIGN_IDS, Embed, MixedPrompt, Prompt
from paceline.native.projector import Chunk
from paceline.native.vocabulary import Vocabulary
from paceline.worker.engine.prompt import ReadPrompt
from paceline.worker.media.store import MediaStore

_JUDGED_IDS, _CHANGES_AT_ENDS, _CHANGES_PER_ID = 1024, 3, 0.02


class Tokenized(NamedTuple):
    tokens: Sequence[int]
    attachments: Attachments = Attachments()
    chunks: Mapping[int, Chunk] = {}  # by the start of their spans


class InputReader:
    """Reads the inputs of one request. A cut keeps the marks that the model expects around a text."""

    def __init__(
        self, request: Embed, vocabulary: Vocabulary, info: EmbedderInfo, media: MediaStore | None
    ) -> None:
        self._request, self._vocabulary, self._info, self._media = request, vocabulary, info, media
        marks = tuple(vocabulary.tokenize(("",), add_special=True))
        self._opening, self._closing = marks[: vocabulary.adds_bos], marks[vocabulary.adds_bos :]
        self._query: Prompt = () if request.query is None else (request.query,)
        if request.truncates:  # A long query would otherwise be read again for each document.
            self._query = self._at_most(self._query, info.context)

    def read(self) -> list[Tokenized]:
        """An input that cannot be embedded is refused by its index."""
        inputs, n_tokens, info = list[Tokenized](), 0, self._info
        most = limits.EMBEDDED_VALUES // info.width if info.pooling == "none" else limits.EMBEDDED_TOKENS
        for index, prompt in enumerate(self._request.inputs):
            try:
                inputs.append(self._read(prompt))
            except RequestError as error:
                raise type(error)(f"input {index}: {error}", **error.details) from None
            n_tokens += len(inputs[-1].tokens)
            if n_tokens > most:
                raise RequestError(f"the inputs together pass the limit of {most} tokens")
        return inputs

    def _read(self, prompt: MixedPrompt) -> Tokenized:
        if any(isinstance(part, Medium) for part in prompt):
            marked = (*self._opening, *prompt, *self._closing)
            found = ReadPrompt(marked, self._vocabulary, self._media, self._info.context, add_special=False)
            return Tokenized(found.tokens, found.attachments, found.chunks)
        text = cast(Prompt, prompt)
        if self._request.doubts_ids and _are_foreign(text, self._vocabulary):
            raise RequestError(FOREIGN_IDS)
        if most := self._request.most_document_tokens:
            text = self._at_most(text, min(most, self._info.context))
        try:
            return self._tokenized(self._pair(self._query, text) if self._query else text)
        except ContextExceededError:
            if not self._request.truncates:
                raise
            return self._tokenized(self._pair_cut(self._query, text) if self._query else self._text_cut(text))

    def _pair(self, query: Prompt, document: Prompt) -> Prompt:
        """A reranker reads the query and a document together."""
        if not (template := self._info.pair_template):
            first, between, last = self._vocabulary.pair_marks
            return (*first, *query, *between, *document, *last)
        given = {"{query}": query, "{document}": document}
        parts = chain(*(given.get(piece, (piece,)) for piece in re.split("({query}|{document})", template)))
        joined: list[str | int] = []
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            pieces = list(run)
            joined += ["".join(map(str, pieces))] if is_text else pieces
        return tuple(joined)

    def _pair_cut(self, query: Prompt, document: Prompt) -> Prompt:
        """The longer of the two is cut first."""
        around = self._vocabulary.tokenize(self._pair((0,), (0,)), add_special=False)
        room = max(self._info.context - (len(around) - 2), 2)
        query = self._cut(query, max(room // 2, room - len(self._cut(document, room))))
        return self._pair(query, self._cut(document, room - len(query)))

    def _text_cut(self, text: Prompt) -> Prompt:
        """A list of ids has only the marks that its client gave it."""
        opening, closing = self._opening, self._closing
        if not isinstance(text[0], str):
            opening = opening if text[: len(opening)] == opening else ()
            closing = closing if text[len(text) - len(closing) :] == closing else ()
            text = text[len(opening) : len(text) - len(closing)]
        return (*opening, *self._cut(text, self._info.context - len(opening) - len(closing)), *closing)

    def _at_most(self, text: Prompt, n_tokens: int) -> Prompt:
        """Leaves a text that is short enough as it is, to be tokenized along with what surrounds it."""
        return self._cut(text, n_tokens) if len(self._cut(text, n_tokens + 1)) > n_tokens else text

    def _cut(self, text: Prompt, n_tokens: int) -> Prompt:
        tokens = (token for run in self._vocabulary.runs(text, add_special=False) for token in run.tokens)
        return tuple(deque(tokens, n_tokens) if self._request.cuts_start else islice(tokens, n_tokens))

    def _tokenized(self, prompt: Prompt) -> Tokenized:
        tokens, most = list[int](), self._info.context
        for run in self._vocabulary.runs(prompt, add_special=not self._query):
            tokens += run.tokens
            if len(tokens) > most:
                raise ContextExceededError(
                    f"it has at least {len(tokens)} tokens, which exceeds the context size of {most}: "
                    "split it, or set 'truncate'",
                    n_prompt_tokens=len(tokens),
                    n_ctx=most,
                )
        if not tokens:
            raise RequestError("it is empty")
        return Tokenized(tokens)


def _are_foreign(text: Prompt, vocabulary: Vocabulary) -> bool:
    """A tokenizer makes its own ids again from what they spell, except near a cut. It joins others' anew."""
    ids = [part for part in text[:_JUDGED_IDS] if isinstance(part, int)]
    if any(not 0 <= token < vocabulary.size for token in ids):
        return True
    spelled = b"".join(map(vocabulary.piece, ids)).decode(errors="replace")
    usual = set(pairwise(vocabulary.tokenize((spelled,), add_special=False)))
    return sum(pair not in usual for pair in pairwise(ids)) > _CHANGES_AT_ENDS + _CHANGES_PER_ID * len(ids)
