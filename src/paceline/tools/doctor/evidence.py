"""What a server has shown of itself, in its log or over HTTP."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import httpx

from paceline.core.errors import UsageError
from paceline.core.events import describe_own_kernels
from paceline.tools.doctor.finding import Finding
from paceline.tools.doctor.flags import THRESHOLDS, of_flags
from paceline.tools.doctor.reuse import CacheUse, of_reuse
from paceline.tools.doctor.setup import Setup
from paceline.tools.sweep.urls import without_secrets

_COUNTS = re.compile(r"draft acceptance.*?(\d+) accepted\s*/\s*(\d+) generated")
_FATAL = re.compile(
    r"GGML_ASSERT|CUDA error|out of memory|DeviceLost|Segmentation fault|The worker .*Starting another", re.I
)
_UNSTARTED = re.compile(
    r"exiting due to|error while handling argument|error: invalid argument|^paceline: ", re.M
)
_ERROR = re.compile(r"^([\d.]+ E |error\b|paceline: )|: error\b")
_COLLAPSED, _FEWEST_DRAFTED = 0.1, 30
_LEAST_SPEEDUP = 0.95


def of_log(path: Path, back_end: str | None) -> Iterator[Finding]:
    try:
        text = re.sub(r"\x1b\[[\d;]*m", "", path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    counts = [(int(accepted), int(drafted)) for accepted, drafted in _COUNTS.findall(text)]
    fatal = list(dict.fromkeys(line.strip()[:300] for line in text.splitlines() if _FATAL.search(line)))
    errors = [line.strip()[:300] for line in text.splitlines() if _ERROR.search(line)]
    _, *afterwards = _UNSTARTED.split(text)
    if errors and afterwards and not (counts or fatal or "listening on" in afterwards[-1].lower()):
        yield Finding(
            "fault", "error", f"The server did not start: {errors[0]}", "", "measured", "paceline sweep flags"
        )
        return
    if not (counts or fatal or re.search(r"llama|slot|Listening on", text)):
        raise UsageError(f"{path} is not a log of llama-server or Paceline in UTF-8")
    for line in fatal[:3]:
        yield Finding(
            "fault",
            "error",
            f"The server failed: {line}",
            "Try q8_0 caches, and a shorter draft.",
            "measured",
            "paceline sweep flags",
        )
    if counts or re.search(r"eval time|answer \d+ tokens", text):
        yield from _of_acceptance(counts)
    else:
        yield Finding(
            "acceptance", "note", "The log has no finished request.", "", "measured", "paceline sweep width"
        )
    yield from of_reuse(CacheUse.in_log(text))
    slots = re.findall(r"n_slots = (\d+)|(\d+) slot\(s\)", text)
    lengths = re.findall(r"n_max\s*=\s*(\d+)|drafts of up to (\d+)", text)
    if counts and slots and lengths:
        named = re.search(r"\b(cuda|rocm|vulkan|metal)\d", text.lower())
        setup = _setup(
            " slot(s)" in text, "".join(slots[-1]), "".join(lengths[-1]), back_end or (named and named[1])
        )
        yield from (finding for finding in of_flags(setup) if finding.topic == "width")


def of_url(url: str, key: str | None, model: str | None, back_end: str | None) -> Iterator[Finding]:
    """Yields findings about a running server. It only reads its state, and sends the model no request."""
    headers, query = (
        {"Authorization": f"Bearer {key}"} if key else {},
        {"model": model, "autoload": "false"} if model else {},
    )
    try:
        with httpx.Client(base_url=url, headers=headers, params=query, timeout=20, trust_env=False) as client:
            reply, metrics = client.get("/props"), client.get("/metrics")
        if reply.is_error:
            raise UsageError(
                f"{without_secrets(url)} answered {reply.status_code} for /props: {reply.text[:200]}"
            )
        if (props := reply.json()).get("role") == "router":
            raise UsageError("that is a router: name one of its models with --model")
        n_slots = props["total_slots"]
    except (httpx.HTTPError, ValueError, LookupError, AttributeError) as error:
        raise UsageError(f"{without_secrets(url)} does not answer as llama-server does: {error!r}") from None
    totals = {
        name: float(value) for name, value in re.findall(r"^\w+:(\w+)_total ([\d.e+]+)$", metrics.text, re.M)
    }
    if metrics.is_error:
        message = "The server has no /metrics, so its acceptance and what drafting gains are unknown."
        yield Finding(
            "acceptance",
            "note",
            message,
            "Start it with --metrics.",
            "measured",
            "paceline sweep width --url URL",
        )
    elif totals.get("tokens_predicted"):
        yield from _of_acceptance(
            [
                (
                    int(totals.get("spec_decode_num_accepted_tokens", 0)),
                    int(totals.get("spec_decode_num_draft_tokens", 0)),
                )
            ]
        )
    else:
        yield Finding(
            "acceptance",
            "note",
            "The server has answered nothing yet.",
            "",
            "measured",
            "paceline sweep width --url URL",
        )
    if speedup := re.search(r"^paceline:draft_speedup ([\d.]+)$", metrics.text, re.M):
        yield _of_speedup(float(speedup[1]))
    yield from of_reuse(CacheUse.in_metrics(metrics.text))
    if n_restarts := int(totals.get("restarts", 0)):
        steps = props.get("paceline", {}).get("stepped_down")
        advice = f"It now runs with {steps}" if steps else "See its log."
        yield Finding(
            "fault",
            "warning",
            f"Its worker was replaced {n_restarts} times.",
            advice,
            "measured",
            "paceline sweep flags",
        )
    if own_kernels := props.get("paceline", {}).get("own_kernels"):
        yield Finding(
            "kernels", "note", describe_own_kernels(own_kernels), "", "measured", "paceline sweep width"
        )
    length = props.get("paceline", {}).get("draft_max") or metrics.text.count("_per_pos_total{")
    if length:
        setup = _setup("paceline" in props, str(n_slots), str(length), back_end)
        setup.texts["context.size"] = str(props.get("default_generation_settings", {}).get("n_ctx"))
        yield from of_flags(setup)


def _of_speedup(speedup: float) -> Finding:
    message = (
        f"By the server's own estimate, its answers came at {speedup:.2f} times the speed of plain decoding."
    )
    loses = speedup < _LEAST_SPEEDUP
    advice = "If that lasts, start it with --spec-type none." if loses else ""
    severity: Literal["warning", "note"] = "warning" if loses else "note"
    return Finding(
        "speedup", severity, message, advice, "measured", "paceline sweep width --url URL", speedup
    )


def _setup(is_paceline: bool, n_slots: str, length: str, back_end: str | None) -> Setup:
    texts = {"drafting.sources": "draft-mtp", "context.slots": n_slots, "drafting.max_length": length}
    return Setup(is_paceline, texts, back_end=back_end if back_end in THRESHOLDS else None)


def _of_acceptance(counts: Sequence[tuple[int, int]]) -> Iterator[Finding]:
    """Yields findings about acceptance. Each pair counts the accepted tokens and the drafted ones."""
    if not (n_drafted := sum(drafted for _, drafted in counts)):
        advice = "Check that the model has a head, and that --spec-type draft-mtp is given."
        yield Finding(
            "head",
            "warning",
            "The server has answered and never drafted.",
            advice,
            "measured",
            "paceline sweep width --streams 1",
        )
        return
    share = sum(accepted for accepted, _ in counts) / n_drafted
    yield Finding(
        "acceptance",
        "note",
        f"{share:.1%} of {n_drafted} drafted tokens were accepted.",
        "",
        "measured",
        "paceline sweep width",
        round(share, 4),
    )
    if low := [pair for pair in counts if pair[1] >= _FEWEST_DRAFTED and pair[0] < _COLLAPSED * pair[1]]:
        where = f"in {len(low)} of {len(counts)} requests" if len(counts) > 1 else "overall"
        advice = "Check that the head was made for this model. Try f16 caches, and another context size."
        yield Finding(
            "acceptance",
            "error",
            f"Acceptance collapsed, to under {_COLLAPSED:.0%}, {where}.",
            advice,
            "measured",
            "paceline sweep ctx --bisect",
        )
