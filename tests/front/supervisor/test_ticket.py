"""A ticket's status, as the supervisor changes it for a worker that only collects its messages."""

from types import SimpleNamespace

import pytest

from paceline.core import limits
from paceline.core.events import Admitted, Finished, Requeued, StopReason, Token, Usage
from paceline.core.pulse import Stage
from paceline.core.requests import Cancel, Generate, Sampling
from paceline.core.settings import Settings
from paceline.front.supervisor.lull import Lull
from paceline.front.supervisor.recovery import Fault
from paceline.front.supervisor.supervisor import Supervisor
from paceline.front.supervisor.ticket import TicketStatus

REQUEST, ADMITTED = Generate(("a",), Sampling(seed=1)), Admitted(0, "a", 1, 0)
CANCELLED = Finished(StopReason.CANCELLED, "", False, Usage(1, 0, 0, 0, 0, 0, 0, ()))


@pytest.fixture
def sent():
    return []


@pytest.fixture
def supervisor(sent):
    supervisor = Supervisor(Settings(), Lull())
    supervisor._worker = SimpleNamespace(send=lambda message: sent.append(message[1]))
    supervisor._model, supervisor._refusal = SimpleNamespace(), None
    return supervisor


def test_a_cancelled_request_follows_its_slot_until_the_worker_ends_it(supervisor, sent):
    with supervisor.submit(REQUEST) as ticket:
        assert ticket.status is TicketStatus.QUEUED
    for event, status in (
        (ADMITTED, TicketStatus.CANCELLING_RUNNING),
        (Requeued(), TicketStatus.CANCELLING_QUEUED),
        (CANCELLED, TicketStatus.ENDED),
    ):
        supervisor._deliver(ticket, event)
        assert ticket.status is status
    assert (sent, ticket.outcome, supervisor.tickets) == ([REQUEST, Cancel()], CANCELLED, {})


def test_a_fault_resumes_a_running_request_and_ends_a_cancelled_one(supervisor, sent):
    with supervisor.submit(REQUEST) as cancelled:
        pass
    with supervisor.submit(REQUEST) as ticket:
        for event in (ADMITTED, Token(7, "b")):
            supervisor._deliver(ticket, event)
        assert ticket.status is TicketStatus.RUNNING
        supervisor._recover(Fault("died", Stage.VERIFY))
        assert (ticket.status, cancelled.status) == (TicketStatus.UNSENT, TicketStatus.ENDED)
        supervisor._send_waiting()
        assert (ticket.status, sent[-1].so_far.tokens) == (TicketStatus.QUEUED, (7,))
    supervisor._deliver(ticket, CANCELLED)
    assert not supervisor.recovery._histories


def test_an_overflow_fails_the_request_even_if_the_reader_catches_up(supervisor, sent, monkeypatch):
    monkeypatch.setattr(limits, "UNREAD", 1)
    with supervisor.submit(REQUEST) as ticket:
        for event in (ADMITTED, *[Token(7, "b")] * 3):
            supervisor._deliver(ticket, event)
        assert [ticket.n_read for _ in ticket.read_tokens()] == [1, 2, 3]
        supervisor._deliver(ticket, CANCELLED)
    assert sent == [REQUEST, Cancel()]
    assert "limit of 1 unread tokens" in str(ticket.outcome.error)
