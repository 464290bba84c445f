"""Cuts OpenCode's recording into short sessions, each of which tests a prompt cache with its last turn."""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from benchmarks.arguments import run
from benchmarks.recorder.model import USER_PAUSE_S
from benchmarks.recorder.script import ANSWER
from paceline.tools.sweep.agent.sessions import Exchange, Json, Turn, read_sessions, text_in

_ANSWERED = {"role": "assistant", "content": ANSWER}
_REMINDER = "\n<system-reminder>Plan only, and change no file.</system-reminder>"
_MID_TURN = 3  # calls into the first task


def cases_of(turns: Sequence[Turn]) -> dict[str, list[Turn]]:
    tools = next(tools for turn in turns if (tools := turn.exchanges[0].body.get("tools")))
    own = [turn.exchanges[0] for turn in turns if turn.exchanges[0].body.get("tools") == tools]
    first, second = (one for one in own if len(one.body["messages"]) == 2)
    middle, following = own[_MID_TURN : _MID_TURN + 2]
    ended, commit = next(pair for pair in pairwise(own) if _messages(pair[1])[-1]["role"] == "user")

    system, *rest = _messages(following)
    redated = _user(re.sub(r"(?<=Today's date: ).*", "Mon Jan 01 2001", text_in(system))) | {"role": "system"}
    interrupted = [*_messages(middle), _ANSWERED, _user("Stop there.")]
    question, next_question = text_in(_messages(first)[1]), "And then?"
    reminded = [system, _user(question + _REMINDER)]
    moved = [system, _user(question), _ANSWERED, _user(next_question + _REMINDER)]
    pairs = {
        "second-session": (first, second),
        "new-date": (middle, _with(following, [redated, *rest])),
        "start-in-mid-turn": (middle, _with(middle, interrupted)),
        "reminder-moves": (_with(first, reminded), _with(first, moved)),
        "dropped-reasoning": (ended, commit),
    }
    cases = {name: [Turn([one]), Turn([other], USER_PAUSE_S)] for name, (one, other) in pairs.items()}
    return cases | {"sub-agents": [next(turn for turn in turns if len(turn.exchanges) > 1)]}


def _messages(exchange: Exchange) -> list[Json]:
    return list(exchange.body["messages"])


def _user(text: str) -> Json:
    return {"role": "user", "content": text}


def _with(exchange: Exchange, messages: Sequence[Json]) -> Exchange:
    return Exchange(exchange.body | {"messages": messages}, _ANSWERED)


def _lines(name: str, turn: Turn) -> Iterator[Json]:
    for index, one in enumerate(turn.exchanges):
        timing = {"with_previous": True} if index else {"delay_seconds": turn.pause_s}
        yield {"conversation_id": name, "request": one.body, "reply": one.reply, **timing}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recorder.cases", description=__doc__)
    parser.add_argument("recording", type=Path)
    for name, turns in cases_of(read_sessions(parser.parse_args().recording)[0].turns).items():
        for line in (line for turn in turns for line in _lines(name, turn)):
            print(json.dumps(line))


if __name__ == "__main__":
    run(main)
