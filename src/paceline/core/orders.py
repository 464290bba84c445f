"""The front's first message to a worker."""

from typing import NamedTuple

from paceline.core.settings import Files, Layout, Settings


class Order(NamedTuple):
    settings: Settings
    earlier: Layout | None = None  # what the last worker settled on for these settings
    files: Files | None = None  # what the first worker found, so that nothing is searched for again
    only_checks: bool = False  # The worker answers None, or why it could not load, and ends.
