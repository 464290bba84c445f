"""A request's prompt as tokens, with its images and sounds."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import cast

from paceline.core.errors import ContextExceededError, NotSupportedError, RequestError
from paceline.core.media import Attachment, Attachments, Medium, Span
from paceline.core.owners import Owner
from paceline.core.requests import MixedPrompt, Prompt
from paceline.native.passes import NO_TOKEN, Entry, Floats, MediaCells
from paceline.native.projector import Chunk
from paceline.native.vocabulary import Run, Vocabulary
from paceline.worker.engine.ruler import Ruler
from paceline.worker.media.store import MediaStore, Prepared

_ALWAYS_COUNTED = 2**18  # tokens of text


class ReadPrompt:
    """Of a prompt that is far too long, only the start is read, and its length is an estimate."""

    def __init__(
        self,
        prompt: MixedPrompt,
        vocabulary: Vocabulary,
        store: MediaStore | None,
        context_size: int,
        *,
        add_special: bool = True,
        owner: Owner | None = None,
    ) -> None:
        """With an owner, the tokens of its text are kept for its next prompt."""
        self.tokens: list[int] = []
        self.chunks: dict[int, Chunk] = {}  # by the start of their spans
        self._attachments: list[Attachment] = []
        self.ruler = Ruler(vocabulary)
        for part in _runs(prompt, vocabulary, owner, add_special):
            if isinstance(part, Medium):
                if len(self.tokens) >= context_size:
                    raise _too_long(len(self.tokens), context_size)
                self._attach(part, store)
                continue
            self.ruler.add(part, len(self.tokens))
            self.tokens += part.tokens
            if len(self.tokens) > max(2 * context_size, _ALWAYS_COUNTED):
                size = sum(len(part) if isinstance(part, str) else 1 for part in prompt)
                raise _too_long(len(self.tokens) * size // max(self.ruler.n_characters, 1), context_size)
        if not self.tokens:
            raise RequestError("the prompt is empty")
        if len(self.tokens) >= context_size:
            raise _too_long(len(self.tokens), context_size)

    @property
    def attachments(self) -> Attachments:
        return Attachments(self._attachments)

    def _attach(self, medium: Medium, store: MediaStore | None) -> None:
        prepared = _prepared(medium, store)
        start, spans = len(self.tokens), []
        for part in prepared.parts:
            if isinstance(part, Chunk):
                at = len(self.tokens)
                self.chunks[at] = part
                spans.append(Span(at, at + part.n_cells, part.n_positions))
                self.tokens += [prepared.stand_in] * part.n_cells
            else:
                self.tokens += part
        self._attachments.append(Attachment(start, len(self.tokens), prepared.medium, spans))


def count_tokens(
    prompt: MixedPrompt, vocabulary: Vocabulary, store: MediaStore | None, owner: Owner | None
) -> int:
    count = 0
    for run in _runs(prompt, vocabulary, owner):
        parts = _prepared(run, store).parts if isinstance(run, Medium) else [run.tokens]
        count += sum(part.n_cells if isinstance(part, Chunk) else len(part) for part in parts)
    return count


def check_passes(chunks: Iterable[Chunk], batch_size: int) -> None:
    """Refuses a chunk whose rows see one another both ways, and are too many to share a pass."""
    n_cells = max((one.n_cells for one in chunks if not one.is_causal), default=0)
    if n_cells > batch_size:
        raise RequestError(
            f"an image of {n_cells} tokens must be read in one pass, and --ubatch-size is {batch_size}"
        )


def media_entry(slot: int, position: int, chunk: Chunk, rows: Floats, n_done: int, budget: int) -> Entry:
    """Returns the next rows of the chunk that begins at `position`, with no outputs.

    Rows that see one another both ways must share a pass, whatever the budget.
    """
    part = slice(n_done, n_done + budget if chunk.is_causal else None)
    taken, cells = [*rows[part]], MediaCells(chunk.axes(position)[part], chunk.is_causal)
    return Entry(slot, position, [NO_TOKEN] * len(taken), 0, taken, cells)


def _prepared(medium: Medium, store: MediaStore | None) -> Prepared:
    if not store:
        raise NotSupportedError(f"{medium.kind} input is not supported: no projector is loaded")
    return store.prepare(medium)


def _runs(
    prompt: MixedPrompt, vocabulary: Vocabulary, owner: Owner | None, add_special: bool = True
) -> Iterator[Run | Medium]:
    """A prompt that opens with a medium gets the special tokens that text would."""
    parts = ("", *prompt) if prompt and isinstance(prompt[0], Medium) else prompt
    for index, (kind, alike) in enumerate(groupby(parts, type)):
        if issubclass(kind, Medium):
            yield from cast(Iterator[Medium], alike)
        else:
            yield from vocabulary.runs(cast(Prompt, tuple(alike)), add_special and not index, owner=owner)


def _too_long(n_tokens: int, context_size: int) -> ContextExceededError:
    """Agents compact their history if they find llama-server's, Anthropic's or OpenAI's words for this."""
    return ContextExceededError(
        f"request ({n_tokens} tokens) exceeds the available context size ({context_size} tokens), "
        "try increasing it with --ctx-size (context_length_exceeded; "
        f"prompt is too long: {n_tokens} tokens > {context_size - 1} maximum)",
        n_prompt_tokens=n_tokens,
        n_ctx=context_size,
    )
