"""EAGLE-3: a head that reads three of the target's layers, which a pass of its own encodes into one row."""

from collections.abc import Sequence

from paceline.native.context import Context
from paceline.native.model import Model
from paceline.native.passes import Entry, Features, HiddenRows, Output, Row
from paceline.worker.drafting.backlog import BackloggedDrafter
from paceline.worker.drafting.drafter import Block
from paceline.worker.drafting.stepwise import StepwiseDrafter, later_step


class Eagle(BackloggedDrafter, StepwiseDrafter):
    """libllama's graph gives a row for every token, so each token of a step has to be an output."""

    mode = "eagle3"

    def __init__(
        self, context: Context, target: Model, layers: Sequence[int], max_length: int, window: int
    ) -> None:
        """A layer past the target's last stands for the hidden row that an MTP head would read."""
        super().__init__(context, max_length, window, len(layers) * target.layer_width)
        inputs = tuple(layer for layer in layers if layer < target.n_layers)
        self.reads = Features(HiddenRows.NONE if inputs == tuple(layers) else HiddenRows.EVERY_TOKEN, inputs)
        self._columns = [inputs.index(layer) if layer in inputs else -1 for layer in layers]
        context.outputs.expose(Features(HiddenRows.OUTPUTS))

    def rows_of(self, output: Output, count: int) -> list[Row]:
        parts = [*output.layers, output.hidden]
        return output._replace(layers=[parts[column] for column in self._columns]).keep_layers(count)

    def feed(self, entry: Entry) -> None:
        super().feed(self._encoded(entry))

    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        if step:
            return later_step(step, blocks)
        entries = [self._encoded(self.take_all(block)) for block in blocks]
        return [entry._replace(n_outputs=len(entry.tokens)) for entry in entries]

    def _encoded(self, entry: Entry) -> Entry:
        return entry._replace(hidden=self.context.encode(entry.hidden))
