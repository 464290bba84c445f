"""The types of the option table's rows."""

import operator
from dataclasses import dataclass
from functools import cached_property

from paceline.cli.values import Join, Value

_PREFIX = "LLAMA_ARG_"


@dataclass(frozen=True, eq=False)
class NamedOption:
    """`spellings` lists flags and environment variables, where `$` stands for `LLAMA_ARG_`.

    Flags after a `/` are the negative ones.
    """

    spellings: str

    @cached_property
    def flags(self) -> list[str]:
        return [word for word in self.spellings.split() if word.startswith("-")]

    @cached_property
    def variables(self) -> list[str]:
        words = self.spellings.replace("$", _PREFIX).split()
        return [word for word in words if word[0].isupper()]

    @cached_property
    def negatives(self) -> list[str]:
        """The negative flags, and the variables that go with them."""
        flags = [word for word in self.spellings.partition("/")[2].split() if word.startswith("-")]
        return flags + [name.replace(_PREFIX, f"{_PREFIX}NO_") for name in self.variables if flags]


@dataclass(frozen=True, eq=False)
class Option(NamedOption):
    field: str  # a dotted path in Settings, a field of Sampling, or a name that `settings_from` resolves
    value: Value | bool | int | tuple[object, ...]  # how to read the next word, or what a switch sets
    help: str
    default: str | None = None  # in words, where the field's default does not say it

    @property
    def n_values(self) -> int:
        return int(isinstance(self.value, Value))

    @property
    def join(self) -> Join | None:
        if isinstance(self.value, Value):
            return self.value.join
        return operator.add if isinstance(self.value, tuple) else None


@dataclass(frozen=True, eq=False)
class Unsupported(NamedOption):
    """A flag of llama-server's that is ignored with a warning, or else refused."""

    n_values: int
    reason: str
    is_refused: bool
