"""What the engine must know of the kind of device that runs a model."""

from collections.abc import Sequence
from typing import NamedTuple


class Traits(NamedTuple):
    is_asynchronous: bool  # A pass goes on after its launch has returned.
    compiles_shaders: bool  # The first pass of a kind may wait for a compiler.
    records_graphs: bool  # A pass has its full speed only once its shape has been run a few times.
    n_cheap_rows: int  # A pass of a head with up to so many rows costs about what one with a single row does.
    keeps_rows: bool  # Hidden rows can stay in its own memory, for a drafter.
    favours_wide_passes: bool  # A whole batch costs little more than a part, and is best run on one cache.
    can_be_exact: bool  # A row's result need not depend on the rest of its pass.


_CPU = Traits(
    is_asynchronous=False,
    compiles_shaders=False,
    records_graphs=False,
    n_cheap_rows=1,
    keeps_rows=False,
    favours_wide_passes=False,
    can_be_exact=True,
)
_GPU = Traits(
    is_asynchronous=True,
    compiles_shaders=True,
    records_graphs=False,
    n_cheap_rows=8,
    keeps_rows=True,
    favours_wide_passes=True,
    can_be_exact=False,
)
_CUDA = _GPU._replace(records_graphs=True, n_cheap_rows=48)
_LIKE_CUDA = ("CUDA", "ROCm", "RPC")  # A worker does not say what it runs on.


def traits_of(gpus: Sequence[str]) -> Traits:
    if any(name.startswith(_LIKE_CUDA) for name in gpus):
        return _CUDA
    return _GPU if gpus else _CPU
