"""A model that the server offers, whether or not it is loaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from paceline.core.media import Kind
from paceline.core.settings import Settings

Source = Literal["cache", "models_dir", "preset"]


@dataclass(frozen=True)
class Listing:
    name: str
    settings: Settings
    source: Source = "preset"
    loads_at_start: bool = False
    is_hidden: bool = False  # it is left out of the list, but requests still reach it
    problem: str | None = None  # why it cannot be loaded, where its options already show that
    arguments: tuple[str, ...] = ()  # its options, without secrets, as a command line
    # These are other forms of its name, which work unless a model is so named.
    spellings: tuple[str, ...] = field(default=(), compare=False)
    preset: str = ""  # the same options, as a section of a preset file
    media_kinds: tuple[Kind, ...] = field(default=(), compare=False)  # as far as its files tell

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.settings.source.other_aliases


Catalog = Callable[[], Sequence[Listing]]  # reads the disk at each call
