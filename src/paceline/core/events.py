"""What a worker tells the front."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import accumulate
from typing import NamedTuple

from paceline.core.errors import PacelineError
from paceline.core.media import Kind
from paceline.core.requests import Sampling
from paceline.core.reuse import NO_REUSE, Reuse
from paceline.core.settings import Files, Layout

Footprint = Mapping[str, Mapping[str, int]]  # bytes by device, and then by purpose


class EmbedderInfo(NamedTuple):
    pooling: str
    context: int  # the most tokens in an input
    width: int
    pair_template: str | None  # how a reranker wants a query and a document
    why_no_scores: str | None  # It completes "the file ...", unless the file can rerank.


@dataclass(frozen=True)
class ModelInfo:
    """A worker's first message, once it can serve."""

    name: str
    path: str
    files: Files
    file_type: str
    size_bytes: int
    n_parameters: int
    n_vocab: int
    vocab_type: int
    width: int
    trained_context: int
    chat_template: str | None
    has_built_in_template: bool  # if true, libllama applies `chat_template`, and Jinja does not
    bos_text: str
    eos_text: str
    adds_bos: bool
    sampling: Sampling  # the defaults for a request, from the file's metadata and the flags
    n_slots: int
    slot_context: int
    unified_cache: bool
    kernels: str
    inexact_because: str | None  # why exact mode does not hold, or None if it does
    memory: Footprint
    layout: Layout
    infill_tokens: Mapping[str, int]  # token ids by role: "pre", "suf", "mid", "rep" and "sep"
    generates: bool = True  # An encoder does not.
    drafter_modes: tuple[str, ...] = ()  # of each drafter that is loaded, with any MTP head first
    copies: bool = False
    phrases: bool = False
    max_draft_length: int = 0
    embedder: EmbedderInfo | None = None
    media_kinds: tuple[Kind, ...] = ()  # that its projector takes
    # By GPU, our kernels that it runs in place of ggml's, each with the most rows that it takes.
    own_kernels: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    # An answer that one worker began can go on in another only if these are the same.
    weights_identity: str = ""  # with the adapters'
    projector_identity: str = ""


@dataclass(frozen=True)
class Accepted:
    """The request is sound, and waits for a slot."""

    unenforced: tuple[str, ...] = ()  # the parts of its schemas that had to be dropped from its grammar


@dataclass(frozen=True)
class Admitted:
    """The request has a slot. This event comes again after `Requeued`."""

    slot: int
    prompt_text: str
    n_prompt: int
    n_cached: int
    reuse: Reuse = NO_REUSE


@dataclass(frozen=True)
class Progress:
    """How much of the prompt has been processed."""

    n_processed: int  # this count includes the tokens that were cached
    ms: float


@dataclass(frozen=True)
class Requeued:
    """The request gave its slot up because a shared cache was full, and waits to go on."""


class Logprob(NamedTuple):
    token: int
    piece: bytes
    value: float


@dataclass(frozen=True)
class Logprobs:
    """Many of those in a few objects, which takes a tenth of the memory."""

    tokens: "array[int]"
    pieces: bytes
    ends: "array[int]"  # of each piece
    values: "array[float]"

    @classmethod
    def of(cls, pairs: Sequence[tuple[int, float]], pieces: Sequence[bytes]) -> "Logprobs":
        tokens, values = array("i", [token for token, _ in pairs]), array("d", [value for _, value in pairs])
        return cls(tokens, b"".join(pieces), array("i", accumulate(map(len, pieces))), values)

    def __len__(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[Logprob]:
        for token, start, end, value in zip(
            self.tokens, (0, *self.ends), self.ends, self.values, strict=False
        ):
            yield Logprob(token, self.pieces[start:end], value)


class StopReason(Enum):
    EOS = "eos"
    WORD = "word"
    LIMIT = "limit"
    CANCELLED = "none"


class Gain(NamedTuple):
    """What some rounds took, and the planner's estimate of what plain rounds take for the same tokens."""

    ms: float = 0
    plain_ms: float = 0

    @property
    def speedup(self) -> float | None:
        return self.plain_ms / self.ms if self.ms else None

    def plus(self, other: "Gain") -> "Gain":
        return Gain(self.ms + other.ms, self.plain_ms + other.plain_ms)


NO_GAIN = Gain()


@dataclass(frozen=True)
class Usage:
    n_prompt: int
    n_cached: int  # prompt tokens that the cache already held
    n_generated: int
    prompt_ms: float  # the time until the first token
    generation_ms: float  # the time from the first token to the last
    n_drafts: int
    n_drafted: int
    accepted_by_position: tuple[int, ...]
    gain: Gain = NO_GAIN
    n_predicted: int = 0  # drafted tokens that are from the request's prediction
    n_predicted_accepted: int = 0
    reuse: Reuse = NO_REUSE

    @property
    def n_evaluated(self) -> int:
        return self.n_prompt - self.n_cached

    @property
    def n_timed(self) -> int:
        """How many tokens `generation_ms` covers: all but the first."""
        return max(self.n_generated - 1, 0)

    @property
    def n_accepted(self) -> int:
        return sum(self.accepted_by_position)


class Origin(Enum):
    """What first proposed a token."""

    TARGET = "target"
    HEAD = "head"  # a drafter of any kind drafted the token
    COPY = "copy"
    PHRASE = "phrase"
    FORCED = "forced"  # a grammar or a reasoning budget forced the token


@dataclass(frozen=True)
class Token:
    token: int
    text: str  # may be empty, or include text that was held back from earlier tokens
    logprob: Logprob | None = None
    top_logprobs: Logprobs | tuple[()] = ()
    origin: Origin = Origin.TARGET
    usage: Usage | None = None  # the usage so far, if the request asked for it
    steering: float | None = None  # Mirostat's or adaptive-p's state, which is needed to resume the answer


@dataclass(frozen=True)
class Scored:
    """Tokens of the prompt with their log-probabilities, from place `start` on. The very first has none."""

    start: int
    tokens: Sequence[Token]


@dataclass(frozen=True)
class Finished:
    reason: StopReason
    stop_string: str
    truncated: bool  # the context is full
    usage: Usage


@dataclass(frozen=True)
class Failed:
    error: PacelineError


@dataclass(frozen=True)
class Pieces:
    """The answer to `Tokenize` or `CountTokens`. `Detokenize` and `ApplyTemplate` get one piece alone."""

    tokens: Sequence[int]
    pieces: Sequence[bytes]


@dataclass(frozen=True)
class Embedded:
    """The answer to `Embed`."""

    results: Sequence[Sequence[bytes]]  # each input's vectors, in float32
    n_tokens: int
    ms: float


@dataclass(frozen=True)
class SlotManaged:
    """The answer to `ManageSlot`."""

    n_tokens: int
    n_bytes: int
    ms: float


@dataclass(frozen=True)
class ReadAheadEnded:
    """The answer to `ReadAhead`."""

    n_tokens: int = 0  # that were read
    is_done: bool = True  # If not, it is worth asking again.
    pause_s: float = 0  # how long the server must have been idle by then


Outcome = Finished | Embedded | Pieces | SlotManaged | ReadAheadEnded
Event = Accepted | Admitted | Progress | Requeued | Scored | Token | Failed | Outcome


class Reason(Enum):
    """Why a draft has its length."""

    PAYS = "the drafter's tokens are worth their cost"
    REPEATING = "the text is repeating itself"
    DOES_NOT_PAY = "no draft would be worth its cost"
    COLLAPSED = "acceptance has collapsed"
    LIMITED = "a flag, the request or the answer's end allows no draft"
    FIXED = "the length is fixed"


class Plan(NamedTuple):
    length: int
    reason: Reason
    drafter: str | None = None  # the mode of the drafter that took steps, if any did


class CostCurve(NamedTuple):
    """The planner's estimate of a round's cost at the present load."""

    n_slots: int
    verify_ms: Sequence[float]  # indexed by draft length, from 0
    step_ms: float


@dataclass(frozen=True)
class Report:
    """A round's events, each with its request's id. They are sent together to wake the front only once."""

    events: Sequence[tuple[int, Event]]
    n_passes: int = 0
    n_slots_passed: int = 0  # the number of slots in each pass, summed
    plans: Mapping[int, Plan] = field(default_factory=dict)  # by request id, if the round was planned
    collapsed: bool | None = None  # whether draft acceptance has collapsed, if this reports a round
    costs: CostCurve | None = None  # only an occasional report carries the costs


def per_second(count: int, milliseconds: float) -> float:
    return 1000 * count / milliseconds if milliseconds > 0 else 0.0


def describe_own_kernels(by_gpu: Mapping[str, Mapping[str, int]]) -> str:
    kernels = (f"{name} of up to {n} rows on {gpu}" for gpu, own in by_gpu.items() for name, n in own.items())
    return f"Paceline's own kernels have passed their trials, and compute {', and '.join(kernels)}."


def describe_bytes(by_purpose: Mapping[str, int]) -> str:
    parts = ", ".join(f"{purpose} {size / 2**20:.0f}" for purpose, size in by_purpose.items() if size)
    return f"{sum(by_purpose.values()) / 2**20:.0f} MiB ({parts})"
