"""One of the texts that an answer holds: there are `n` for each of its prompts."""

from collections.abc import Sequence

from paceline.core.events import Admitted, Finished, Progress, Token, Usage
from paceline.core.requests import Generate
from paceline.front.api.errors import Json
from paceline.front.supervisor.ticket import Ticket


class Choice:
    """A ticket, and how much of it a stream has sent."""

    def __init__(self, index: int, ticket: Ticket, *, needs_review: bool) -> None:
        self.index, self.ticket = index, ticket
        self.needs_review = needs_review  # If so, it has not finished, whatever its ticket says.
        self.is_open = self.is_closed = False
        self._progress: Progress | None = None
        self._n_characters = 0

    @property
    def request(self) -> Generate:
        assert isinstance(self.ticket.request, Generate)
        return self.ticket.request

    @property
    def admission(self) -> Admitted:
        assert self.ticket.admission
        return self.ticket.admission

    @property
    def has_finished(self) -> bool:
        return isinstance(self.ticket.outcome, Finished) and not self.needs_review

    @property
    def finished(self) -> Finished:
        assert isinstance(self.ticket.outcome, Finished)
        return self.ticket.outcome

    @property
    def usage_of_prompt(self) -> Usage:
        """The usage as of the last report of progress."""
        assert self._progress
        admission, progress = self.admission, self._progress
        return Usage(
            progress.n_processed, admission.n_cached, 0, progress.ms, 0.0, 0, 0, (), reuse=admission.reuse
        )

    def place_text(self, tokens: Sequence[Token]) -> int:
        """Returns where these tokens' text begins. It must be given each token once, in order."""
        start = self._n_characters
        self._n_characters += sum(len(token.text) for token in tokens)
        return start

    def new_progress(self) -> Json | None:
        """Returns the progress through the prompt if it has changed.

        The first report counts the tokens that the cache already held.
        """
        if self.is_open or not (admission := self.ticket.admission):
            return None
        progress = self.ticket.progress or Progress(admission.n_cached, 0)
        if progress == self._progress:
            return None
        self._progress = progress
        return {
            "total": admission.n_prompt,
            "cache": admission.n_cached,
            "processed": progress.n_processed,
            "time_ms": round(progress.ms),
        }
