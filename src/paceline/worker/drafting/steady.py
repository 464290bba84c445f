"""Steps of one shape, so that a GPU can replay their graph.

A round's first step carries the head's backlog, and later ones carry one row. libllama keeps only the last
graph, and CUDA replays only a shape that has come three times running. So every step is padded to the widest
recent backlog, which costs a GPU little.
"""

from collections import deque
from collections.abc import Iterator

from paceline.native.context import Context
from paceline.native.passes import Entry
from paceline.worker.drafting.stepwise import Stepped

_MEMORY = 256  # steps, after which a wide one is forgotten


class SteadySteps:
    def __init__(self) -> None:
        self._widths: deque[int] = deque(maxlen=_MEMORY)

    def run(self, context: Context, entries: list[Entry]) -> Iterator[Stepped]:
        """The padding follows the real rows, which therefore do not see it, and is removed afterwards."""
        n_real = {entry.slot: len(entry.tokens) for entry in entries}
        self._widths.append(max(n_real.values()))
        width = max(self._widths)
        for batch in context.rules.divide([_padded(entry, width) for entry in entries]):
            for (slot, position, *_), output in zip(batch, context.forward(batch), strict=True):
                end = n_real[slot]
                context.truncate(slot, position + end)
                yield Stepped(slot, output.logits[end - 1], output.hidden[end - 1 : end])


def _padded(entry: Entry, width: int) -> Entry:
    """Every row is an output, since the places of the outputs are part of a graph's shape."""
    slot, position, tokens, _, hidden, _ = entry
    n_more = width - len(tokens)
    return Entry(slot, position, [*tokens, *[tokens[-1]] * n_more], width, [*hidden, *[hidden[-1]] * n_more])
