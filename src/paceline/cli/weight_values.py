"""Readers for the values that say what is loaded and where it goes."""

import operator
import re
from dataclasses import replace

from paceline.cli.values import FILE, ON_OFF, Value, choice, integer, listed, number, text
from paceline.core.settings import ALL_LAYERS, CACHE_TYPES, EXPERTS, Adapter, TensorOverride

_DENSE = r"\.ffn_(up|down|gate)\."
_MOST_LAYERS = 1024
_MOST_METADATA_BYTES = 127  # the limit for a key, and for a text value
_METADATA_TYPES = {
    "int": integer(-(2**63), 2**63 - 1),
    "float": number(),
    "bool": ON_OFF,
    "str": text("TEXT", may_be_empty=True),
}


def _cache_type(name: str) -> object:
    if name.lower().startswith("turbo"):
        raise ValueError("a type that libllama has: the turbo types belong to a fork, so use q8_0")
    return choice(CACHE_TYPES).read(name)


def _layers(text: str) -> object:
    return ALL_LAYERS if text in ("all", "-2") else integer(0, automatic=("all", "auto", "-1")).read(text)


def _worker(address: str) -> str:
    match = re.fullmatch(r"[^\s:]+:([0-9]{1,5})", address)
    if not (match and 0 < int(match[1]) < 2**16):
        raise ValueError("a host and a port, such as 192.168.1.2:50052")
    return address


def _scaled_adapter(text: str) -> Adapter:
    path, _, scale = text.rpartition(":")
    try:
        return Adapter(FILE.read(path), number().read(scale))
    except ValueError:
        raise ValueError("a file and its scale, such as style.gguf:0.5") from None


def _metadata(text: str) -> tuple[str, object]:
    match = re.fullmatch(rf"([^=]+)=({'|'.join(_METADATA_TYPES)}):(.*)", text)
    if not match:
        raise ValueError("KEY=TYPE:VALUE with a type of int, float, bool or str")
    if any(len(part.encode(errors="replace")) > _MOST_METADATA_BYTES for part in match.groups()):
        raise ValueError(f"a key and a value of at most {_MOST_METADATA_BYTES} bytes each")
    return match[1], _METADATA_TYPES[match[2]].read(match[3])


def _tensor_override(text: str) -> TensorOverride:
    pattern, _, buffer_type = text.rpartition("=")
    if not (pattern and buffer_type):
        raise ValueError("a pattern and a buffer type, such as exps=CPU")
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None
    return TensorOverride(pattern, buffer_type)


def _first_layers_on_cpu(weights: str) -> Value:
    def overrides(n_layers: int) -> tuple[TensorOverride, ...]:
        return tuple(TensorOverride(rf"blk\.{i}{weights}", "CPU") for i in range(min(n_layers, _MOST_LAYERS)))

    return replace(integer(0).then(overrides), join=operator.add)


CACHE_TYPE = Value("TYPE", _cache_type)
LAYERS = Value("N", _layers)
DEVICES = listed(text("NAME")).then(lambda names: () if names == ("none",) else names)
WORKERS = listed(Value("HOST:PORT", _worker), adds=True)
ADAPTERS = listed(FILE.then(lambda path: Adapter(path, 1.0)), adds=True)
SCALED_ADAPTERS = listed(Value("FILE:X", _scaled_adapter), adds=True)
METADATA = replace(listed(Value("KEY=TYPE:VALUE", _metadata)).then(dict), join=operator.or_)
TENSOR_OVERRIDES = listed(Value("PATTERN=BUFFER", _tensor_override), adds=True)
ALL_EXPERTS_ON_CPU = (TensorOverride(EXPERTS, "CPU"),)
EXPERTS_ON_CPU = _first_layers_on_cpu(EXPERTS)
DENSE_ON_CPU = _first_layers_on_cpu(_DENSE)
