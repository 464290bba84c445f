"""A live session, whose history has what the model wrote in place of the recorded replies."""

from paceline.tools.sweep.agent.sessions import Exchange, Json, calls_in, reasoning_in, text_in
from paceline.tools.sweep.client import Answer

_Key = tuple[int, str, tuple[str, ...]]


class LiveReplies:
    def __init__(self) -> None:
        self._replies: dict[_Key, tuple[Json, Json]] = {}  # the recorded reply, and the model's

    def add(self, exchange: Exchange, answer: Answer) -> Json:
        """Returns the model's message.

        The recorded results must answer some calls. So the recorded calls stay, unless the model has
        finished as many of its own.
        """
        recorded = calls_in(exchange.reply)
        functions = answer.calls if len(answer.calls) == len(recorded) else [c["function"] for c in recorded]
        calls = [call | {"function": function} for call, function in zip(recorded, functions, strict=True)]
        written = {"reasoning_content": answer.joined("reasoning_content"), "tool_calls": calls}
        message: Json = {"role": "assistant", "content": answer.joined("content")}
        message |= {name: value for name, value in written.items() if value}
        self._replies[_key(len(exchange.body["messages"]), exchange.reply)] = exchange.reply, message
        return message

    def put_into(self, body: Json) -> Json:
        return body | {"messages": [self._sent_back(*placed) for placed in enumerate(body["messages"])]}

    def _sent_back(self, index: int, message: Json) -> Json:
        if message["role"] != "assistant" or _key(index, message) not in self._replies:
            return message
        recorded, written = self._replies[_key(index, message)]
        if reasoning_in(recorded) and not reasoning_in(message):  # This agent drops reasoning.
            return {name: value for name, value in written.items() if name != "reasoning_content"}
        return written


def _key(index: int, message: Json) -> _Key:
    """Agents trim a reply's text and reformat its arguments, but keep its place and its calls' ids."""
    return index, text_in(message).strip(), tuple(call["id"] for call in calls_in(message))
