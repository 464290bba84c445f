"""EAGLE-3, DFlash, DSpark and DFlash2, on targets that count."""

import logging
import re
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import pytest
from support import counting, tiny
from support.engines import assert_mixed_drafting, ids, prompt, request, running
from support.guesses import spy_on_guesses

from llama.source import pinned_source
from paceline.core.errors import ComputeError, ModelError
from paceline.models.layer_drafters import GIVE_LAYERS
from paceline.native.passes import Output
from paceline.worker.drafting.backlog import BackloggedDrafter
from paceline.worker.prompt_cache import slot_file

KINDS = counting.DRAFTERS | {
    "eagle3, fewer tokens": partial(counting.eagle3, n_kept=250),
    "dspark, bonus anchor": partial(counting.dspark, from_anchor=False),
}
WARM = {"temperature": 0.2, "top_k": 5}
every_kind = pytest.mark.parametrize("kind", counting.DRAFTERS)


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    def path():
        return tmp_path_factory.mktemp("target") / "tiny.gguf"

    quantised = counting.dense(path(), quant=tiny.Q8_0)
    return {"dense": counting.dense(path()), "hybrid": counting.hybrid(path()), "quantised": quantised}


def acceptance(*tickets):
    usages = [ticket.outcome.usage for ticket in tickets]
    return sum(one.n_accepted for one in usages) / sum(one.n_drafted for one in usages)


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed", "planned"])
@pytest.mark.parametrize("target", ["dense", "hybrid", "quantised"])
@pytest.mark.parametrize("kind", KINDS)
def test_drafts_are_accepted_and_change_no_token(targets, tmp_path, kind, target, fixed):
    asked = [request(prompt(n, n), 60, sampling=WARM if n % 2 else None) for n in (150, 1, 40, 7)]
    with running(targets[target], drafters=()) as plain:
        expected = [ids(plain.answer(one)) for one in asked]
    sources = ("eagle3", "dflash")
    flags = {"head": KINDS[kind](tmp_path / "drafter.gguf"), "drafters": sources, "draft_fixed": fixed}
    with running(targets[target], slots=3, **flags) as engine:
        assert engine.info.drafter_modes == (kind.partition(",")[0],)
        assert engine.info.memory["CPU"]["drafter"] > 0
        answers = engine.answer_all(asked, stagger=2)
    assert list(map(ids, answers)) == expected
    assert 0.15 < acceptance(*answers) < 0.95


@every_kind
def test_wrong_layers_or_rows_lower_the_acceptance(targets, tmp_path, kind, monkeypatch):
    def measured(**options):
        drafter = counting.DRAFTERS[kind](tmp_path / "drafter.gguf", **options)
        with running(targets["hybrid"], head=drafter, draft_fixed=True) as engine:
            return acceptance(engine.answer(request(prompt(0, 30), 150)))

    assert measured() > 0.33
    assert measured(layers=(1, 0, 0) if kind == "eagle3" else (1, 0)) < 0.15
    keep = Output.keep_layers
    monkeypatch.setattr(Output, "keep_layers", lambda self, n_rows: keep(self, 99)[::-1][:n_rows])
    assert measured() < 0.25


@pytest.mark.parametrize("target", ["dense", "hybrid"])
@every_kind
def test_guesses_after_a_reused_or_restored_prefix_are_those_from_scratch(
    targets, tmp_path, kind, target, monkeypatch
):
    first, second = request(prompt(0, 150), 20), request(prompt(0, 146) + prompt(1, 2), 20)
    flags = {"head": counting.DRAFTERS[kind](tmp_path / "drafter.gguf"), "draft_fixed": True}
    guesses = spy_on_guesses(monkeypatch)

    def guessed(engine, asked):
        guesses.clear()
        n_cached = engine.answer(asked).outcome.usage.n_cached
        return n_cached, [logits[:3] for _, logits, *_ in guesses]

    with running(targets[target], **flags) as engine:
        _, expected = guessed(engine, replace(second, cache_prompt=False))
        engine.answer(request(prompt(2, 9), 1))
        engine.answer(first)
        slot_file.write(
            tmp_path / "slot", slot_file.SavedSlot(engine.engine.pool.slots[0].dump(), "", "", "")
        )
        reused = guessed(engine, second)
    with running(targets[target], **flags) as engine:
        engine.engine.pool.slots[0].load(slot_file.read(tmp_path / "slot").dump)
        restored = guessed(engine, second)
    for n_cached, logits in (reused, restored):
        assert n_cached > 100
        np.testing.assert_allclose(logits, expected, atol=0.05)


@every_kind
def test_the_window_bounds_the_cache_and_a_full_context_is_reached(targets, tmp_path, kind):
    drafter = counting.DRAFTERS[kind](tmp_path / "drafter.gguf")
    for window, most in ((32, 48), (0, 512)):
        with running(
            targets["dense"], head=drafter, draft_fixed=True, draft_window=window, context_size=512
        ) as engine:
            answer = engine.answer(request(prompt(0, 400), 500))
            assert 20 < len(engine.loaded.speculator.drafter.context.positions(0)) <= most
        assert (len(answer.tokens), acceptance(answer) > 0.2) == (112, True)


def test_rows_that_wait_are_bounded_in_bytes(targets, tmp_path, monkeypatch):
    monkeypatch.setattr("paceline.worker.drafting.backlog.MAX_WAITING_BYTES", 50 * 2 * 4 * tiny.WIDTH)
    monkeypatch.setattr(BackloggedDrafter, "catch_up", lambda *_: False)
    with running(
        targets["dense"], head=counting.dflash(tmp_path / "drafter.gguf"), draft_fixed=True
    ) as engine:
        engine.answer(request(prompt(0, 400), 5))
        assert len(engine.loaded.speculator.drafter.backlogs[0].rows) == 50 + 1


def test_a_drafter_that_is_sure_and_wrong_collapses(targets, tmp_path, caplog):
    drafter = counting.dflash2(tmp_path / "drafter.gguf", layers=(1, 0))
    with running(targets["dense"], head=drafter, drafters=("dflash",), step_ms=0) as engine:
        engine.answer(request(prompt(0, 30), 300))
    assert "acceptance has collapsed" in caplog.text


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (partial(counting.dflash, layers=(0, 7)), "reads layers 0, 7, and the model gives 0 to 3"),
        (partial(counting.dflash, layers=(0, 4)), "reads layers 0, 4, and the model gives 0 to 3"),
        (partial(counting.eagle3, layers=(0, 1, 5)), "the model gives 0 to 4"),
        (partial(counting.dspark, n_vocab=300), "its vocabulary size is 300, not 272"),
        (partial(counting.dflash, layers=(0,)), "its layer width is 128, not 64"),
    ],
)
def test_a_drafter_for_another_model_is_refused_if_named_and_else_skipped(tmp_path, write, words, caplog):
    target, drafter = counting.hybrid(tmp_path / "tiny.gguf"), write(tmp_path / "dflash-other.gguf")
    with pytest.raises(ModelError, match=words), running(target, head=drafter):
        pass
    with running(target) as engine:
        assert engine.info.drafter_modes == ("single",)
    assert words in caplog.text


def test_a_target_that_gives_no_layers_and_the_wrong_type_are_refused(targets, tmp_path):
    drafter = counting.dflash(tmp_path / "drafter.gguf")
    for target, settings, words in (
        (tiny.mamba(tmp_path / "mamba.gguf"), {"head": drafter}, "does not give the layers of a mamba model"),
        (targets["dense"], {"head": drafter, "drafters": ("dspark",)}, "auto or include draft-dflash"),
        (drafter, {}, "is only a drafter"),
    ):
        with pytest.raises(ModelError, match=words), running(target, **settings):
            pass


@pytest.mark.parametrize(
    ("name", "kind", "settings", "modes"),
    [
        ("dflash-tiny.gguf", "dflash", {}, ("single", "dflash")),
        ("Tiny-DFlash2-Q8_0.gguf", "dflash2", {"drafters": ("dflash",)}, ("dflash2",)),
        ("dspark-tiny.gguf", "dspark", {"drafters": ("head", "dflash")}, ("single", "dspark")),
        ("eagle3-tiny.gguf", "eagle3", {}, ("single", "eagle3")),
        ("eagle3-tiny.gguf", "eagle3", {"drafters": ("head",)}, ("single",)),
        ("eagle3-tiny.gguf", "eagle3", {"draft_fixed": True}, ("single",)),
        ("other.gguf", "dflash", {}, ("single",)),
    ],
)
def test_a_drafter_beside_the_model_is_found(tmp_path, name, kind, settings, modes, caplog):
    counting.DRAFTERS[kind](tmp_path / name)
    with running(counting.dense(tmp_path / "tiny.gguf"), **settings) as engine:
        assert engine.info.drafter_modes == modes
        assert_mixed_drafting(engine.answer(request(prompt(0, 30), 60)))
    assert not [one for one in caplog.records if one.levelno >= logging.WARNING]


def test_a_type_with_no_file_is_warned_of(targets, caplog):
    with running(targets["dense"], drafters=("head", "dflash")):
        assert "no dflash-*.gguf beside the model" in caplog.text


@every_kind
def test_the_better_of_two_drafters_takes_over_and_both_are_saved(targets, tmp_path, kind, monkeypatch):
    """The named drafter begins, and reads the wrong layers."""
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))  # No other test is to read costs from this clock.
    drafter = counting.DRAFTERS[kind](
        tmp_path / "drafter.gguf", layers=(1, 0, 0) if kind == "eagle3" else (1, 0)
    )
    flags = {"head": drafter, "drafters": ("head", "eagle3", "dflash"), "clock": count(step=1e-5).__next__}
    asked = [request(prompt(seed, 30), 200) for seed in range(2)]
    with running(targets["hybrid"], drafters=()) as plain:
        expected = [ids(plain.answer(one)) for one in asked]
    with running(targets["hybrid"], slots=2, **flags) as engine:
        assert engine.info.drafter_modes == ("single", kind)
        tickets, used = list(map(engine.submit, asked)), []
        while engine.engine.has_work:
            used += [plan.drafter for plan in engine.step().plans.values() if plan.drafter]
        assert (used[0], set(used[-20:]), list(map(ids, tickets))) == (kind, {"single"}, expected)
        slot = engine.engine.pool.slots[0]
        slot_file.write(tmp_path / "slot", slot_file.SavedSlot(slot.dump(), "", "", ""))
        slot.load(slot_file.read(tmp_path / "slot").dump)
        backlogs = [one.backlogs[0] for one in engine.loaded.speculator.drafter.members]
        assert [one.position + len(one.rows) for one in backlogs] == [230, 230]


def test_a_standby_that_fails_costs_no_answer(tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise ComputeError("the cache is full")

    counting.dflash(tmp_path / "dflash-tiny.gguf")
    with running(counting.dense(tmp_path / "tiny.gguf")) as engine:
        monkeypatch.setattr(engine.loaded.speculator.drafter.standby.context, "launch", fail)
        assert_mixed_drafting(*engine.answer_all([request(prompt(0, 3), 60), request(prompt(1, 90), 60)]))
    assert caplog.text.count("The dflash drafter is no longer tried: the cache is full") == 1


def test_nothing_gives_up_memory_for_a_drafter_that_was_only_found(tmp_path, monkeypatch, caplog):
    model, drafter = counting.dense(tmp_path / "tiny.gguf"), counting.dflash(tmp_path / "dflash-tiny.gguf")
    flags = {"load_mode": "none", "kernels": "ggml", "context_size": None, "draft_max": 4}
    with running(model, drafters=("head",), **flags) as engine:
        layout, n_bytes = engine.info.layout, sum(engine.info.memory["CPU"].values())
    monkeypatch.setattr("paceline.worker.loading.fitting._HOST_MARGIN", 0)
    monkeypatch.setattr("paceline.worker.loading.layout.available_memory", lambda: n_bytes + 100_000)
    with running(model, **flags) as engine:
        assert (engine.info.drafter_modes, engine.info.layout) == (("single",), layout)
    assert "No memory is left for the drafter" in caplog.text
    monkeypatch.setattr("paceline.worker.loading.layout.available_memory", lambda: 10 * n_bytes)
    for named in (None, drafter):
        with running(model, head=named, **flags) as engine:
            assert engine.info.drafter_modes == ("single", "dflash")


def test_the_architectures_that_give_layers_are_those_of_the_pinned_source():
    source = pinned_source() / "src"
    graphs = [
        text for path in (source / "models").glob("*.cpp") if "t_layer_inp" in (text := path.read_text())
    ]
    givers = {name for text in graphs for name in re.findall(r"(\w+)::build_arch_graph", text)}
    header = (source / "models" / "models.h").read_text()
    for name, body in re.findall(r"^struct (\w+) : public \w+ \{(.*?)^\};", header, re.DOTALL | re.MULTILINE):
        givers |= {name for other in re.findall(r"using graph = (\w+)::graph", body) if other in givers}
    names = dict(re.findall(r'\{ (LLM_ARCH_\w+),\s+"(.+?)"', (source / "llama-arch.cpp").read_text()))
    made = re.findall(r"case (LLM_ARCH_\w+):\s*return new (\w+)", (source / "llama-model.cpp").read_text())
    assert {names[label] for label, name in made if name in givers} - {"llama-embed"} == GIVE_LAYERS
