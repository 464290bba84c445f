"""A request on its way, and all that has come back for it."""

import asyncio

from paceline.core.events import (
    Admitted,
    Event,
    Failed,
    Finished,
    Pieces,
    Plan,
    Progress,
    Requeued,
    SlotManaged,
    Token,
)
from paceline.core.requests import Request


class Ticket:
    """Tokens gather here, so a client that reads slowly holds up no one."""

    def __init__(self, request_id: int, request: Request) -> None:
        self.id, self.request = request_id, request
        self.admission: Admitted | None = None  # the latest
        self.has_slot = False
        self.progress: Progress | None = None  # the latest
        self.plan: Plan | None = None  # the latest
        self.tokens: list[Token] = []
        self.outcome: Finished | Pieces | SlotManaged | Failed | None = None
        self.changed = asyncio.Event()  # set by each event; several tickets may be given the same one

    def record(self, event: Event) -> None:
        if isinstance(event, Token):
            self.tokens.append(event)
        elif isinstance(event, Admitted):
            self.admission, self.has_slot = event, True
        elif isinstance(event, Progress):
            self.progress = event
        elif isinstance(event, Requeued):
            self.has_slot = False
        else:
            self.outcome, self.has_slot = event, False
        self.changed.set()

    async def result(self) -> Finished | Pieces | SlotManaged:
        """Raises the error of a request that failed."""
        while not self.outcome:
            await self._wait()
        if isinstance(self.outcome, Failed):
            raise self.outcome.error
        return self.outcome

    async def _wait(self) -> None:
        self.changed.clear()
        await self.changed.wait()
