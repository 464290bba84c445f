"""The table's cells, in groups that share a model and flags, and so a server."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

from benchmarks.models import vocabularies
from benchmarks.models.catalog import model_files
from benchmarks.models.twins import SHAPES, Family, Shape, write_twin
from benchmarks.wide.work import RECORD, TOOLS, Work, chat, embeddings, generation, prefill
from paceline.core.settings import CACHE_TYPES
from paceline.models.conversion import finish
from paceline.models.files import open_model
from paceline.native.formats import FLOATS, QUANTISED, Format

# Each has the layers of a real model, and fewer of them.
_DENSE = Shape(12, 2048, 6144, 16, 8, 0, 0, head_size=128, family=Family.DENSE)
_LAYOUTS = {
    "Dense": _DENSE._replace(layers=4),
    "Hybrid": SHAPES["4b"]._replace(layers=4),
    "Experts": SHAPES["35b-a3b"]._replace(layers=4),
    "Sliding window": _DENSE._replace(layers=4, family=Family.SLIDING),
}
# A mix has about the formats of unsloth's file of that name.
_MIXES = {
    **{kind.name: [kind.name] for kind in (*QUANTISED, *FLOATS)},
    "UD-IQ2_M": ["IQ2_XS", "IQ2_S", "IQ2_S", "IQ3_XXS", "IQ3_S", "Q4_K"],
    "UD-Q4_K_XL": ["Q4_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "Q8_0"],
}
_DEPTHS, _CACHE_DEPTH, _ROOM = (0, 8192, 32768), 2048, 1024
_SAMPLERS: dict[str, dict[str, object]] = {
    "Greedy": {"temperature": 0},
    "Default sampling": {},
    "No top-k": {"top_k": 0, "top_p": 0.95},
    "Typical": {"typical_p": 0.9},
    "Top-n-sigma": {"top_n_sigma": 1.5},
    "Dynamic temperature": {"dynatemp_range": 0.5},
    "Penalties": {"repeat_penalty": 1.1, "presence_penalty": 0.5},
    "DRY": {"dry_multiplier": 0.8},
    "XTC": {"xtc_probability": 0.5},
    "Mirostat": {"mirostat": 2},
    "Log-probabilities": {"logprobs": True, "top_logprobs": 5},
    "Four choices": {"n": 4, "ignore_eos": True},
    "A grammar": {"grammar": 'root ::= ([A-Za-z]+ [ ,.]+)+ "!!!"'},
    "A JSON schema": {"response_format": {"type": "json_schema", "json_schema": {"schema": RECORD}}},
}
_LORA_RANK = 16

Files = Callable[[Path], list[str]]  # It writes what it must into a folder, and returns the flags.


class Group(NamedTuple):
    kind: str
    name: str
    files: Files
    flags: str
    cells: Mapping[str, Work]
    has_head: bool = False


def groups() -> Iterator[Group]:
    for name, mix in _MIXES.items():
        cells = {"1 stream": generation(32), "4 streams": generation(16, 4), "Prefill": prefill(192)}
        yield Group("formats", name, _twin(_DENSE, mix), "-c 2048 -np 4", cells)
    for name in CACHE_TYPES:
        flags = f"-ctk {name} -ctv {name} -c {_CACHE_DEPTH + _ROOM} -np 1"
        yield Group("caches", name, _twin(_LAYOUTS["Dense"]), flags, _at(_CACHE_DEPTH))
    for depth in _DEPTHS:
        for name, shape in _LAYOUTS.items():
            flags = f"-c {depth + _ROOM} -np 1"
            yield Group(f"depth-{depth}", name, _twin(shape), flags, _at(depth), shape.is_hybrid)
    answers = {name: chat(**fields) for name, fields in _SAMPLERS.items()}  # type: ignore[arg-type]
    yield Group("routes", "Chat", _real, "-c 4096 -np 4 --jinja", answers)
    yield Group("routes", "LoRA", _with_lora, "-c 4096 -np 1", {"Default sampling": chat()})
    yield Group("routes", "Embeddings", _real, "-c 4096 --embeddings --pooling last", {"Q8_0": embeddings()})
    call = partial(chat, tools=TOOLS, tool_choice="required", chat_template_kwargs={"enable_thinking": False})
    calls = {"First token": call(1), "Arguments": call()}
    yield Group("routes", "A tool call", _twin(_LAYOUTS["Dense"], chats=True), "-c 4096 -np 1 --jinja", calls)


def _at(depth: int) -> dict[str, Work]:
    return {"1 stream": generation(32, depth=depth), "Prefill": prefill(256, depth)}


def _twin(shape: Shape, mix: Sequence[str] = (), *, chats: bool = False) -> Files:
    def files(folder: Path) -> list[str]:
        vocabulary_of = vocabularies.qwen if chats else vocabularies.made_up
        write_twin(shape, folder / "twin.gguf", vocabulary_of=vocabulary_of, mix=[Format[one] for one in mix])
        return ["-m", str(folder / "twin.gguf")]

    return files


def _real(_: Path) -> list[str]:
    """It has Llama's layout, which both peers load, and so no head."""
    return ["-m", str(model_files(["headless-360m"])[0])]


def _with_lora(folder: Path) -> list[str]:
    """The adapter is random and weak, and has a pair for every matrix of every block."""
    flags, chance = _real(folder), np.random.default_rng(0)
    model = open_model(Path(flags[1]))
    out = gguf.GGUFWriter(None, model.architecture)
    out.add_type("adapter")
    out.add_string("adapter.type", "lora")
    for name, tensor in model.tensors.items():
        n_in, n_out, *_ = tensor.shape
        if name.startswith("blk.") and n_out > 1:
            for part, shape in {"a": (_LORA_RANK, n_in), "b": (n_out, _LORA_RANK)}.items():
                out.add_tensor(f"{name}.lora_{part}", chance.normal(0, 0.02, shape).astype(np.float16))
    finish(out, folder / "lora.gguf")
    return [*flags, "--lora", str(folder / "lora.gguf")]
