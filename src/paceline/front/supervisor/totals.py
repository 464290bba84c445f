"""What the server has done since it started. A request counts when it ends."""

import time
from collections import Counter
from dataclasses import dataclass, field

from paceline.core.events import NO_GAIN, Embedded, Gain, Progress, Usage, per_second


@dataclass
class Speedometer:
    """Tokens a second since it was last read. If none have come since, it shows the same again."""

    _n_tokens: int = 0
    _ms: float = 0
    _speed: float = 0

    def read(self, n_tokens: int, ms: float) -> float:
        """Takes the totals so far."""
        if n_tokens > self._n_tokens:
            self._speed = per_second(n_tokens - self._n_tokens, ms - self._ms)
            self._n_tokens, self._ms = n_tokens, ms
        return self._speed


@dataclass
class Totals:
    started: float = field(default_factory=time.time)
    n_evaluated: int = 0
    n_cached: int = 0
    n_matched: int = 0
    cached_by_source: Counter[str] = field(default_factory=Counter)
    # These two go by the kind of a chat's part in which a prompt first differed.
    changes: Counter[str] = field(default_factory=Counter)
    tokens_after_changes: Counter[str] = field(default_factory=Counter)
    prompt_ms: float = 0
    n_generated: int = 0
    n_timed: int = 0
    generation_ms: float = 0
    longest: int = 0  # tokens in the longest prompt and answer together
    n_passes: int = 0
    n_slots_passed: int = 0
    n_drafts: int = 0
    n_drafted: int = 0
    gain: Gain = NO_GAIN
    n_collapses: int = 0
    n_stalls: int = 0
    n_restarts: int = 0
    n_resumed: int = 0
    n_read_ahead: int = 0
    accepted_by_position: Counter[int] = field(default_factory=Counter)
    prompt_speed: Speedometer = field(default_factory=Speedometer)
    answer_speed: Speedometer = field(default_factory=Speedometer)

    def add_embedded(self, embedded: Embedded) -> None:
        self.n_evaluated += embedded.n_tokens
        self.prompt_ms += embedded.ms

    def add(self, usage: Usage, progress: Progress | None) -> None:
        """Counts a request. If it has no answer, only `progress` says how much of the prompt was read."""
        if read := Progress(usage.n_prompt, usage.prompt_ms) if usage.n_generated else progress:
            self.n_evaluated += max(read.n_processed - usage.n_cached, 0)
            self._add_reuse(usage)
            self.prompt_ms += read.ms
            self.longest = max(self.longest, read.n_processed + usage.n_generated)
        self.n_generated += usage.n_generated
        self.n_timed += usage.n_timed
        self.generation_ms += usage.generation_ms
        self.n_drafts += usage.n_drafts
        self.n_drafted += usage.n_drafted
        self.gain = self.gain.plus(usage.gain)
        self.accepted_by_position.update(dict(enumerate(usage.accepted_by_position)))

    def _add_reuse(self, usage: Usage) -> None:
        n_matched, tier, changed = usage.reuse
        self.n_cached += usage.n_cached
        self.n_matched += n_matched
        if tier:
            self.cached_by_source[tier.value] += usage.n_cached
        if changed:
            self.changes[changed.kind] += 1
            self.tokens_after_changes[changed.kind] += usage.n_prompt - n_matched
