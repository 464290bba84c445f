"""What every server under comparison is started with, and what it is asked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Protocol

from benchmarks.bench.loads import Load, arrivals, n_streams
from benchmarks.models.catalog import is_twin_file
from benchmarks.models.twins import twin_tokens
from paceline.tools.sweep.prompts import evenly_spaced, spread_out
from paceline.tools.sweep.server import Server
from paceline.tools.sweep.streaming import Request

Prompt = str | list[int]

_WARM_UP = "To warm up, count from one to twenty."
_WARM_UP_TOKENS = 8
_TWIN_PROMPT_TOKENS = 16


@dataclass(frozen=True)
class Workload:
    texts: Sequence[str]
    limit: int  # The number of texts that become prompts.
    n_tokens: int
    loads: Sequence[Load] = (1,)
    depth: int = 0
    context_size: int = 4096
    cache_type: str = "f16"
    threads: int | None = None
    fields: Mapping[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        depth = f" at depth {self.depth}" if self.depth else ""
        return f"answers of {self.n_tokens} tokens{depth}, {' '.join(self.flags)} {self.fields or ''}".strip()

    @property
    def prompt_texts(self) -> list[str]:
        """Their order makes the first few cover the whole file, since a run can end after any turn."""
        return spread_out(evenly_spaced(self.texts, self.limit))

    @property
    def flags(self) -> list[str]:
        """One server takes all the loads, so it has the slots of the widest."""
        n_slots = max(map(n_streams, self.loads))
        n_cells = n_slots * (self.context_size + self.depth)
        flags = ["-c", n_cells, "-np", n_slots, "-ctk", self.cache_type, "-ctv", self.cache_type]
        return list(map(str, [*flags, *(("-t", self.threads) if self.threads else ())]))


class Prompts(Protocol):
    count: int  # The number that a run of fixed length uses.
    warm_up: Prompt

    def __getitem__(self, index: int) -> Prompt: ...


class ChatPrompts:
    """The workload's texts in the model's template. When they run out, they begin again."""

    def __init__(self, workload: Workload, server: Server) -> None:
        self._texts = workload.prompt_texts
        self.count = len(self._texts)
        opening = (
            [{"role": "system", "content": self._background(workload, server)}] if workload.depth else []
        )

        def rendered(text: str) -> Prompt:
            chat = {"messages": [*opening, {"role": "user", "content": text}]}
            return str(server.ask("/apply-template", chat)["prompt"])

        self.warm_up, self._prompts = rendered(_WARM_UP), list(map(rendered, self._texts))

    def __getitem__(self, index: int) -> Prompt:
        return self._prompts[index % self.count]

    def _background(self, workload: Workload, server: Server) -> str:
        """Fills the depth with the texts that are not prompts, if there are any, repeated as need be."""
        spare = [text for text in workload.texts if text not in self._texts] or workload.texts
        tokens = server.ask("/tokenize", {"content": "\n\n".join(spare[: workload.depth])})["tokens"]
        filling = list(islice(cycle(tokens), workload.depth))
        return str(server.ask("/detokenize", {"tokens": filling})["content"])


class TwinPrompts:
    """Seeded token ids after a common background. No prompt comes twice."""

    def __init__(self, workload: Workload) -> None:
        self.count, self._background = workload.limit, twin_tokens(workload.depth, "background")
        # A hybrid keeps a checkpoint shortly before a prompt's end, so this one leaves it in the background.
        self.warm_up: Prompt = self._background + twin_tokens(1, "warm-up")

    def __getitem__(self, index: int) -> Prompt:
        return self._background + twin_tokens(_TWIN_PROMPT_TOKENS, index)


@dataclass(frozen=True)
class Script:
    """The requests of each turn on one model. They are the same for every setting."""

    workload: Workload
    prompts: Prompts
    always_full_length: bool

    @classmethod
    def of(cls, workload: Workload, model: Path, server: Server, *, full_length: bool = False) -> "Script":
        """The server renders the model's chat template."""
        if is_twin_file(model):
            return cls(workload, TwinPrompts(workload), always_full_length=True)
        return cls(workload, ChatPrompts(workload, server), full_length)

    def n_turns(self, load: Load) -> int:
        """Returns how many turns it takes to use every prompt once."""
        return math.ceil(self.prompts.count / n_streams(load))

    def warm_up(self, load: Load) -> list[Request]:
        """These also put the background into every slot that the load uses."""
        slots = range(n_streams(load))
        return [Request(self._body(load, slot, self.prompts.warm_up, _WARM_UP_TOKENS)) for slot in slots]

    def turn(self, load: Load, turn: int) -> list[Request]:
        first = turn * n_streams(load)
        return [
            Request(self._body(load, slot, self.prompts[first + slot], n_tokens), after_tokens)
            for slot, (after_tokens, n_tokens) in enumerate(arrivals(load, self.workload.n_tokens, turn))
        ]

    def _body(self, load: Load, slot: int, prompt: Prompt, n_tokens: int) -> dict[str, object]:
        """Only a background is reused from the cache, and no stream leaves the others early."""
        return {
            "prompt": prompt,
            "id_slot": slot,
            "n_predict": n_tokens,
            "temperature": 0,
            "seed": 1,
            "cache_prompt": self.workload.depth > 0,
            **({"ignore_eos": True} if self.always_full_length or n_streams(load) > 1 else {}),
            **self.workload.fields,
        }
