"""What the prompt cache did for a request, and why not more. None of it holds a client's text."""

from enum import Enum
from typing import NamedTuple

TOOLS, OTHER_ROLE = "tools", "other"
ROLES = ("system", "developer", "user", "assistant", "tool")


class Tier(Enum):
    """Where the state of a prompt's start came from."""

    SLOT = "slot"  # its own
    MEMORY = "memory"  # the store, or another slot
    DISK = "disk"


class ChatPart(NamedTuple):
    """A chat's tools, or one of its messages."""

    kind: str  # `TOOLS`, one of `ROLES`, or `OTHER_ROLE`
    message: int | None = None  # counted from 0


class Outline(NamedTuple):
    """Where a chat's parts end in its prompt. The template's own text counts with the part after it."""

    ends: tuple[int, ...] = ()  # in characters, in order
    kinds: tuple[str, ...] = ()

    def part_at(self, place: int) -> ChatPart | None:
        at = next((at for at, end in enumerate(self.ends) if end >= place), None)
        if at is None:
            return None
        kind = self.kinds[at]
        return ChatPart(kind, None if kind == TOOLS else at - (TOOLS in self.kinds[:at]))


class Reuse(NamedTuple):
    n_matched: int = 0  # how many tokens the prompt shares with the kept text that is most like it
    tier: Tier | None = None  # if any of them were reused
    changed: ChatPart | None = None  # where it first differs from that text, unless it only goes on from it


NO_REUSE, NO_OUTLINE = Reuse(), Outline()
