"""What the front asks of a worker."""

from dataclasses import dataclass
from typing import Literal

from paceline.core.media import Medium
from paceline.core.owners import NO_KEY, NOBODY, Owner
from paceline.core.reuse import NO_OUTLINE, NO_REUSE, Outline, Reuse

Prompt = tuple[str | int, ...]  # pieces of text and token ids, in order
MixedPrompt = tuple[str | int | Medium, ...]
SAMPLERS = ("penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature")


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
    logit_bias: tuple[tuple[str | int, float], ...] = ()  # a text's bias applies to each of its tokens
    min_keep: int = 0
    typical_p: float = 1.0
    top_n_sigma: float = -1.0
    dynatemp_range: float = 0.0
    dynatemp_exponent: float = 1.0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_penalty_last_n: int = 64
    dry_sequence_breakers: tuple[str, ...] = ("\n", ":", '"', "*")
    mirostat: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    adaptive_target: float = -1.0
    adaptive_decay: float = 0.9
    samplers: tuple[str, ...] = SAMPLERS


@dataclass(frozen=True)
class Grammar:
    """A grammar for the answer. With triggers, it applies only from where the first trigger begins."""

    kind: Literal["gbnf", "json_schema", "lark"]
    source: str
    triggers: tuple[str, ...] = ()  # regular expressions; one with a group binds from its first group
    written: str = ""  # the start of the grammar's text, if the prompt already ends with it


@dataclass(frozen=True)
class Reasoning:
    """How an answer marks its reasoning. A grammar does not bind the reasoning, only what follows it."""

    start: str
    end: str
    is_open: bool = False  # the prompt has already opened the reasoning
    budget: int | None = None  # after this many tokens, `message` and `end` are forced
    message: str = ""
    ends_before: str = ""  # this text also ends the reasoning, and belongs to what follows
    recurs: bool = True  # if false, `start` counts only as the answer's first text


@dataclass(frozen=True)
class Speculation:
    """A request's own limits on its drafts, under llama-server's names. None keeps the flag's value."""

    n_max: int | None = None
    n_min: int | None = None
    p_min: float | None = None


@dataclass(frozen=True)
class SoFar:
    """The part of an answer that an earlier worker gave."""

    tokens: tuple[int, ...]
    steering: float | None  # the sampler's feedback state after the last token
    n_cached: int
    prompt_s: float
    generation_s: float
    reuse: Reuse = NO_REUSE


@dataclass(frozen=True)
class Generate:
    prompt: MixedPrompt
    sampling: Sampling
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None  # None: no logprobs at all
    scores_prompt: bool = False  # the prompt's tokens get log-probabilities too
    cache_prompt: bool = True
    shortest_move: int | None = None  # in place of `PromptCache`'s, unless that is 0
    owner: Owner = NOBODY
    # Where later prompts are likely to part from this one, in characters of its text. Media have none.
    forks: tuple[int, ...] = ()
    outline: Outline = NO_OUTLINE  # of a chat, in the same characters
    slot: int | None = None
    speculation: Speculation = Speculation()
    prediction: str = ""  # what the client expects of the answer, which is a source of copies
    choice: int = 0  # which of several answers to one prompt this is; each has its own noise
    grammar: Grammar | None = None
    reasoning: Reasoning | None = None
    preserved_tokens: tuple[str, ...] = ()  # control tokens whose text stays in the answer
    markers: tuple[str, ...] = ()  # so does the text of any control token within these
    shows_special: bool = False  # the text of every control token stays in the answer
    post_sampling_probs: bool = False
    min_indent: int = 0
    max_ms: float | None = None
    n_keep: int = 0  # prompt tokens that a context shift keeps; -1: all
    n_discard: int = 0  # tokens that a context shift drops; 0: half of the rest
    # There is a scale for each of `Settings.loading.adapters`. None keeps the server's scales.
    adapter_scales: tuple[float, ...] | None = None
    reports_usage: bool = False  # each token carries the usage so far
    so_far: SoFar | None = None


FOREIGN_IDS = (
    "the token ids seem to be of another model's vocabulary, so send text: "
    "give LangChain's OpenAIEmbeddings check_embedding_ctx_length=False"
)


@dataclass(frozen=True)
class ReadAhead:
    """Asks for a prompt to be read into the cache, until the worker has anything else to do."""

    request: Generate  # for no tokens
    is_next: bool  # If not, other requests of its conversation come first, and need what is cached now.
    slot: int | None  # where the conversation was last answered, unless another request has been there since
    pause_s: float  # how long the server has been idle


@dataclass(frozen=True)
class Embed:
    """Asks for each input's embedding or, with a query, for its score as an answer to that."""

    inputs: tuple[MixedPrompt, ...]
    query: str | None = None
    normalisation: int = 2  # as `--embd-normalize`
    n_dimensions: int | None = None
    truncates: bool = False  # an input that is longer than the context is cut, and not refused
    cuts_start: bool = False  # a cut takes a text's start, and not its end
    most_document_tokens: int | None = None
    doubts_ids: bool = False  # an input of ids is refused if they seem to be another vocabulary's
    adapter_scales: tuple[float, ...] = ()


@dataclass(frozen=True)
class CountTokens:
    """Asks how many tokens a prompt has, with those of its media."""

    prompt: MixedPrompt
    owner: Owner | None = None  # With one, the tokens of its text are kept for that owner's next prompt.


@dataclass(frozen=True)
class Cancel:
    """Ends the request whose id is sent with it."""


@dataclass(frozen=True)
class Tokenize:
    content: Prompt
    add_special: bool
    parse_special: bool
    with_pieces: bool = False


@dataclass(frozen=True)
class Detokenize:
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class ApplyTemplate:
    """Renders messages with the libllama template that `ModelInfo.chat_template` names or resembles."""

    messages: tuple[tuple[str, str], ...]  # each one's role and content
    opens: bool  # whether the prompt opens the assistant's turn


@dataclass(frozen=True)
class ManageSlot:
    """Saves, restores or erases a slot, once that slot is idle."""

    slot: int
    action: Literal["save", "restore", "erase"]
    file_name: str = ""  # in `Settings.prompt_cache.slot_folder`; the worker checks it
    key: str = NO_KEY  # the digest of the API key that asks


Request = (
    Generate | ReadAhead | Embed | Cancel | CountTokens | Tokenize | Detokenize | ApplyTemplate | ManageSlot
)
