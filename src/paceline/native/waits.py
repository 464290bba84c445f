"""How a context says that it is about to take longer than its passes suggest."""

from collections.abc import Sequence

from paceline.native.passes import Entry

_FEW = 32  # rows


class Waits:
    """This base class tells nobody."""

    def for_a_compiler(self) -> None:
        """The next pass is of a new kind, for which a GPU's driver may first have to compile shaders."""

    def for_a_copy(self, n_bytes: int) -> None:
        """A slot's state is about to be copied to or from main memory."""


def kind_of_pass(batch: Sequence[Entry]) -> tuple[int, ...]:
    """What a back end may choose its shaders by: the exact number of a few rows, and roughly the rest."""
    n_tokens = sum([len(entry.tokens) for entry in batch])
    n_outputs = sum([entry.n_outputs for entry in batch])
    depth = max([entry.position for entry in batch])
    return len(batch), min(n_tokens, _FEW), n_tokens.bit_length(), min(n_outputs, _FEW), depth.bit_length()
