"""How much of a job's prompt has been seen before, whether or not its state can be reused."""

from collections.abc import Iterable

from paceline.core.reuse import NO_REUSE, Reuse
from paceline.worker.engine.job import Job
from paceline.worker.prompt_cache.prefix import Prefix
from paceline.worker.prompt_cache.store import Store


def match_of(job: Job, in_slots: Iterable[Prefix], store: Store) -> Reuse:
    """Compares it with its owner's kept texts. Of two that share as much, one that it goes on from counts."""
    if not job.request.cache_prompt:
        return NO_REUSE
    match = store.tree.match(job.text)
    ending = match.nodes[-1].ending if match.nodes and match.nodes[-1].stop == match.length else None
    found = [(match.length, ending is not None and ending.n_prompt <= match.length)]
    for text in in_slots:
        n_common = job.common_length(text)
        found.append((n_common, n_common == len(text.tokens)))
    if job.on_disk:  # Its files do not tell how their text went on.
        found.append((job.on_disk.length, True))
    n_matched, goes_on = max(found)
    differs = 0 < n_matched < job.n_prompt and not goes_on
    return Reuse(min(n_matched, job.n_prompt), changed=job.part_at(n_matched) if differs else None)
