"""A setting, and one measurement of it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

Check = Literal["speed", "curve", "isolation"]


@dataclass(frozen=True)
class Setting:
    """A field that the sweep does not vary is None."""

    streams: int = 1
    n_max: int | None = 0  # None leaves a running server's own length.
    ctx_size: int | None = None
    cache_type: str | None = None
    depth: int | None = None
    window: int | None = None
    flags: str | None = None
    check: Check = "speed"

    @property
    def baseline(self) -> "Setting":
        return replace(self, n_max=0, window=None, flags=None)

    def without(self, name: str) -> "Setting":
        blank: dict[str, Any] = {name: None}
        return replace(self, **blank)

    @property
    def varied(self) -> dict[str, Any]:
        named = asdict(self).items()
        return {
            name: value for name, value in named if name == "n_max" or (name != "check" and value is not None)
        }


@dataclass(frozen=True)
class Trial:
    """Trials with the same `repeat` and baseline had the same prompts, if the sweep started the servers."""

    setting: Setting
    repeat: int
    fault: Literal["hung", "crashed", "failed", ""] = ""  # "failed" is a check's verdict.
    detail: str = ""
    tps: float = 0  # The speed of all streams together, from when each had its first token.
    shortest_share: float = 1  # The shortest answer had this share of the tokens that were asked for.
    n_drafted: int = 0
    n_accepted: int = 0
    n_prompt: int = 0
    prompts_digest: str = ""
    texts: list[str] = field(default_factory=list)
    memory_mb: float | None = None  # The server's peak use of main memory.
    gpu_mb: float | None = None
    build: str = ""

    @classmethod
    def of(cls, entry: dict[str, Any]) -> "Trial":
        fields: dict[str, Any] = entry | {"setting": Setting(**entry["setting"])}
        return cls(**fields)
