"""Agents' recorded sessions as the tokens that a Qwen model would read and write."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from llama.source import pinned_source
from paceline.front.chat.template import Template
from paceline.native.model import vocabulary_in
from paceline.native.vocabulary import Vocabulary
from paceline.tools.sweep.agent.sessions import Exchange, calls_in, read_sessions, text_in

Json = dict[str, Any]
TEMPLATES = {
    "Tags": "Qwen3.5-4B.jinja",
    "JSON": "Qwen-Qwen3-0.6B.jinja",
}  # by how they write a call's arguments
_OPENING = "<|im_start|>assistant\n"


class Written(NamedTuple):
    prompt: str
    answer: str


def qwen_tokenizer() -> Vocabulary:
    return vocabulary_in(pinned_source() / "models" / "ggml-vocab-qwen2.gguf")


def exchanges_in(path: Path) -> list[Exchange]:
    """The file is one that `paceline sweep agent` reads, or a session that the agent pi has saved."""
    with path.open() as lines:
        if re.match(r'\{"type": ?"session"', lines.readline()):
            return list(_of_pi([json.loads(line) for line in lines]))
    return [one for session in read_sessions(path) for turn in session.turns for one in turn.exchanges]


def written(exchange: Exchange, template: str, *, numbers_lines: bool) -> Written:
    """With `numbers_lines`, what the tool `read` returned looks as if `cat -n` had printed it."""
    source = (pinned_source() / "models" / "templates" / TEMPLATES[template]).read_text()
    messages = [_for_template(one, numbers_lines) for one in (*exchange.body["messages"], exchange.reply)]
    before, opening, answer = Template(source).render(messages).rpartition(_OPENING)
    return Written(before + opening, answer.rstrip())


def _for_template(message: Json, numbers_lines: bool) -> Json:
    content, calls = text_in(message), []
    if numbers_lines and message.get("name") == "read":
        content = "\n".join(f"{at:6}\t{line}" for at, line in enumerate(content.split("\n"), 1))
    for call in calls_in(message):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        calls.append(
            {"name": name, "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments}
        )
    return message | {"content": content, "tool_calls": calls}


def _of_pi(entries: Sequence[Json]) -> Iterator[Exchange]:
    """After a compaction, the history is its summary alone."""
    history: list[Json] = []
    for entry in entries:
        said = entry.get("message", {})
        match said.get("role", entry["type"]):
            case "compaction":
                history = [{"role": "user", "content": entry["summary"]}]
            case "user":
                history.append({"role": "user", "content": text_in(said)})
            case "toolResult":
                history.append({"role": "tool", "name": said["toolName"], "content": text_in(said)})
            case "assistant" if said["content"]:
                reply = {
                    "role": "assistant",
                    "content": text_in(said),
                    "reasoning_content": "".join(part.get("thinking", "") for part in said["content"]),
                    "tool_calls": [{"function": part} for part in said["content"] if "arguments" in part],
                }
                yield Exchange({"messages": [*history]}, reply)
                history.append(reply)
