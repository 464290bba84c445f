"""The slot pool and its store under any order of requests, rounds and slot actions, by several owners."""

import itertools
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import tiny
from support.engines import actions_of, distributions, ids, prompt, request, running

from paceline.core.errors import ComputeError
from paceline.core.events import Failed, Finished, SlotManaged, StopReason
from paceline.core.owners import Owner
from paceline.core.requests import ManageSlot
from paceline.core.tokens import common_length
from paceline.worker.engine.slot import Phase
from paceline.worker.prompt_cache import slot_file

N_SLOTS, MOST_TOKENS = 3, 24
OWNERS = [Owner("a"), Owner("a"), Owner("a", "salt"), Owner("b")]
# They share their openings, and two of the long ones do not fit in a shared cache with their answers.
PROMPTS = [
    prompt(opening, 60) + prompt(ending, length)
    for opening, ending, length in [(0, 1, 0), (0, 1, 40), (0, 2, 40), (0, 1, 200), (3, 4, 180)]
]
TEXTS = st.integers(0, len(PROMPTS) - 1)
SLOTS, KEYS, NAMES = (
    st.integers(0, N_SLOTS - 1),
    st.sampled_from("aab"),
    st.sampled_from(["one", "one", "two"]),
)
CONFIGURATIONS = {
    "no store": ("hybrid", {"context_size": 512, "unified_cache": True, "cache_ram_mib": 0}),
    "transposed": ("single", {"context_size": 512, "unified_cache": True, "flash_attention": "off"}),
    "separate": ("single", {"context_size": N_SLOTS * 512}),
    "shared": ("windowed", {"context_size": 512, "unified_cache": True}),
    "hybrid, separate": ("hybrid", {"context_size": N_SLOTS * 512}),
    "hybrid, vacating": ("hybrid", {"context_size": 512, "unified_cache": True, "vacates_idle_slots": True}),
}


class Pool(RuleBasedStateMachine):
    def __init__(self, model, options, alone, seen):
        super().__init__()
        self.alone, self.seen, self.resources = alone, seen, ExitStack()
        self.folder = Path(self.resources.enter_context(tempfile.TemporaryDirectory()))
        options = {
            "slots": N_SLOTS,
            "micro_batch_size": 64,
            "cache_ram_mib": 1,
            "draft_fixed": True,
        } | options
        self.served = self.resources.enter_context(running(model, slot_folder=self.folder, **options))
        self.pool, self.actions = self.served.engine.pool, actions_of(self.served, self.check_reply)
        self.orders, self.action_ids = {}, itertools.count(-1, -1)  # the orders that await their replies
        self.files = {}  # each one's key and tokens, by name

    @initialize(text=TEXTS, slot=SLOTS)
    def begin_with_a_saved_conversation(self, text, slot):
        """Otherwise nearly every file would be empty."""
        self.submit(text, OWNERS[0], slot, goes_on=True)
        self.served.finish()
        self.save(slot, "one", OWNERS[0].key)

    @rule(
        text=TEXTS,
        owner=st.sampled_from(OWNERS),
        slot=st.none() | SLOTS,
        goes_on=st.booleans(),
    )
    def submit(self, text, owner, slot, goes_on):
        n_tokens = MOST_TOKENS if goes_on else 1
        asked = request(PROMPTS[text], n_tokens, owner=owner, slot=slot, top_logprobs=tiny.N_VOCAB)
        self.served.submit(asked, forks=[59] * goes_on)

    @precondition(lambda self: self.open_ids())
    @rule(which=st.integers(0, 7))
    def cancel(self, which):
        request_id = (found := self.open_ids())[which % len(found)]
        self.served.engine.cancel(request_id)
        self.actions.cancel(request_id)
        self.step(1)

    @rule(count=st.sampled_from([1, 3, 12]))
    def step(self, count):
        for _ in range(count):
            for request_id, event in self.served.step(self.actions).events:
                self.seen.add(type(event).__name__)
                assert not isinstance(event, Failed)
                if isinstance(event, Finished):
                    self.check_answer(self.served.tickets[request_id])
            self.slots_are_whole()
            self.the_store_is_whole()

    @rule(slot=SLOTS, key=KEYS)
    def erase(self, slot, key):
        self.order(ManageSlot(slot, "erase", key=key))

    @rule(slot=SLOTS, name=NAMES, key=KEYS)
    def save(self, slot, name, key):
        self.order(ManageSlot(slot, "save", name, key))

    @rule(slot=SLOTS, name=NAMES, key=KEYS, is_stale=st.booleans())
    def restore(self, slot, name, key, is_stale):
        """A stale file is one whose tokens must be run again."""
        if is_stale and name in self.files:
            slot_file.write(path := self.folder / name, slot_file.read(path)._replace(identity="stale"))
        self.order(ManageSlot(slot, "restore", name, key))

    @invariant()
    def slots_are_whole(self):
        pool, target = self.pool, self.served.loaded.target
        assert sorted(slot.id for slot in (*pool.busy, *pool._idle)) == list(range(N_SLOTS))
        for slot in pool.slots:
            prefix = slot.prefix
            assert (slot.phase is Phase.IDLE) == (slot not in pool.busy)
            assert target.positions(slot.id).stop == slot.depth
            if slot in pool.busy:
                assert not slot.moved and prefix.owner == slot.job.request.owner
                assert prefix.tokens == slot.job.tokens[: slot.depth] != slot.job.tokens
            elif slot.moved:
                assert not slot.depth
                self.seen.add("moved")
        assert sum(slot.depth for slot in pool.slots) <= target.n_cells

    @invariant()
    def the_store_is_whole(self):
        store = self.pool.store
        assert store.n_bytes <= 2**20 * self.served.settings.prompt_cache.ram_mib
        for node in store.tree:
            parent = node.parent
            assert parent.children[node.keys[0]] is node and node.start == parent.stop
            assert store.forgets or not node.checkpoint
            if node.cells:
                assert (parent.cells or not parent.parent) and (node.ending or node.stored_children)
                assert {column.shape[1] for column in node.cells.columns} == {len(node.keys)}
                self.seen.add("shared" if len(node.stored_children) > 1 else "stored")
            else:
                assert not node.ending

    @invariant()
    def each_open_request_is_in_one_place(self):
        held = [job.id for job in (*self.pool.waiting, *(slot.job for slot in self.pool.busy))]
        assert sorted(one for one in held if one >= 0) == [one for one in self.open_ids() if one >= 0]

    @invariant()
    def files_are_as_they_were_saved(self):
        labels = {path.name: slot_file.read_label(path) for path in self.folder.iterdir()}
        assert labels == {name: (key, len(tokens)) for name, (key, tokens) in self.files.items()}

    def teardown(self):
        with self.resources:
            for _ in range(500):
                self.step(int(bool(self.open_ids())))
            assert not self.open_ids() and not self.served.engine.has_work

    def store_two_texts_with_one_start(self):
        """Random steps seldom get there."""
        for text in (3, 2, 4):
            self.submit(text, OWNERS[0], slot=0, goes_on=True)
            self.step(2 * MOST_TOKENS)
        self.teardown()

    def open_ids(self):
        return [*self.orders, *(ticket.id for ticket in self.served.tickets if not ticket.outcome)]

    def order(self, order):
        self.orders[action_id := next(self.action_ids)] = order, self.files.get(order.file_name)
        self.actions.take(action_id, order)

    def check_reply(self, action_id, reply):
        order, file_when_asked = self.orders.pop(action_id)
        if not isinstance(reply, SlotManaged):
            assert not isinstance(reply.error, ComputeError)
            self.seen.add(type(reply.error).__name__)
            return
        prefix = self.pool.slots[order.slot].text
        self.seen.add(order.action if reply.n_tokens else f"empty {order.action}")
        if order.action == "erase":
            assert not prefix.tokens
        elif order.action == "save":
            assert not prefix.tokens or prefix.owner.key == order.key
            assert self.files.get(order.file_name, [order.key])[0] == order.key
            assert reply.n_tokens in (0, len(prefix.tokens))  # The store may have dropped it.
            self.files[order.file_name] = order.key, prefix.tokens[: reply.n_tokens]
        else:
            assert (order.key, prefix.tokens) == file_when_asked
            assert not prefix.tokens or prefix.owner.key == order.key

    def check_answer(self, ticket):
        """It is what the request would get alone, and has used no text but its owner's."""
        asked, usage = ticket.request, ticket.outcome.usage
        assert ticket.outcome.reason is StopReason.CANCELLED or len(ticket.tokens) == asked.max_tokens
        if ticket.tokens:
            expected = self.alone(asked.prompt)[: len(ticket.tokens)]
            np.testing.assert_allclose(distributions(ticket), expected, atol=0.03)
        own = [one for one in self.served.tickets if one.request.owner == asked.owner and one is not ticket]
        shared = [common_length([*one.request.prompt, *ids(one)], list(asked.prompt)) for one in own]
        assert usage.n_cached <= max(shared, default=0)
        self.seen.add("cached" if usage.n_cached else "read")


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_the_pool_stays_whole_and_every_answer_is_right(models, configuration):
    (name, options), seen = CONFIGURATIONS[configuration], set()
    with running(models[name], drafters=()) as plain:

        @cache
        def alone(text):
            return distributions(
                plain.answer(request(text, MOST_TOKENS, top_logprobs=tiny.N_VOCAB, cache_prompt=False))
            )

        machine = seed(0)(lambda: Pool(models[name], options, alone, seen))
        quick = settings(
            max_examples=15,
            stateful_step_count=50,
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate],  # Shrinking a failure would take minutes.
            suppress_health_check=list(HealthCheck),
        )
        run_state_machine_as_test(machine, settings=quick)
        machine().store_two_texts_with_one_start()
    assert seen >= {"cached", "save", "restore", "erase", "ForbiddenError"}
    assert seen >= {"stored", "shared"} or configuration == "no store"
