"""The seam between an answer and the JSON of one route."""

from abc import ABC, abstractmethod

from paceline.core.errors import PacelineError
from paceline.core.events import Token
from paceline.front.api.errors import Json, error_body
from paceline.front.api.generation.answer import Answer
from paceline.front.api.generation.choice import Choice


class WireFormat(ABC):
    """Puts an answer into one route's shapes, whole or chunk by chunk. It sends nothing."""

    names_events = False  # whether each event is named after its chunk's type
    end_of_stream = b""

    def __init__(self, answer: Answer) -> None:
        self.answer, self.asked = answer, answer.asked

    @abstractmethod
    def whole(self) -> Json | list[Json]: ...

    @abstractmethod
    def progress_chunks(self, choice: Choice) -> list[Json]:
        """Returns at least one chunk. The last will carry a report of progress through the prompt."""

    def opening_chunks(self, choice: Choice) -> list[Json]:
        """Returns the chunks that open a choice.

        They are sent only with the first token, because benchmarks time the first chunk as that token.
        """
        return []

    @abstractmethod
    def token_chunks(self, choice: Choice, token: Token) -> list[Json]: ...

    @abstractmethod
    def closing_chunks(self, choice: Choice) -> list[Json]: ...

    def ping_chunks(self, choice: Choice) -> list[Json]:
        """Returns the chunks that break a silence, if a comment is not enough."""
        return []

    def failure_chunks(self, error: PacelineError) -> list[Json]:
        return [({"type": "error"} if self.names_events else {}) | error_body(error)]

    def streams_refusal(self, error: PacelineError) -> bool:
        """Whether this error is sent as an event even if it could still be a status."""
        return False
