"""Reaching tensors that libllama keeps to itself, on whichever device they are."""

from typing import Any, TypeVar

from numpy.typing import NDArray

from paceline.native import binding
from paceline.native.shape import ContextShape

Array = TypeVar("Array", bound=NDArray[Any])


class Traffic:
    """A count of the logits and hidden rows that this process has brought to the host, for benchmarks."""

    n_bytes = 0


def rebuild_graphs(context: binding.Context, shape: ContextShape) -> None:
    """Has libllama drop its graphs and plan its memory again."""
    find_in_graph(context, shape, "")


def find_in_graph(context: binding.Context, shape: ContextShape, name: str) -> binding.Tensor | None:
    """It looks in the largest pass's graph, and rebuilds the graphs to do so."""
    return context.rebuild_graphs(shape.n_slots, min(context.pass_size, shape.n_outputs), name)


def read(tensor: binding.Tensor, into: Array, offset: int = 0) -> Array:
    """Fills an array with a tensor's bytes, from `offset` on."""
    tensor.read(into, offset)
    Traffic.n_bytes += into.nbytes
    return into
