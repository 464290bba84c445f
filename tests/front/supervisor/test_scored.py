"""What the front holds of a request's log-probabilities."""

import asyncio
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import pytest

from paceline.core import limits
from paceline.core.errors import RequestError
from paceline.core.events import Logprob, Logprobs, Pieces, Scored, Token
from paceline.core.requests import Generate, Sampling
from paceline.core.settings import Settings
from paceline.front.api.generation.reply_size import within_limit
from paceline.front.supervisor.ticket import Ticket

REQUEST = Generate((1,) * 10, Sampling(), top_logprobs=9)


def scored(token):
    rivals = Logprobs.of([(token + 1, -0.1)], [b"\xc3"])
    return Token(token, f"wörd{token}", Logprob(token, b"word", -token / 3), rivals)


def test_a_scored_prompt_is_kept_whole_in_little_memory():
    ticket, count = Ticket(0, REQUEST), 10_000
    ticket.record(Scored(0, [Token(0, "first"), scored(9)]))
    tracemalloc.start()
    for start in range(1, count, 20):
        ticket.record(Scored(start, [scored(token) for token in range(start, start + 20)]))
    n_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    whole = ticket.scored_prompt.followed_by([Token(7, "answer")])
    assert list(whole) == [Token(0, "first"), *map(scored, range(1, count + 1)), Token(7, "answer")]
    assert n_bytes < 150 * count


def test_a_stream_keeps_no_rivals_that_it_has_sent_and_its_choices_share_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "UNREAD", 7)
    ticket = Ticket(0, REQUEST)
    ticket.n_siblings = 1
    for token in (1, 2):
        assert not ticket.is_overflowing
        ticket.record(scored(token))
    assert ticket.is_overflowing
    assert list(ticket.read_tokens()) == [scored(1), scored(2)]
    assert not ticket.is_overflowing and not any(token.top_logprobs for token in ticket.tokens)


def lengths(context=500, is_streamed=False, **fields):
    async def ask(question):
        return Pieces(question.prompt, ())

    supervisor = SimpleNamespace(model=SimpleNamespace(slot_context=context), settings=Settings(), ask=ask)
    requests = [replace(REQUEST, choice=choice, **fields) for choice in range(2)]
    return [
        one.max_tokens for one in asyncio.run(within_limit(requests, supervisor, is_streamed=is_streamed))
    ]


def test_a_whole_reply_never_passes_the_limit_in_mid_answer(monkeypatch):
    monkeypatch.setattr(limits, "UNREAD", 1000)
    assert lengths() == lengths(max_tokens=50) == [50, 50]
    assert lengths(scores_prompt=True) == [40, 40]
    assert lengths(context=50) == lengths(is_streamed=True) == lengths(top_logprobs=None) == [None, None]
    assert lengths(context=50, max_tokens=999) == [999, 999]
    with pytest.raises(RequestError, match="at most 50 tokens"):
        lengths(max_tokens=51)
    with pytest.raises(RequestError, match="score fewer"):
        lengths(scores_prompt=True, top_logprobs=50, is_streamed=True)
