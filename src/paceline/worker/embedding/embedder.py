"""The runner of embeddings and reranking. Each step is one pass, which inputs of many requests may share."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from paceline.core.errors import ComputeError, UnavailableError
from paceline.core.events import Embedded, EmbedderInfo, Event, Failed, Report
from paceline.core.pulse import Stage
from paceline.core.requests import Embed
from paceline.native.context import Context
from paceline.native.passes import Entry
from paceline.native.vocabulary import Vocabulary
from paceline.worker.embedding.contexts import Contexts
from paceline.worker.embedding.inputs import InputReader, Tokenized
from paceline.worker.embedding.pooling import Pool
from paceline.worker.engine.heartbeat import Heartbeat, work_of
from paceline.worker.engine.prompt import check_passes, media_entry
from paceline.worker.media.store import MediaStore

log = logging.getLogger(__name__)


class EmbedJob:
    """One request in the worker."""

    def __init__(self, request_id: int, request: Embed, inputs: Sequence[Tokenized]) -> None:
        self.id, self.request, self.inputs = request_id, request, inputs
        # The indices of those not begun, longest first, so that short ones can fill a pass's gaps.
        self.waiting = deque(sorted(range(len(inputs)), key=lambda index: -len(inputs[index].tokens)))
        self.results: dict[int, Sequence[bytes]] = {}
        self.seconds = 0.0  # its share of the passes


class Input(NamedTuple):
    job: EmbedJob
    number: int
    text: Tokenized
    pool: Pool


class Embedder:
    """It is not thread-safe: the engine's thread makes every call but `new_job`."""

    def __init__(
        self, contexts: Contexts, info: EmbedderInfo, heartbeat: Heartbeat, media: MediaStore | None
    ) -> None:
        self._contexts, self.info, self._heartbeat, self._media = contexts, info, heartbeat, media
        self._jobs: deque[EmbedJob] = deque()  # They take turns at going first.
        self._passes: Iterator[int] = iter(())  # those that the inputs under way still need
        self._events: list[tuple[int, Event]] = []

    @property
    def has_work(self) -> bool:
        return bool(self._jobs or self._events)

    def new_job(self, request_id: int, request: Embed, vocabulary: Vocabulary) -> EmbedJob:
        inputs = InputReader(request, vocabulary, self.info, self._media).read()
        check_passes((chunk for text in inputs for chunk in text.chunks.values()), self._contexts.batch_size)
        return EmbedJob(request_id, request, inputs)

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
        """Yields after each pass, how many inputs it had. Only an input that is alone takes several."""
        self._jobs.rotate(-1)
        first = self._jobs[0]
        inputs = [self._take(first, first.waiting.popleft())]
        text, scales = inputs[0].text, first.request.adapter_scales
        try:
            length = len(text.tokens)
            self._heartbeat.begin(Stage.PREFILL, length)
            context = self._contexts.with_room_for(length, scales)
            if not text.attachments:
                n_free = self._contexts.batch_size - length
                inputs += self._take_what_fits(n_free, context.shape.n_slots - 1, scales)
            for slot in range(context.shape.n_slots if context.has_cache else 0):
                context.truncate(slot, 0)
            size = self._contexts.batch_size if self._contexts.is_causal else context.shape.batch_size
            start = 0
            while start < length:
                if start:
                    yield 1
                if first not in self._jobs:
                    return
                batch = [self._entry(slot, one.text, start, size) for slot, one in enumerate(inputs)]
                self._run(context, inputs, batch)
                start += len(batch[0].tokens)
            for job, number, _, pool in inputs:
                self._keep(job, number, pool)
        except ComputeError as error:
            log.error("%s", error)
            for job in {one.job for one in inputs}.intersection(self._jobs):
                self._end(job, Failed(error))
        yield len(inputs)

    def _take_what_fits(self, n_tokens: int, n_inputs: int, scales: tuple[float, ...]) -> list[Input]:
        def fits(text: Tokenized) -> bool:
            return len(taken) < n_inputs and len(text.tokens) <= n_tokens and not text.attachments

        taken = list[Input]()
        for job in (job for job in self._jobs if job.request.adapter_scales == scales):
            for end, take in ((0, job.waiting.popleft), (-1, job.waiting.pop)):
                while job.waiting and fits(job.inputs[job.waiting[end]]):
                    taken.append(self._take(job, take()))
                    n_tokens -= len(taken[-1].text.tokens)
        return taken

    def _take(self, job: EmbedJob, number: int) -> Input:
        return Input(job, number, job.inputs[number], Pool(self.info.pooling))

    def _entry(self, slot: int, text: Tokenized, start: int, size: int) -> Entry:
        """Returns some text, or some rows of a chunk, which is encoded first if need be."""
        if self._media and (span := text.attachments.span_ending(start + 1)):
            chunk, position = text.chunks[span.start], text.attachments.position_after(span.start)
            rows = self._media.rows_of(chunk, partial(self._heartbeat.for_a_projector, chunk.n_cells))
            entry = media_entry(slot, position, chunk, rows, start - span.start, size)
        else:
            stop = min([start + size, *(place for place in text.chunks if place > start)])
            entry = Entry(slot, text.attachments.position_after(start), text.tokens[start:stop], 0)
        return entry._replace(n_outputs=len(entry.tokens))

    def _run(self, context: Context, inputs: Sequence[Input], batch: Sequence[Entry]) -> None:
        self._heartbeat.begin(Stage.PREFILL, work_of(batch))
        started = time.perf_counter()
        for one, rows in zip(inputs, context.embed(batch), strict=True):
            one.pool.add(rows)
        seconds = time.perf_counter() - started
        self._heartbeat.end(seconds)
        n_tokens = sum(len(entry.tokens) for entry in batch)
        for one, entry in zip(inputs, batch, strict=True):
            one.job.seconds += seconds * len(entry.tokens) / n_tokens

    def _keep(self, job: EmbedJob, number: int, pool: Pool) -> None:
        job.results[number] = pool.result(job.request)
        if len(job.results) == len(job.inputs):
            results = [job.results[index] for index in range(len(job.inputs))]
            n_tokens = sum(len(text.tokens) for text in job.inputs)
            self._end(job, Embedded(results, n_tokens, 1000 * job.seconds))

    def _end(self, job: EmbedJob, event: Event) -> None:
        self._jobs.remove(job)
        self._events.append((job.id, event))
