"""What every server under comparison is started with, and what it is asked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

from paceline.sweep.prompts import evenly_spaced
from paceline.sweep.server import Sample, Server

_WARM_UP = "To warm up, count from one to twenty."


@dataclass(frozen=True)
class Workload:
    texts: Sequence[str]
    limit: int  # of the texts that become prompts
    n_tokens: int
    n_streams: int = 1
    depth: int = 0
    context_size: int = 4096
    cache_type: str = "f16"
    threads: int | None = None
    fields: Mapping[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        depth = f" at depth {self.depth}" if self.depth else ""
        turns = f"{self._n_turns} turns of {self.n_streams} stream(s){depth}"
        return (
            f"{turns}, up to {self.n_tokens} tokens each, {' '.join(self.flags)} {self.fields or ''}".strip()
        )

    @property
    def flags(self) -> list[str]:
        n_cells = self.n_streams * (self.context_size + self.depth)
        flags = ["-c", n_cells, "-np", self.n_streams, "-ctk", self.cache_type, "-ctv", self.cache_type]
        return list(map(str, [*flags, *(("-t", self.threads) if self.threads else ())]))

    def turns(self, server: Server) -> list[list[str]]:
        """The prompts to send together, in the model's template. The first turn is for warming up."""
        opening = [{"role": "system", "content": self._background(server)}] if self.depth else []
        chosen = islice(cycle(evenly_spaced(self.texts, self.limit)), self._n_turns * self.n_streams)
        warm_up, *prompts = (
            server.ask("/apply-template", {"messages": [*opening, {"role": "user", "content": text}]})[
                "prompt"
            ]
            for text in (_WARM_UP, *chosen)
        )
        return [[warm_up] * self.n_streams, *(prompts[i :: self._n_turns] for i in range(self._n_turns))]

    def run(self, server: Server, prompts: Sequence[str], n_tokens: int | None = None) -> Sample:
        """Only a background is reused, and no stream leaves the others early."""
        fields = {
            "n_predict": n_tokens or self.n_tokens,
            "temperature": 0,
            "seed": 1,
            "cache_prompt": self.depth > 0,
            **({"ignore_eos": True} if self.n_streams > 1 else {}),
            **self.fields,
        }
        return server.generate([{"prompt": text, "id_slot": i, **fields} for i, text in enumerate(prompts)])

    @property
    def _n_turns(self) -> int:
        return math.ceil(min(self.limit, len(self.texts)) / self.n_streams)

    def _background(self, server: Server) -> str:
        """The texts that are not prompts, if there are any, repeated as need be."""
        prompts = set(evenly_spaced(self.texts, self.limit))
        spare = [text for text in self.texts if text not in prompts] or self.texts
        tokens = server.ask("/tokenize", {"content": "\n\n".join(spare[: self.depth])})["tokens"]
        return str(server.ask("/detokenize", {"tokens": list(islice(cycle(tokens), self.depth))})["content"])
