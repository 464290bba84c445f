"""What is worth reading ahead once a chat's answer has been sent."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from paceline.core.events import StopReason
from paceline.core.requests import Generate, Sampling
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.plans import PlannedTurn
from paceline.front.api.generation.shapes import text_of
from paceline.front.chat.conversation import Conversation
from paceline.front.chat.deltas import Reply, join
from paceline.front.chat.sequels import Sequel, after_the_turn, next_request
from paceline.front.supervisor.ahead import Expectation
from paceline.front.supervisor.supervisor import Supervisor


def expect_sequels(supervisor: Supervisor, planned: PlannedTurn, choice: Choice, *, has_calls: bool) -> None:
    """Nothing is parsed or rendered until the server is idle.

    What follows an answer that was cut off is not known, but its turn will end some time.
    """
    conversation, request, ticket = planned.conversation, choice.request, choice.ticket
    is_usual = (
        conversation.messages[-1]["role"] != "assistant" and conversation.add_generation_prompt is not False
    )
    if not (is_usual and request.cache_prompt):
        return
    is_cut_off = choice.finished.reason is StopReason.LIMIT

    def with_the_reply() -> Sequel:
        return next_request(conversation, _as_shown(planned, text_of(ticket.tokens)))

    expected, render = [], partial(_known_part, supervisor, planned, request)
    if not is_cut_off:
        expected.append(Expectation(ticket, partial(render, with_the_reply), is_next=True))
    if is_cut_off or has_calls:
        expected.append(
            Expectation(ticket, partial(render, partial(after_the_turn, conversation)), is_next=False)
        )
    supervisor.ahead.expect((request.owner, _opening_of(conversation)), expected)


async def _known_part(
    supervisor: Supervisor, planned: PlannedTurn, answered: Generate, sequel: Callable[[], Sequel]
) -> Generate:
    """Returns a request that only reads as much of the sequel's prompt as is known."""
    conversation, unknown = await asyncio.to_thread(sequel)
    turn = await supervisor.chats.turn(supervisor.model, conversation)
    text = turn.prompt[: max(turn.prompt.find(unknown), 0)]
    forks = planned.media.without_markers([fork for fork in turn.forks if fork <= len(text)], text)
    return Generate(
        planned.media.prompt_of(text),
        Sampling(seed=0),
        max_tokens=0,
        owner=answered.owner,
        forks=forks,
        slot=answered.slot,
        adapter_scales=answered.adapter_scales,
    )


def _as_shown(planned: PlannedTurn, text: str) -> Reply:
    parser = planned.turn.new_parser()
    return join(parser.feed(text) + parser.finish())


def _opening_of(conversation: Conversation) -> tuple[str, ...]:
    """Returns what tells it from other conversations: its messages as far as the first answer."""
    opening = takewhile(lambda message: message["role"] != "assistant", conversation.messages)
    return tuple(message["content"] for message in opening)
