"""The time of the weights that stay in main memory beside a GPU, under each way to multiply them.

A dense model has all its layers on the CPU, so that part is its whole pass. A mixture of experts has only its
experts there, and their operations are timed one by one.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from benchmarks.kernels.passes import flat_instruction_set, some_tokens
from paceline.core.errors import UsageError
from paceline.core.settings import EXPERTS, Placement, Settings, TensorOverride, with_values
from paceline.models.files import open_model
from paceline.native.context import Context
from paceline.native.devices import CPU, gpus
from paceline.native.kernels import GGML, flat_kernels
from paceline.native.model import Model
from paceline.native.passes import Entry
from paceline.native.shape import context_params
from paceline.worker.loading.sizing import asked_shape

HEADING = (
    "| Model | On the CPU | Rows | ggml ms | In place ms | Faster by | Packed copy ms | Faster by |",
    "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |",
)


class _ExpertsClock:
    """ggml asks before each operation whether to report it, and then reports those that were wanted."""

    def __init__(self) -> None:
        self.seconds = self._started = 0.0

    def observe(self, operation: str, is_question: bool) -> bool:
        if not is_question:
            self.seconds += time.perf_counter() - self._started
            return True
        self._started = time.perf_counter()
        return operation == "MUL_MAT_ID"


def rows(
    path: Path, settings: Settings, texts: Sequence[str], widths: Sequence[int], n_turns: int
) -> Iterator[str]:
    """Yields lines of Markdown. A time is a median, and a ratio is the median of the turns' ratios."""
    if not gpus():
        raise UsageError("--beside-gpu needs a libllama that finds a GPU")
    flat = flat_instruction_set(settings)
    clock = _ExpertsClock() if open_model(path).parameter("expert_count") else None
    times: dict[int, list[list[float]]] = defaultdict(lambda: [[], [], []])
    with ExitStack() as resources:
        context = _open(path, settings, max(widths), clock, resources)
        tokens = some_tokens(context.model, texts, max(widths) + n_turns)
        for turn in range(n_turns):
            for way, (kernels, copied_bytes) in enumerate([(GGML, 0), (flat, 0), (flat, sys.maxsize)]):
                flat_kernels().select(kernels)
                flat_kernels().allow_copies(copied_bytes)
                for width in widths:
                    times[width][way].append(_pass_ms(context, tokens[turn : turn + width], clock))
    for width, (theirs, *ours) in times.items():
        cells = [path.stem, "Experts" if clock else "Layers", str(width), f"{median(theirs):.1f}"]
        for own in ours:
            cells += f"{median(own):.1f}", f"{median(map(float.__truediv__, theirs, own)):.2f}x"
        yield f"| {' | '.join(cells)} |"


def _open(
    path: Path, settings: Settings, width: int, clock: _ExpertsClock | None, resources: ExitStack
) -> Context:
    def with_clock(*arguments: Any, **options: Any) -> Any:
        params = context_params(*arguments, **options)
        if clock:
            params.at_operation = clock.observe
        return params

    placement = (
        Placement(tensor_overrides=(TensorOverride(EXPERTS, CPU),)) if clock else Placement(gpu_layers=0)
    )
    settings = with_values(
        settings,
        {"placement": placement, "context.slots": 1, "context.size": 256, "compute.picks_on_gpu": False},
    )
    model = resources.enter_context(closing(Model(path, settings.loading, placement, with_head=False)))
    resources.callback(flat_kernels().allow_copies, 0)
    with patch("paceline.native.context.context_params", with_clock):
        return resources.enter_context(closing(Context(model, asked_shape(model, settings, width - 1))))


def _pass_ms(context: Context, tokens: Sequence[int], clock: _ExpertsClock | None) -> float:
    """Times the second of two like passes, because the first builds a graph and makes any copies."""
    for _ in range(2):
        started = clock.seconds if clock else time.perf_counter()
        context.forward([Entry(0, 0, tokens, n_outputs=len(tokens))])
        seconds = (clock.seconds if clock else time.perf_counter()) - started
        context.truncate(0, 0)
    return 1000 * seconds
