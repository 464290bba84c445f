"""The log lines that tell a user what is running and how well."""

import logging

from paceline.core.drafter_names import TITLES
from paceline.core.events import (
    Admitted,
    Embedded,
    Finished,
    ModelInfo,
    Progress,
    StopReason,
    describe_bytes,
    describe_own_kernels,
    per_second,
)
from paceline.front.supervisor.recovery import Fault
from paceline.front.supervisor.ticket import Ticket

log = logging.getLogger(__name__)

_PROGRESS_EVERY_MS = 3000


def announce_model(model: ModelInfo) -> None:
    for device, sizes in model.memory.items():
        log.info("Memory on %s: %s", device, describe_bytes(sizes))
    if model.own_kernels:
        log.info("%s", describe_own_kernels(model.own_kernels))
    abilities = [_how_it_generates(model)] * model.generates + [f"{kind} input" for kind in model.media_kinds]
    if embedder := model.embedder:
        what = "reranking" if embedder.pooling == "rank" else f"embeddings (pooling: {embedder.pooling})"
        abilities.append(f"{what} of up to {embedder.context} tokens")
    exactness = f"not exact ({model.inexact_because})" if model.inexact_because else "exact"
    log.info("Ready: %s, %s, %s kernels, %s", model.name, ", ".join(abilities), model.kernels, exactness)


def _how_it_generates(model: ModelInfo) -> str:
    cache = "sharing" if model.unified_cache else "each with"
    drafters = [TITLES[mode] for mode in model.drafter_modes]
    sources = " and ".join(drafters + ["copies"] * model.copies + ["phrases"] * model.phrases)
    drafts = f"drafts of up to {model.max_draft_length} from {sources}" if sources else "no drafts"
    return f"{model.n_slots} slot(s) {cache} {model.slot_context} tokens, {drafts}"


def announce_embedded(request_id: int, embedded: Embedded) -> None:
    log.info(
        "Request %d: %d input(s) of %d tokens in all, in %.0f ms",
        *(request_id, len(embedded.results), embedded.n_tokens, embedded.ms),
    )


def announce_reuse(request_id: int, admitted: Admitted) -> None:
    """It comes before the prompt is read, to explain the wait. `paceline doctor` reads this line."""
    n_matched, tier, changed = admitted.reuse
    where = ""
    if changed:
        part = "the tools" if changed.message is None else f"message {changed.message} ({changed.kind})"
        where = f", first difference in {part}"
    log.info(
        "Request %d: of %d prompt tokens, %d matched and %d reused%s%s",
        *(request_id, admitted.n_prompt, n_matched, admitted.n_cached),
        *(f" from {tier.value}" if tier else "", where),
    )


def announce_progress(ticket: Ticket, progress: Progress) -> None:
    """Call it before the ticket has recorded this progress."""
    admission, before_ms = ticket.admission, ticket.progress.ms if ticket.progress else 0
    if admission and progress.ms // _PROGRESS_EVERY_MS > before_ms // _PROGRESS_EVERY_MS:
        log.info(
            "Request %d: read %d of the prompt's %d tokens (%.0f%%) at %.1f t/s",
            *(
                ticket.id,
                progress.n_processed,
                admission.n_prompt,
                100 * progress.n_processed / admission.n_prompt,
            ),
            per_second(progress.n_processed - admission.n_cached, progress.ms),
        )


def announce_answer(request_id: int, finished: Finished) -> None:
    usage = finished.usage
    log.info(
        "Request %d%s: prompt %d tokens (%d cached) in %.0f ms, answer %d tokens at %.1f t/s%s",
        *(request_id, " (cancelled)" if finished.reason is StopReason.CANCELLED else ""),
        *(usage.n_prompt, usage.n_cached, usage.prompt_ms),
        *(usage.n_generated, per_second(usage.n_timed, usage.generation_ms)),
        f", about {usage.gain.speedup:.2f}x plain decoding" if usage.gain.speedup else "",
    )
    if usage.n_drafted:  # these lines have llama-server's format, which people's scripts look for
        log.info(
            "Request %d: draft acceptance = %.5f (%5d accepted / %5d generated), mean len = %5.2f",
            *(request_id, usage.n_accepted / usage.n_drafted, usage.n_accepted, usage.n_drafted),
            1 + usage.n_accepted / usage.n_drafts,
        )
        shares = ", ".join(f"{count / usage.n_drafts:.3f}" for count in usage.accepted_by_position)
        log.info("Request %d:      acc per pos = (%s)", request_id, shares)


def announce_fault(fault: Fault) -> None:
    log.error("The worker %s (stage: %s). Starting another.", fault.how, fault.stage.name.lower())
    for note in fault.notes:
        log.error("Among its last messages: %s", note)
