"""One setting's part of a turn: streaming its answers, and counting their tokens and seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from paceline.core.errors import PacelineError
from paceline.tools.sweep.server import PATIENCE_SECONDS, Server
from paceline.tools.sweep.streaming import Event, Request, StreamingClient


@dataclass(frozen=True)
class Sample:
    n_tokens: int
    total_s: float
    n_timed: int  # This and `timed_s` are the part that counts as generation.
    timed_s: float
    first_s: float  # The wait until every stream that started at once had its first token.
    n_drafted: int = 0
    n_accepted: int = 0
    draft_speedup: float | None = None  # The server's own estimate, averaged over the streams.


def take_sample(server: Server, requests: Sequence[Request]) -> Sample:
    """Streams these `/completion` requests."""
    try:
        answers = StreamingClient(server.url, PATIENCE_SECONDS).stream("/completion", requests)
        if not all(answer and "timings" in answer[-1].data for answer in answers):
            raise PacelineError("its answer ended without `timings`")
    except PacelineError as error:
        raise PacelineError(f"{server.name} failed: {error}. Its log ends:\n{server.last_words()}") from None
    return sample_of(answers, is_staggered=any(request.after_events for request in requests))


def sample_of(answers: Sequence[Sequence[Event]], *, is_staggered: bool) -> Sample:
    """Generation counts from when every stream has its first token, or from the start if staggered."""
    endings = [answer[-1].data for answer in answers]
    n_tokens = sum(ending["tokens_predicted"] for ending in endings)
    total_s = max(answer[-1].at_s for answer in answers)
    n_drafted, n_accepted = (
        sum(ending["timings"].get(name, 0) for ending in endings) for name in ("draft_n", "draft_n_accepted")
    )
    estimates = [estimate for ending in endings if (estimate := ending["timings"].get("draft_speedup"))]
    drafting = n_drafted, n_accepted, fmean(estimates) if estimates else None
    if is_staggered:
        return Sample(n_tokens, total_s, n_tokens, total_s, answers[0][0].at_s, *drafting)
    first_s = max(answer[0].at_s for answer in answers)
    n_early = sum(
        max([1, *(event["tokens_predicted"] for at_s, event in answer if at_s <= first_s)])
        for answer in answers
    )
    return Sample(n_tokens, total_s, n_tokens - n_early, total_s - first_s, first_s, *drafting)
