"""`make bench-overhead`: the time to render and tokenize an agent's next turn, on each chat API.

It asks the routes that count a prompt's tokens, so the model runs nothing and its size does not matter.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import paceline
from benchmarks.arguments import file, run
from benchmarks.markdown import markdown
from benchmarks.models.catalog import model, model_files
from benchmarks.peer import build_llama_server
from benchmarks.saving import check_writable, save
from paceline.core.errors import PacelineError
from paceline.tools.sweep.arguments import count
from paceline.tools.sweep.server import PACELINE, Server, start_server

Json = dict[str, Any]

_MODEL = "twin-tiny-chat"
_N_TOOLS, _N_PARAMETERS = 20, 4
_SYSTEM, _DESCRIPTION, _REASONING, _RESULT = 10_000, 1000, 300, 1400  # characters
_FIRST_STEPS = 8  # They tell how many tokens a step has.


class Step(NamedTuple):
    """The assistant reasons and calls a tool, which answers."""

    id: str
    reasoning: str
    arguments: Json
    result: str


class Session:
    """A made-up session. Its texts are cut from Paceline's source, and each step has others."""

    def __init__(self, name: str) -> None:
        sources = sorted(Path(paceline.__file__).parent.rglob("*.py"))
        self._name, self._source, self._n_cut = name, "".join(path.read_text() for path in sources), 0
        self.system, self.question = self._cut(_SYSTEM), "Make the tests pass."
        self.tools = [self._tool(f"tool_{number}") for number in range(_N_TOOLS)]
        self.steps: list[Step] = []

    def grow(self, n_steps: int) -> None:
        for number in range(len(self.steps), len(self.steps) + n_steps):
            arguments = {"parameter_0": f"src/file_{number}.py"}
            self.steps.append(Step(f"call_{number}", self._cut(_REASONING), arguments, self._cut(_RESULT)))

    def _tool(self, name: str) -> Json:
        properties = {
            f"parameter_{number}": {"type": "string", "description": f"Part {number} of what {name} needs"}
            for number in range(_N_PARAMETERS)
        }
        schema = {"type": "object", "properties": properties, "required": ["parameter_0"]}
        return {"name": name, "description": self._cut(_DESCRIPTION), "parameters": schema}

    def _cut(self, size: int) -> str:
        start, self._n_cut = self._n_cut % (len(self._source) - size), self._n_cut + size
        return f"{self._name} {self._n_cut}\n{self._source[start : start + size]}"


def as_chat(session: Session) -> Json:
    def messages(step: Step) -> Iterator[Json]:
        function = {"name": "tool_0", "arguments": json.dumps(step.arguments)}
        calls = [{"id": step.id, "type": "function", "function": function}]
        yield {"role": "assistant", "content": "", "reasoning_content": step.reasoning, "tool_calls": calls}
        yield {"role": "tool", "tool_call_id": step.id, "content": step.result}

    opening = [{"role": "system", "content": session.system}, {"role": "user", "content": session.question}]
    return {
        "messages": opening + [one for step in session.steps for one in messages(step)],
        "tools": [{"type": "function", "function": tool} for tool in session.tools],
    }


def as_responses(session: Session) -> Json:
    def items(step: Step) -> Iterator[Json]:
        reasoning = [{"type": "reasoning_text", "text": step.reasoning}]
        arguments = json.dumps(step.arguments)
        yield {"type": "reasoning", "summary": [], "content": reasoning}
        yield {"type": "function_call", "call_id": step.id, "name": "tool_0", "arguments": arguments}
        yield {"type": "function_call_output", "call_id": step.id, "output": step.result}

    question = {"role": "user", "content": session.question}
    return {
        "instructions": session.system,
        "input": [question, *(one for step in session.steps for one in items(step))],
        "tools": [{"type": "function", **tool} for tool in session.tools],
    }


def as_anthropic(session: Session) -> Json:
    def messages(step: Step) -> Iterator[Json]:
        thought = {"type": "thinking", "thinking": step.reasoning, "signature": ""}
        call = {"type": "tool_use", "id": step.id, "name": "tool_0", "input": step.arguments}
        result = {"type": "tool_result", "tool_use_id": step.id, "content": step.result}
        yield {"role": "assistant", "content": [thought, call]}
        yield {"role": "user", "content": [result]}

    question = {"role": "user", "content": session.question}
    return {
        "system": session.system,
        "messages": [question, *(one for step in session.steps for one in messages(step))],
        "tools": [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in session.tools
        ],
    }


APIS: dict[str, tuple[str, Callable[[Session], Json]]] = {
    "Chat completions": ("/v1/chat/completions/input_tokens", as_chat),
    "Responses": ("/v1/responses/input_tokens", as_responses),
    "Anthropic's messages": ("/v1/messages/count_tokens", as_anthropic),
}


class Counted(NamedTuple):
    n_tokens: int
    ms: float


def counted(server: Server, route: str, body: Json) -> Counted:
    """The time leaves out the client's own work on the body."""
    content, started = json.dumps(body).encode(), time.perf_counter()
    reply = server.client.post(route, content=content, headers={"Content-Type": "application/json"})
    ms = 1000 * (time.perf_counter() - started)
    if reply.is_error:
        raise PacelineError(f"{server.name} refused {route}: {reply.text}")
    return Counted(reply.json()["input_tokens"], ms)


def row_of(api: str, server: Server, n_tokens: int, n_turns: int) -> list[str]:
    (route, body_of), session = APIS[api], Session(api)
    n_opening = counted(server, route, body_of(session)).n_tokens
    session.grow(_FIRST_STEPS)
    n_each = (counted(server, route, body_of(session)).n_tokens - n_opening) / _FIRST_STEPS
    session.grow(round((n_tokens - n_opening) / n_each) - _FIRST_STEPS)
    first, later = counted(server, route, body_of(session)), list[float]()
    for _ in range(n_turns):
        session.grow(1)
        later.append(counted(server, route, body_of(session)).ms)
    return [
        api,
        server.name,
        str(first.n_tokens),
        *(f"{ms:.0f}" for ms in (first.ms, median(later), max(later))),
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="make bench-overhead ARGS=", description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", type=model, default=_MODEL, help="a GGUF file or a name (default: %(default)s)")
    add("--tokens", type=count, default=100_000, help="about how many the history has (default: %(default)s)")
    add("--turns", type=count, default=20, help="(default: %(default)s)")
    add("--alone", action="store_true", help="without llama-server")
    add("--llama-server", type=file, help="an executable to use in place of building one")
    add("--save", type=Path, metavar="FILE", help="the table as JSON")
    given = parser.parse_args(arguments)
    check_writable(given.save)
    commands = {"Paceline": list(PACELINE)}
    if not given.alone:
        commands["llama-server"] = [str(given.llama_server or build_llama_server())]
    flags, rows = ["-m", str(*model_files([given.model])), "-c", "1024", "-np", "1"], list[list[str]]()
    for name, command in commands.items():
        with start_server(name, [*command, *flags]) as server:
            rows += [row_of(api, server, given.tokens, given.turns) for api in APIS]
    heading = "API", "Server", "Tokens", "First time, ms", "Next turn, median ms", "Next turn, most ms"
    lines = list(markdown(heading, rows))
    print(*lines, sep="\n")
    save(given.save, "bench-overhead", lines)


if __name__ == "__main__":
    run(main)
