"""The options of a replay, which the sweep shares with the benchmark."""

import argparse
from dataclasses import replace
from pathlib import Path

from paceline.tools.sweep.agent.hosts import Disturbance
from paceline.tools.sweep.agent.replay import Manner
from paceline.tools.sweep.agent.sessions import Session, read_sessions
from paceline.tools.sweep.arguments import count
from paceline.tools.sweep.prompts import evenly_spaced


def add_replay_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the replay").add_argument
    add("--sessions", type=Path, required=True, metavar="FILE", help="recorded sessions, as JSON lines")
    add("--limit", type=count, metavar="N", help="sessions to replay, evenly spaced (default: all)")
    add("--turns", type=count, metavar="N", help="from the start of each session (default: all)")
    add("--tokens", type=count, metavar="N", help="the most in a reply (default: as recorded)")
    add("--live", action="store_true", help="send back what the model writes, in place of recorded replies")
    add("--pauses", action="store_true", help="wait as long as the tools and the user did")
    add("--disturb", choices=[how.value for how in Disturbance], help="what befalls the server between turns")
    add("--every", type=count, default=4, metavar="N", help="turns for each --disturb (default: %(default)s)")


def manner_of(given: argparse.Namespace) -> Manner:
    disturbance = Disturbance(given.disturb) if given.disturb else None
    return Manner(given.live, given.pauses, disturbance, given.every, given.tokens)


def sessions_of(given: argparse.Namespace) -> list[Session]:
    sessions = read_sessions(given.sessions)
    chosen = evenly_spaced(sessions, given.limit or len(sessions))
    return [replace(session, turns=session.turns[: given.turns]) for session in chosen]
