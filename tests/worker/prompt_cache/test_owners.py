"""No cache lets one owner profit from another's text, and so none lets it be guessed."""

from dataclasses import replace

import pytest
from support import projectors
from support.engines import prompt, request, running

from paceline.core.owners import NOBODY, Owner
from paceline.worker.prompt_cache.prefix import MARGIN

OURS = Owner("key", "salt")
OTHERS = [Owner("other key", "salt"), Owner("key", "other salt"), Owner("key"), NOBODY]
SECRET = request(prompt(0, 300), 4, owner=OURS)


def n_cached(ticket):
    return ticket.outcome.usage.n_cached


@pytest.mark.parametrize("name", ["single", "hybrid", "windowed"])
@pytest.mark.parametrize("holder", ["the same slot", "another slot", "the store", "a vacated slot"])
def test_a_prompt_is_cached_for_its_owner_alone(models, name, holder):
    settings = {"unified_cache": True, "context_size": 2048, "vacates_idle_slots": holder == "a vacated slot"}
    with running(models[name], slots=2, **settings) as engine:
        engine.answer(replace(SECRET, slot=0))
        if holder == "the store":
            engine.answer(request(prompt(1, 50), 1, slot=0, owner=OURS))
        slot = int(holder in ("another slot", "a vacated slot"))
        guesses = [engine.answer(replace(SECRET, owner=other, slot=slot)) for other in OTHERS]
        assert (engine.engine.pool.slots[0].moved is not None) == (holder == "a vacated slot")
        again = [engine.answer(replace(SECRET, owner=owner)) for owner in (OURS, *OTHERS)]
    assert list(map(n_cached, guesses)) == [0] * len(OTHERS)
    assert min(map(n_cached, again)) >= 300 - MARGIN


def test_a_right_guess_gets_the_same_slot_and_checkpoints_as_a_wrong_one(models):
    def seen(guess):
        with running(models["hybrid"], slots=3) as engine:
            engine.answer(SECRET)
            answers = [engine.answer(request(guess + prompt(seed, 60), 1)) for seed in (1, 2)]
        return [(answer.admission.slot, n_cached(answer)) for answer in answers]

    assert seen(SECRET.prompt[:200]) == seen(prompt(9, 200))


def test_a_request_does_not_wait_for_anothers_reading_of_the_same_prompt(models):
    with running(models["single"], slots=2, micro_batch_size=32) as engine:
        engine.submit(SECRET)
        guess = engine.submit(replace(SECRET, owner=NOBODY))
        engine.step()
        assert guess.admission.n_cached == 0


def test_an_image_is_encoded_once_for_each_owner(models, tmp_path):
    with running(models["single"], projector=projectors.qwen(tmp_path / "mmproj.gguf")) as engine:
        for owner in (OURS, *OTHERS) * 2:
            image = replace(projectors.image(1), owner=owner)
            engine.answer(request((1, image, 2), 1, owner=owner, cache_prompt=False))
        assert engine.loaded.media.projector.n_encoded == 1 + len(OTHERS)
