"""What Paceline's log or metrics show of its prompt cache."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from paceline.core.reuse import TOOLS
from paceline.tools.doctor.finding import Finding

_LINE = re.compile(
    r"of (\d+) prompt tokens, (\d+) matched and (\d+) reused(?: from (\w+))?"
    r"(?:, first difference in (?:the (tools)|message (\d+) \((\w+)\)))?"
)
_SAMPLE = re.compile(r'^\w+:(prompt_\w+)_total(?:\{\w+="(\w+)"\})? ([\d.e+]+)$', re.M)
# A loss is told of if it has so many tokens, and so much of all that were read.
_FEWEST_TOKENS, _LEAST_SHARE = 1024, 0.1
_SYSTEM_ADVICE = "Have the client put what varies, such as the time, in its last message."
_ADVICE = {
    TOOLS: "Have the client send the same tools in the same order.",
    "system": _SYSTEM_ADVICE,
    "developer": _SYSTEM_ADVICE,
    "assistant": "Have the client send answers back with their reasoning, and try --reasoning-preserve.",
}
_OTHER_ADVICE = "That is as it should be for a new chat, an edit or a compaction."


@dataclass
class CacheUse:
    """Its counts are of prompt tokens."""

    n_prompt: int = 0
    n_matched: int = 0
    reused: Counter[str] = field(default_factory=Counter)  # by source
    after_changes: Counter[str] = field(default_factory=Counter)  # by the kind of part that first differed
    by_message: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # of each kind

    @classmethod
    def in_log(cls, text: str) -> Self:
        use = cls()
        for n_prompt, n_matched, n_reused, source, tools, message, role in _LINE.findall(text):
            use.n_prompt += int(n_prompt)
            use.n_matched += int(n_matched)
            use.reused[source] += int(n_reused)
            if tools or role:
                use.after_changes[tools or role] += int(n_prompt) - int(n_matched)
            if role:
                use.by_message[role][message] += int(n_prompt) - int(n_matched)
        return use

    @classmethod
    def in_metrics(cls, text: str) -> Self:
        samples: dict[str, Counter[str]] = defaultdict(Counter)
        for name, label, value in _SAMPLE.findall(text):
            samples[name][label] = int(float(value))
        if "prompt_tokens_matched" not in samples:  # It is another server.
            return cls()
        return cls(
            samples["prompt_tokens"].total() + samples["prompt_tokens_cached"].total(),
            samples["prompt_tokens_matched"].total(),
            samples["prompt_tokens_reused"],
            samples["prompt_tokens_after_change"],
        )


def of_reuse(use: CacheUse) -> Iterator[Finding]:
    if not use.n_prompt:
        return
    n_reused = use.reused.total()
    sources = ", ".join(f"{count} from {source}" for source, count in use.reused.most_common() if count)
    message = (
        f"Of {use.n_prompt} prompt tokens, {use.n_matched} matched a kept text and {n_reused} were reused"
    )
    yield _finding(
        "note", message + (f": {sources}." if sources else "."), "", round(n_reused / use.n_prompt, 4)
    )
    n_notable = max(_FEWEST_TOKENS, _LEAST_SHARE * (use.n_prompt - n_reused))
    if (n_lost := use.n_matched - n_reused) >= n_notable:
        message = (
            f"{n_lost} tokens matched and were read again, since no state was kept so far into their text."
        )
        advice = "Raise --ctx-checkpoints and --cache-ram, or lower --checkpoint-min-step."
        yield _finding("warning", message, advice, n_lost)
    for kind, count in use.after_changes.most_common():
        if count >= n_notable:
            where = "the tools" if kind == TOOLS else f"a message of the role {kind}"
            mostly = "".join(f", mostly message {one}" for one, _ in use.by_message[kind].most_common(1))
            message = f"{count} tokens were read after a first difference in {where}{mostly}."
            yield _finding("note", message, _ADVICE.get(kind, _OTHER_ADVICE), count)


def _finding(severity: Literal["warning", "note"], message: str, advice: str, value: float) -> Finding:
    return Finding("cache", severity, message, advice, "measured", "paceline sweep agent", value)
