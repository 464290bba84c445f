"""A head's steps on a GPU, where a pass can take several and should keep its shape.

The device foresees each of the host's picks, and takes the next step from it. The host still picks from each
step's candidates, and uses a further step only if the two agreed.
"""

from collections import deque
from collections.abc import Iterator, Sequence

from paceline.native.context import Context
from paceline.native.outputs import MOST_STEPS, HeadSteps, SlotSteps
from paceline.native.passes import Candidates, Entry, HiddenRows
from paceline.worker.drafting.drafter import Block, Stepped
from paceline.worker.sampling.sampler import Foresight

_MEMORY = 256  # passes, after which a wide one is forgotten
_NOISE_ROWS = 2 * MOST_STEPS  # for each slot: those of this draft and of the next
_MOST_EMBEDDINGS = 2**17  # tokens whose embeddings may be copied to the device


class DeviceSteps:
    """With `advances`, each step is at the next position. Otherwise it takes the last one's place."""

    def __init__(self, context: Context, editor: HeadSteps, *, advances: bool) -> None:
        self._context, self._editor, self._stride = context, editor, int(advances)
        self._widths: deque[int] = deque(maxlen=_MEMORY if context.traits.records_graphs else 0)
        self._most_steps = 1
        self._noise: dict[int, tuple[object, int]] = {}  # by row: whose it is, and at which index
        self._last_drafts: list[tuple[int, Foresight, int]] = []  # each one's slot, and its number of steps

    @classmethod
    def of(cls, context: Context, n_scored: int, *, advances: bool, is_dry_run: bool) -> "DeviceSteps | None":
        """Returns None if the head's logits come to the host. It scores so many tokens at present."""
        if not (isinstance(editor := context.outputs.top_k, HeadSteps) and editor.most_steps):
            return None
        steps, n_noise_rows = cls(context, editor, advances=advances), context.shape.n_slots * _NOISE_ROWS
        if n_scored <= _MOST_EMBEDDINGS and editor.make_tables(n_noise_rows, is_dry_run):
            steps._most_steps = min(editor.most_steps, MOST_STEPS)
        return steps

    def n_at_once(self, blocks: Sequence[Block], entries: Sequence[Entry]) -> int:
        """Returns how many steps the first pass should take: all that are planned, or one."""
        n_steps = max(block.n_planned for block in blocks)
        n_rows = len(entries) * self._width(entries, n_steps)
        is_cheap = n_rows <= min(self._context.traits.n_cheap_rows, self._context.rules.max_tokens)
        is_foreseen = all(block.foresight for block in blocks)
        return (
            n_steps if n_steps <= self._most_steps and is_foreseen and (is_cheap or not self._stride) else 1
        )

    def run(self, blocks: Sequence[Block], entries: Sequence[Entry], n_steps: int) -> Iterator[Stepped]:
        """The padding follows the real rows, which therefore do not see it, and is removed afterwards."""
        context, editor = self._context, self._editor
        n_real = {entry.slot: len(entry.tokens) for entry in entries}
        foresights = {block.slot: block.foresight for block in blocks if n_steps > 1}
        self._last_drafts = [(slot, one, n_steps) for slot, one in foresights.items() if one]
        self._widths.append(max(n_real.values()))
        width, has_all_rows = (
            self._width(entries, n_steps),
            context.outputs.features.hidden is HiddenRows.EVERY_TOKEN,
        )
        for batch in context.rules.divide([_padded(entry, width) for entry in entries]):
            editor.next = [
                self._steps_of(slot, place * width + n_real[slot] - 1, n_steps, foresights.get(slot))
                for place, (slot, *_) in enumerate(batch)
            ]
            try:
                outputs = context.forward(batch)
            finally:
                editor.next = []
            for place, ((slot, position, *_), output) in enumerate(zip(batch, outputs, strict=True)):
                if self._stride:
                    context.truncate(slot, position + n_real[slot])
                hidden = output.hidden[n_real[slot] - 1 :][:1] if has_all_rows else output.hidden
                candidates = [Candidates(*editor.best(step, place)) for step in range(n_steps)]
                picks = [editor.pick(step, place) for step in range(n_steps - 1)]
                yield Stepped(slot, candidates, picks, hidden if n_steps == 1 else ())

    def work_ahead(self) -> None:
        """Sends the noise that the next drafts will need, if they are as long as the last."""
        for slot, foresight, n_steps in self._last_drafts:
            self._noise_rows(slot, foresight, 2 * n_steps)
        self._last_drafts = []

    def _width(self, entries: Sequence[Entry], n_steps: int) -> int:
        """CUDA replays only a shape that has come three times running, so there it is the widest of late."""
        return max([*self._widths, *(len(entry.tokens) for entry in entries)]) + self._stride * (n_steps - 1)

    def _steps_of(self, slot: int, row: int, n_steps: int, foresight: Foresight | None) -> SlotSteps:
        rows = [row + self._stride * step for step in range(n_steps)]
        if not foresight:
            return SlotSteps(rows, [], 0, 1, 0)
        _, top_p, min_p, temperature = foresight.filters
        return SlotSteps(rows, self._noise_rows(slot, foresight, n_steps - 1), temperature, top_p, min_p)

    def _noise_rows(self, slot: int, foresight: Foresight, count: int) -> list[int]:
        """Returns where the device has the noise of the slot's next picks. A greedy pick needs none."""
        noise, first, filters = foresight
        rows = [slot * _NOISE_ROWS + index % _NOISE_ROWS for index in range(first, first + count)]
        for index, row in enumerate(rows, first) if filters.temperature else ():
            if self._noise.get(row) != (noise, index):
                self._editor.write_noise(row, noise.key(index))
                self._noise[row] = noise, index
        return rows


def _padded(entry: Entry, width: int) -> Entry:
    """libllama takes the last row for the output, and the editor puts the real one in its place."""
    slot, position, tokens, _, hidden, _ = entry
    n_more = width - len(tokens)
    return Entry(slot, position, [*tokens, *[tokens[-1]] * n_more], 1, [*hidden, *[hidden[-1]] * n_more])
