"""What the front asks of a worker."""

from dataclasses import dataclass

Prompt = tuple[str | int, ...]  # pieces of text and token ids, in order


@dataclass(frozen=True)
class Sampling:
    """How to pick tokens. The names and defaults are llama-server's."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_last_n: int = 64
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int = -1  # the front replaces -1 with a random seed
    ignore_eos: bool = False
    logit_bias: tuple[tuple[str | int, float], ...] = ()  # text stands for each of its tokens


@dataclass(frozen=True)
class Speculation:
    """A request's own limits on its drafts, under llama-server's names. None leaves the flag's."""

    n_max: int | None = None
    n_min: int | None = None
    p_min: float | None = None


@dataclass(frozen=True)
class Generate:
    prompt: Prompt
    sampling: Sampling
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None  # None: no logprobs at all
    cache_prompt: bool = True
    slot: int | None = None
    speculation: Speculation = Speculation()


@dataclass(frozen=True)
class Cancel:
    """Sent with the id of the request to end."""


@dataclass(frozen=True)
class Tokenize:
    content: Prompt
    add_special: bool
    parse_special: bool


@dataclass(frozen=True)
class Detokenize:
    tokens: tuple[int, ...]


Request = Generate | Cancel | Tokenize | Detokenize
