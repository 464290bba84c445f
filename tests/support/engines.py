"""The real engine, in the test's own process."""

import time
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

import numpy as np

from paceline.core.events import Failed
from paceline.core.owners import NO_KEY
from paceline.core.requests import Generate, ManageSlot, Sampling
from paceline.core.settings import Settings, with_values
from paceline.front.supervisor.ticket import Ticket
from paceline.worker.loading.load import load_model
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.costs import ONE_SLOT, CostTable
from paceline.worker.planning.objective import Prices
from paceline.worker.planning.planner import Planner
from paceline.worker.planning.switching import ON_A_CPU, ON_A_GPU
from paceline.worker.slot_actions import SlotActions

DEFAULTS = {"slots": 1, "context_size": 1024, "threads": 1, "disk_mib": 0}  # A test may ask for the disk.

# Keywords for the settings whose own names would be unclear or ambiguous without their group.
_PATHS = {
    "load_mode": "loading.mode",
    "context_size": "context.size",
    "unified_cache": "context.unified",
    "context_shift": "context.shift",
    "rope_scaling": "rope.scaling",
    "rope_freq_base": "rope.freq_base",
    "rope_freq_scale": "rope.freq_scale",
    "cache_ram_mib": "prompt_cache.ram_mib",
    "fit": "fitting.is_enabled",
    "fit_margins_mib": "fitting.margins_mib",
    "chat_template": "chat.template",
    "drafters": "drafting.sources",
    "head": "drafting.path",
    "draft_max": "drafting.max_length",
    "draft_cap": "drafting.hard_max_length",
    "tail_max": "drafting.tail_max_length",
    "draft_max_depth": "drafting.max_depth",
    "draft_window": "drafting.window",
    "draft_vocabulary": "drafting.vocabulary",
    "draft_min": "drafting.min_length",
    "draft_min_confidence": "drafting.min_confidence",
    "draft_fixed": "drafting.fixed",
    "head_key_type": "drafting.key_type",
    "head_batch_size": "drafting.batch_size",
    "key_type": "context.key_type",
    "value_type": "context.value_type",
    "picks_on_gpu": "compute.picks_on_gpu",
    "batch_size": "compute.batch_size",
}


def settings_of(**values):
    """Each keyword is in the table above, a dotted path, or the name of a field that one group has."""
    return with_values(Settings(), {_path(name): value for name, value in values.items()})


def _path(name):
    if name in _PATHS or "." in name:
        return _PATHS.get(name, name)
    (group,) = (group for group, values in asdict(Settings()).items() if name in values)
    return f"{group}.{name}"


class ToldPlanner(Planner):
    """A plain round takes 1 ms, and planning no time."""

    def __init__(self, max_length, row_ms, step_ms, device=ON_A_CPU):
        self._row_ms, self._step_ms, lengths = row_ms, step_ms, range(max_length + 1)
        prices = Prices([1 + row_ms * n for n in lengths], [step_ms * n for n in lengths])
        super().__init__(CostTable({ONE_SLOT: prices}, switch=0), Acceptance(), device)

    def learn(self, outcome):
        steps_ms = [self._step_ms] * len(outcome.steps_ms)
        verify_ms = outcome.verify_ms and 1 + self._row_ms * outcome.length
        super().learn(outcome._replace(verify_ms=verify_ms, steps_ms=steps_ms, drafting_ms=sum(steps_ms)))


class Running:
    def __init__(self, loaded, settings):
        self.settings = settings
        self.loaded, self.engine, self.info = loaded, loaded.engine, loaded.info
        self.tickets = []

    def submit(self, request, forks=None):
        """`forks` are in tokens, for a prompt that is no text."""
        self.tickets.append(ticket := Ticket(len(self.tickets), request))
        job = self.loaded.new_job(ticket.id, request, may_shift=self.settings.context.shift)
        job.forks = forks or job.forks
        self.engine.submit(job)
        return ticket

    def step(self, actions=None):
        report = actions.conclude(self.engine.step()) if actions else self.engine.step()
        for request_id, plan in report.plans.items():
            self.tickets[request_id].plan = plan
        for request_id, event in report.events:
            self.tickets[request_id].record(event)
        return report

    def finish(self):
        while self.engine.has_work:
            self.step()

    def answer(self, request, forks=None):
        return self.answer_all([request], forks=forks)[0]

    def answer_all(self, requests, stagger=0, forks=None):
        """Each request starts `stagger` rounds after the one before."""
        tickets = []
        for request in requests:
            tickets.append(self.submit(request, forks))
            for _ in range(stagger):
                self.step()
        self.finish()
        assert not [ticket.outcome for ticket in tickets if isinstance(ticket.outcome, Failed)]
        return tickets


@contextmanager
def running(model, *, row_ms=0.05, step_ms=0.1, clock=time.perf_counter, **settings):
    """The planner is told that a plain round takes 1 ms, so that no test depends on the clock.

    With `row_ms` None, it measures.
    """
    with ExitStack() as resources:
        loaded = load_model(
            settings := settings_of(model=model, **DEFAULTS | settings), resources, clock=clock
        )
        if row_ms is not None and isinstance(loaded.speculator.planner, Planner):
            target = loaded.target
            device = ON_A_GPU if target.traits.records_graphs else ON_A_CPU
            loaded.speculator.planner = ToldPlanner(target.shape.max_draft_length, row_ms, step_ms, device)
        yield Running(loaded, settings)


def leave_free(monkeypatch, gpu, n_bytes):
    monkeypatch.setattr("paceline.worker.loading.layout.free_bytes", lambda _: {gpu: n_bytes})


def prompt(seed, length):
    return tuple(np.random.default_rng(seed).integers(0, 256, length).tolist())


def request(prompt, max_tokens=40, *, sampling=None, **fields):
    """Greedy and endless unless `sampling` says otherwise."""
    defaults = {"temperature": 0, "ignore_eos": True, "seed": 1}
    return Generate(prompt, Sampling(**defaults | (sampling or {})), max_tokens, **fields)


def ids(ticket):
    return [token.token for token in ticket.tokens]


def text(ticket):
    return "".join(token.text for token in ticket.tokens)


def distributions(ticket):
    """A row of logprobs for each token, in order of token id."""
    return np.array([[p.value for p in sorted(t.top_logprobs, key=lambda p: p.token)] for t in ticket.tokens])


def assert_same_until_a_near_tie(ticket, reference, tolerance=0.1):
    """Other arithmetic may reverse a near-tie. The reference must have its top log-probabilities."""
    for ours, theirs in zip(ids(ticket), reference.tokens, strict=True):
        if ours != theirs.token:
            best, *rivals = theirs.top_logprobs
            assert ours in [one.token for one in rivals if one.value > best.value - tolerance]
            return


def assert_mixed_drafting(*tickets):
    """Some drafts were accepted and some rolled back."""
    for ticket in tickets:
        assert 0 < ticket.outcome.usage.n_accepted < ticket.outcome.usage.n_drafted


def actions_of(engine, reply):
    return SlotActions(
        engine.loaded,
        engine.settings.prompt_cache.slot_folder,
        engine.settings.loading.adapters,
        lambda task: task(),
        lambda task: task(),
        reply,
    )


def manage(engine, action, name="kept.bin", slot=0, key=NO_KEY):
    replies = []
    actions = actions_of(engine, lambda _, event: replies.append(event))
    actions.take(-1, ManageSlot(slot, action, name, key))
    while not replies:
        engine.step(actions)
    (reply,) = replies
    if isinstance(reply, Failed):
        raise reply.error
    return reply
