"""The requests for servers that embed, rerank or see."""

from collections.abc import Iterator
from typing import Any

from benchmarks.inputs import picture
from benchmarks.parity.cases import CHAT, MESSAGES, RESPONSES, Case

_YES = {"grammar": 'root ::= "Yes, it is."', "max_tokens": 20}


def _embeddings() -> Iterator[Case]:
    bodies: dict[str, dict[str, Any]] = {
        "one": {"input": "a text"},
        "several": {"input": ["a text", "another"]},
        "tokens": {"input": [[5, 6], [7]]},
        "content": {"content": "a text"},
        "unnormalised": {"input": "a text", "embd_normalize": -1},
        "base64": {"input": "a text", "encoding_format": "base64"},
        "unknown format": {"input": "a text", "encoding_format": "hex"},
        "empty": {"input": []},
        "nothing": {},
    }
    for route in ("/v1/embeddings", "/embeddings", "/embedding"):
        yield from (Case(route, about, body) for about, body in bodies.items())
    yield Case("/v1/rerank", "of an embedder", {"query": "a", "documents": ["b"]})


def _rerankings() -> Iterator[Case]:
    bodies: dict[str, dict[str, Any]] = {
        "Jina's": {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1},
        "TEI's": {"query": "a", "texts": ["b", "c"], "return_text": True},
        "no query": {"documents": ["b"]},
        "no documents": {"query": "a", "documents": []},
    }
    for route in ("/rerank", "/reranking", "/v1/rerank", "/v1/reranking"):
        yield from (Case(route, about, body) for about, body in bodies.items())


def _images() -> Iterator[Case]:
    for about, url in {"a picture": picture(0), "no picture": "data:image/png;base64,AAAA"}.items():
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
        parts = {
            CHAT: {"type": "image_url", "image_url": {"url": url}},
            MESSAGES: {"type": "image", "source": source},
            RESPONSES: {"type": "input_image", "image_url": url},
        }
        for route, part in parts.items():
            messages = {"input" if route == RESPONSES else "messages": [{"role": "user", "content": [part]}]}
            yield Case(route, about, messages | _YES | {"extra_params": _YES})
        prompt = {"prompt_string": "See <__media__>.", "multimodal_data": [source["data"]]}
        yield Case("/completion", about, {"prompt": prompt} | _YES)
    yield from (Case(f"GET {path}", "with a projector") for path in ("/props", "/v1/models"))


INPUT_CASES = {"embedding": [*_embeddings()], "reranking": [*_rerankings()], "seeing": [*_images()]}
