"""One thing that the doctor has to say."""

from dataclasses import dataclass
from typing import Literal

# A finding was measured (here or by the server in question), derived from llama.cpp's source, or only
# reported by others.
Basis = Literal["measured", "derived", "reported"]


@dataclass(frozen=True)
class Finding:
    topic: str
    severity: Literal["error", "warning", "note"]
    message: str
    advice: str
    basis: Basis
    sweep: str  # the sweep command that would settle it
    value: float | None = None  # its main figure
    model: str | None = None  # the preset's model that it is about
