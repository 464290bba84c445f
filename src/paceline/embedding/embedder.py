"""The runner of embeddings and reranking. Each step is one pass, which inputs of many requests may share."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from paceline.core.errors import ComputeError, UnavailableError
from paceline.core.events import Embedded, EmbedderInfo, Event, Failed, Report
from paceline.core.pulse import Stage
from paceline.core.requests import Embed
from paceline.embedding.contexts import Contexts
from paceline.embedding.inputs import tokens_of_inputs
from paceline.embedding.pooling import Pool
from paceline.engine.heartbeat import Heartbeat, work_of
from paceline.native.context import Context
from paceline.native.passes import Entry
from paceline.native.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class EmbedJob:
    """One request in the worker. Making it tokenizes the inputs."""

    def __init__(self, request_id: int, request: Embed, vocabulary: Vocabulary, info: EmbedderInfo) -> None:
        self.id, self.request = request_id, request
        self.inputs = tokens_of_inputs(request, vocabulary, info)
        # The indices of those not begun, longest first, so that short ones can fill a pass's gaps.
        self.waiting = deque(sorted(range(len(self.inputs)), key=lambda index: -len(self.inputs[index])))
        self.results: dict[int, Sequence[bytes]] = {}
        self.seconds = 0.0  # its share of the passes


class Input(NamedTuple):
    job: EmbedJob
    number: int
    tokens: Sequence[int]
    pool: Pool


class Embedder:
    """It is not thread-safe: the engine's thread makes every call."""

    def __init__(self, contexts: Contexts, info: EmbedderInfo, heartbeat: Heartbeat) -> None:
        self._contexts, self.info, self._heartbeat = contexts, info, heartbeat
        self._jobs: deque[EmbedJob] = deque()  # They take turns at going first.
        self._passes: Iterator[int] = iter(())  # those that the inputs under way still need
        self._events: list[tuple[int, Event]] = []

    @property
    def has_work(self) -> bool:
        return bool(self._jobs or self._events)

    def submit(self, job: EmbedJob) -> None:
        self._jobs.append(job)

    def cancel(self, request_id: int) -> None:
        for job in [job for job in self._jobs if job.id == request_id]:
            self._end(job, Failed(UnavailableError("the request was cancelled")))

    def step(self) -> Report:
        if not (n_inputs := next(self._passes, 0)) and self._jobs:
            self._passes = self._embed_next()
            n_inputs = next(self._passes, 0)
        if not self._jobs:
            self._passes = iter(())
            self._contexts.shrink()
        self._heartbeat.rest()
        events, self._events = self._events, []
        return Report(events, n_passes=bool(n_inputs), n_slots_passed=n_inputs)

    def _embed_next(self) -> Iterator[int]:
        """Yields after each pass, how many inputs it had. Only a causal model's long input takes several."""
        self._jobs.rotate(-1)
        first = self._jobs[0]
        inputs = [self._take(first, first.waiting.popleft())]
        length = len(inputs[0].tokens)
        try:
            self._heartbeat.begin(Stage.PREFILL, length)
            context = self._contexts.with_room_for(length)
            inputs += self._take_what_fits(self._contexts.batch_size - length, context.shape.n_slots - 1)
            for slot in range(context.shape.n_slots if context.has_cache else 0):
                context.truncate(slot, 0)
            size = self._contexts.batch_size if self._contexts.is_causal else context.shape.batch_size
            for start in range(0, length, size):
                if start:
                    yield 1
                if first not in self._jobs:
                    return
                self._run(context, inputs, start, size)
            for job, number, _, pool in inputs:
                self._keep(job, number, pool)
        except ComputeError as error:
            log.error("%s", error)
            for job in {one.job for one in inputs}.intersection(self._jobs):
                self._end(job, Failed(error))
        yield len(inputs)

    def _take_what_fits(self, n_tokens: int, n_inputs: int) -> list[Input]:
        taken = list[Input]()
        for job in self._jobs:
            for end, take in ((0, job.waiting.popleft), (-1, job.waiting.pop)):
                while job.waiting and len(taken) < n_inputs and len(job.inputs[job.waiting[end]]) <= n_tokens:
                    taken.append(self._take(job, take()))
                    n_tokens -= len(taken[-1].tokens)
        return taken

    def _take(self, job: EmbedJob, number: int) -> Input:
        return Input(job, number, job.inputs[number], Pool(self.info.pooling))

    def _run(self, context: Context, inputs: Sequence[Input], start: int, size: int) -> None:
        chunks = [one.tokens[start : start + size] for one in inputs]
        batch = [Entry(slot, start, chunk, len(chunk)) for slot, chunk in enumerate(chunks)]
        self._heartbeat.begin(Stage.PREFILL, work_of(batch))
        started = time.perf_counter()
        for one, rows in zip(inputs, context.embed(batch), strict=True):
            one.pool.add(rows)
        self._heartbeat.end(seconds := time.perf_counter() - started)
        for one, chunk in zip(inputs, chunks, strict=True):
            one.job.seconds += seconds * len(chunk) / sum(map(len, chunks))

    def _keep(self, job: EmbedJob, number: int, pool: Pool) -> None:
        job.results[number] = pool.result(job.request)
        if len(job.results) == len(job.inputs):
            results = [job.results[index] for index in range(len(job.inputs))]
            self._end(job, Embedded(results, sum(map(len, job.inputs)), 1000 * job.seconds))

    def _end(self, job: EmbedJob, event: Event) -> None:
        self._jobs.remove(job)
        self._events.append((job.id, event))
