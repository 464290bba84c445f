"""Pieces of work. Each makes whole requests of a server, and returns the number of tokens that count.

A turn's prompts are new to the server, and are the same for all servers. Turn -1 warms a server up.
"""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.inputs import passages
from benchmarks.models.twins import twin_tokens
from paceline.tools.sweep.server import Server

Work = Callable[[Server, int], int]

_SHORT_PROMPT, _LONG_ANSWER = 2, 48  # tokens
_PASSAGES, _N_PASSAGES, _QUOTED = passages(), 8, 12  # So many are embedded at once, and words are quoted.
_TEXT = {"type": "string"}
RECORD = {
    "type": "object",
    "properties": {"title": _TEXT, "summary": _TEXT},
    "required": ["title", "summary"],
}
TOOLS = [{"type": "function", "function": {"name": f"tool_{n}", "parameters": RECORD}} for n in range(4)]


def _complete(server: Server, depth: int, n_new: int, seed: str, n_tokens: int) -> int:
    prompt = twin_tokens(depth, "background") + twin_tokens(n_new, seed)
    body = {"prompt": prompt, "n_predict": n_tokens, "temperature": 0, "ignore_eos": True}
    return int(server.ask("/completion", {**body, "cache_prompt": depth > 0})["tokens_predicted"])


def generation(n_tokens: int, n_streams: int = 1, depth: int = 0) -> Work:
    def work(server: Server, turn: int) -> int:
        def stream(number: int) -> int:
            return _complete(server, depth, _SHORT_PROMPT, f"{turn} {number}", n_tokens if turn >= 0 else 2)

        with ThreadPoolExecutor(n_streams) as threads:
            return sum(threads.map(stream, range(n_streams)))

    return work


def prefill(n_tokens: int, depth: int = 0) -> Work:
    def work(server: Server, turn: int) -> int:
        _complete(server, depth, n_tokens if turn >= 0 else _SHORT_PROMPT, f"prefill {turn}", 1)
        return n_tokens

    return work


def chat(n_tokens: int = _LONG_ANSWER, **fields: object) -> Work:
    """Each piece of work asks about passages of its own, so that no drafter has seen an answer."""
    chance = random.Random(repr((n_tokens, fields)))
    questions = [
        f"Explain this at length: {' '.join(text.split()[:_QUOTED])}" for text in chance.sample(_PASSAGES, 50)
    ]

    def work(server: Server, turn: int) -> int:
        messages = [{"role": "user", "content": questions[turn % len(questions)]}]
        body = {"messages": messages, "max_tokens": n_tokens if turn >= 0 else 2, "seed": 1, **fields}
        reply = server.ask("/v1/chat/completions", body)
        n_choices = len(reply["choices"])
        return n_choices * n_tokens if n_choices > 1 else int(reply["usage"]["completion_tokens"])

    return work


def embeddings() -> Work:
    def work(server: Server, turn: int) -> int:
        some = _PASSAGES[turn * _N_PASSAGES :][: _N_PASSAGES if turn >= 0 else 1]
        return len(server.ask("/v1/embeddings", {"input": some})["data"])

    return work
