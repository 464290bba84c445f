"""The scripted model: a server on loopback that plays the script, and keeps each request with its reply."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, takewhile
from urllib.parse import urlsplit

from benchmarks.recorder.agents import Agent
from benchmarks.recorder.script import ANSWER, SUMMARY, Script, Task, reasoning_about
from benchmarks.recorder.wire import APIS, Reply, stream_of
from paceline.tools.sweep.agent.sessions import Json, text_in

USER_PAUSE_S, TOOL_PAUSE_S = 15, 0.3
_GATHERING_S = 20  # How long a sub-agent's request waits for the others'.


class ScriptedModel:
    def __init__(self, agent: Agent, script: Script) -> None:
        self._agent, self._script = agent, script
        self.lines: list[Json] = []
        self.unasked = [task for tasks in (*script.sessions, script.delegated) for task in tasks]
        self._after_call: dict[str, tuple[Task, int]] = {}  # the step that follows each call's result
        self._is_context_full, self._pause_s = False, 0.0
        self._numbers, self._lock = count(), threading.Lock()
        self._sub_agents = threading.Barrier(len(script.delegated), timeout=_GATHERING_S)
        self._last_group: int | None = None

    def let_user_think(self) -> None:
        self._pause_s = USER_PAUSE_S

    def answer(self, body: Json) -> Reply:
        with self._lock:
            place = self._place_of(body)
        group = place[1] if place and place[0] in self._script.delegated and self._gather() else None
        with self._lock:
            message = self._step(*place) if place else _said(SUMMARY, "this request")
            is_full = bool(place and place[0].fills_context and "tool_calls" not in message)
            self._is_context_full |= is_full
            joins = group is not None and group == self._last_group
            pause = {"with_previous": True} if joins else {"delay_seconds": self._pause_s}
            self.lines.append(
                {"conversation_id": self._agent.name, "request": body, "reply": message, **pause}
            )
            self._last_group, self._pause_s = group, TOOL_PAUSE_S
            n_prompt = self._agent.n_full if is_full else len(json.dumps(body)) // 4
            return Reply(f"reply_{next(self._numbers)}", message, n_prompt)

    def _place_of(self, body: Json) -> tuple[Task, int] | None:
        """Returns None for a request of the agent's own, such as for a title or a summary."""
        news = list(takewhile(lambda message: message["role"] != "assistant", reversed(body["messages"])))
        text = "".join(text_in(message) for message in news if message["role"] == "user")
        if self._is_context_full and "summar" in text.lower():
            self._is_context_full = False
            return None
        if not body.get("tools"):
            return None
        if task := next((task for task in self.unasked if task.prompt in text), None):
            self.unasked.remove(task)
            return task, 0
        results = (self._after_call.get(message.get("tool_call_id", "")) for message in news)
        return next(filter(None, results), None)

    def _gather(self) -> bool:
        """Returns whether all the sub-agents have a request open at once."""
        try:
            self._sub_agents.wait()
        except threading.BrokenBarrierError:
            return False
        return True

    def _step(self, task: Task, index: int) -> Json:
        steps = [calls for step in task.steps for calls in self._agent.calls_for(step)]
        if index == len(steps):
            return _said(ANSWER, "the answer")
        calls = [
            {
                "id": f"call_{next(self._numbers)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in steps[index]
        ]
        self._after_call |= {str(call["id"]): (task, index + 1) for call in calls}
        return _said("", f"step {index + 1}") | {"tool_calls": calls}


def _said(text: str, subject: str) -> Json:
    return {"role": "assistant", "content": text, "reasoning_content": reasoning_about(subject)}


@contextmanager
def serving(model: ScriptedModel) -> Iterator[str]:
    """Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if not (api := APIS.get(urlsplit(self.path).path)):
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            stream = stream_of(api, model.answer(api.as_chat(json.loads(body))))
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(stream)))
            self.end_headers()
            self.wfile.write(stream)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Only errors are logged."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
