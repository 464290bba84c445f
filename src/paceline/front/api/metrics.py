"""Prometheus metrics, under llama-server's names so that dashboards carry over."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from paceline.core.errors import NotSupportedError
from paceline.core.requests import Generate
from paceline.front.api.serving import DESCRIBES_MODEL, supervisor_of
from paceline.front.supervisor.supervisor import Supervisor

router = APIRouter()


@router.get("/metrics", dependencies=DESCRIBES_MODEL)
async def metrics(request: Request) -> Response:
    supervisor = supervisor_of(request)
    if not supervisor.settings.http.metrics:
        raise NotSupportedError("start the server with --metrics to use this route")
    response = Response(generate_latest(_Collector(supervisor)), media_type="text/plain; version=0.0.4")
    response.raw_headers.append((_AsSpelled(b"Process-Start-Time-Unix"), b"%d" % supervisor.totals.started))
    return response


class _AsSpelled(bytes):
    """A header's name that keeps its capitals through uvicorn, since scripts look for it letter by letter."""

    def lower(self) -> bytes:
        return self


class _Collector:
    def __init__(self, supervisor: Supervisor) -> None:
        self._totals, self._collapsed = supervisor.totals, supervisor.collapsed
        self._tickets = [t for t in supervisor.tickets.values() if isinstance(t.request, Generate)]

    def collect(self) -> Iterator[Metric]:
        for name, meaning, value in self._counters():
            yield CounterMetricFamily(f"llamacpp:{name}", meaning, value)
        for name, meaning, value in self._gauges():
            yield GaugeMetricFamily(f"llamacpp:{name}", meaning, value)
        for name, meaning, label, counts in self._labelled_counters():
            family = CounterMetricFamily(name, meaning, labels=[label])
            for value, count in sorted(counts.items()):
                family.add_metric([str(value)], count)
            yield family
        if (gain := self._totals.gain).speedup:
            meaning = "Estimated speed over plain decoding, since the start"
            yield GaugeMetricFamily("paceline:draft_speedup", meaning, gain.speedup)
        for name, meaning, value in (
            ("prompt_tokens_matched", "Prompt tokens that a kept text shared", self._totals.n_matched),
            ("draft_collapses", "Times that acceptance collapsed", self._totals.n_collapses),
            ("stalls", "Workers that were found hanging", self._totals.n_stalls),
            ("restarts", "Workers that were replaced", self._totals.n_restarts),
            ("resumed_requests", "Requests that went on in another worker", self._totals.n_resumed),
            ("read_ahead_tokens", "Prompt tokens that were run while idle", self._totals.n_read_ahead),
            ("rounds_seconds", "Time of the rounds that draft_speedup covers", gain.ms / 1000),
            ("plain_rounds_seconds", "What plain rounds would have taken instead", gain.plain_ms / 1000),
        ):
            yield CounterMetricFamily(f"paceline:{name}", meaning, value)
        yield GaugeMetricFamily(
            "paceline:draft_collapsed", "1 while the drafter is paused for it", self._collapsed
        )

    def _counters(self) -> list[tuple[str, str, float]]:
        totals = self._totals
        return [
            ("prompt_tokens", "Prompt tokens that were run", totals.n_evaluated),
            ("prompt_tokens_cached", "Prompt tokens that were reused", totals.n_cached),
            ("prompt_seconds", "Time from admission to first token", totals.prompt_ms / 1000),
            ("tokens_predicted", "Tokens in answers", totals.n_generated),
            ("tokens_predicted_seconds", "Time from first token to last", totals.generation_ms / 1000),
            ("n_decode", "Forward passes of the target", totals.n_passes),
            ("spec_decode_num_drafts", "Drafts verified", totals.n_drafts),
            ("spec_decode_num_draft_tokens", "Drafted tokens verified", totals.n_drafted),
            (
                "spec_decode_num_accepted_tokens",
                "Drafted tokens accepted",
                totals.accepted_by_position.total(),
            ),
        ]

    def _labelled_counters(self) -> list[tuple[str, str, str, Counter[Any]]]:
        totals = self._totals
        return [
            (
                "llamacpp:spec_decode_num_accepted_tokens_per_pos",
                "Accepted, by place in the draft",
                "position",
                totals.accepted_by_position,
            ),
            (
                "paceline:prompt_tokens_reused",
                "Prompt tokens that were reused",
                "source",
                totals.cached_by_source,
            ),
            ("paceline:prompt_changes", "Chats that differed from a kept text", "part", totals.changes),
            (
                "paceline:prompt_tokens_after_change",
                "Their tokens from the first that differed",
                "part",
                totals.tokens_after_changes,
            ),
        ]

    def _gauges(self) -> list[tuple[str, str, float]]:
        totals, n_running = self._totals, sum(ticket.status.has_slot for ticket in self._tickets)
        return [
            ("n_tokens_max", "The longest prompt and answer so far", totals.longest),
            (
                "prompt_tokens_seconds",
                "Prompt speed since the last scrape",
                totals.prompt_speed.read(totals.n_evaluated, totals.prompt_ms),
            ),
            (
                "predicted_tokens_seconds",
                "Answer speed since the last scrape",
                totals.answer_speed.read(totals.n_timed, totals.generation_ms),
            ),
            ("requests_processing", "Requests that have a slot", n_running),
            ("requests_deferred", "Requests that wait for a slot", len(self._tickets) - n_running),
            (
                "n_busy_slots_per_decode",
                "Mean slots in a pass",
                totals.n_slots_passed / max(totals.n_passes, 1),
            ),
        ]
