"""Training in the test's own process, on tiny models. A run ends by its epochs, and never by the clock."""

import logging
import runpy

import numpy as np
import pytest
from support import counting, tiny
from support.engines import ids, prompt, request, running, settings_of
from support.folders import PROJECT

torch = pytest.importorskip("torch")

from paceline.core.errors import UsageError  # noqa: E402
from paceline.models.demo import read_head  # noqa: E402
from paceline.models.files import open_model  # noqa: E402
from paceline.native.passes import Entry, Features, HiddenRows  # noqa: E402
from paceline.tools.training import course, learning  # noqa: E402
from paceline.tools.training.corpus import Corpus, read  # noqa: E402
from paceline.tools.training.lexicon import Lexicon  # noqa: E402
from paceline.tools.training.recipe import Recipe, eagle_for  # noqa: E402

LENGTH, N_STREAMS = 96, 8


@pytest.fixture(autouse=True)
def small(monkeypatch):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.setattr(course, "_conversation_length", lambda prompts: LENGTH)
    monkeypatch.setattr(learning, "BATCH_TOKENS", 2 * LENGTH)
    monkeypatch.setattr(learning, "MOST_EPOCHS", 8)


def new_course(model, folder, prompts=(), recipe=None):
    settings, target = settings_of(model=model, slots=N_STREAMS, threads=1), open_model(model)
    return course.Course(settings, target, recipe or eagle_for(target), prompts, folder / "work")


def run(made, out, n_shards=3, n_layers=3):
    """The disk limits the conversations."""
    each = N_STREAMS * LENGTH * course.bytes_per_token(n_layers * tiny.WIDTH)
    with made.folder.held():
        made.run(course.Budget(1e6, course._CHECKPOINT_BYTES * tiny.WIDTH**2 + (n_shards + 0.5) * each), out)
    return out


def served(model, drafter=None):
    with running(model, head=drafter, draft_fixed=True, draft_max=3 if drafter else 0) as server:
        return server.answer(request(prompt(1, 20), 150))


@pytest.mark.parametrize("write", [counting.dense, counting.hybrid])
def test_a_trained_drafter_is_accepted_and_changes_no_token(write, tmp_path, capsys):
    model = write(tmp_path / "tiny.gguf")
    drafted = served(model, run(new_course(model, tmp_path), tmp_path / "made.gguf"))
    usage, lines = drafted.outcome.usage, capsys.readouterr().out.splitlines()
    assert ids(drafted) == ids(served(model))
    assert usage.accepted_by_position[0] > 0.6 * usage.n_drafts
    assert usage.accepted_by_position[2] > 0.2 * usage.n_drafts
    assert lines[0].startswith("Disk: at most") and f"{3 * N_STREAMS * LENGTH:,} tokens" in lines[2]
    assert sum("held-out acceptance" in line for line in lines) == learning.N_REPORTS


def test_libllama_computes_what_was_trained(tmp_path, monkeypatch):
    monkeypatch.setattr("paceline.tools.training.lexicon.MOST_KEPT", 200)
    made = new_course(model := counting.dense(tmp_path / "tiny.gguf", n_heads=0), tmp_path)
    out, corpus, target = run(made, tmp_path / "made.gguf"), Corpus(made.folder), open_model(model)
    network = eagle_for(target).new_network(lexicon := Lexicon(target, corpus), learning.sample_rows(corpus))
    learning.Learner(network, lexicon, corpus, made.folder)
    tokens, rows = (read(corpus.conversations[0], name)[:30] for name in ("tokens", "rows"))
    rows = rows.astype(np.float32)
    with torch.no_grad():
        embedded, states = (
            torch.from_numpy(lexicon.embeddings(tokens)),
            network.encode(torch.from_numpy(rows)),
        )
        states, _ = network(embedded[1:], states[:-1], torch.arange(1, 30), None, None)
        expected = network.logits(states, slice(None)).numpy()
    with running(model, head=out, draft_fixed=True) as server:
        context = server.loaded.speculator.drafter.context
        (output,) = context.forward([Entry(0, 1, tokens[1:].tolist(), 29, context.encode([*rows[:-1]]))])
        assert np.abs(output.logits[:, lexicon.kept] - expected).max() < 0.1 * expected.std()
        assert np.isneginf(output.logits[:, lexicon.places < 0]).all()


def test_a_stopped_run_goes_on_and_damaged_work_is_done_again(tmp_path, monkeypatch, caplog):
    made, out = new_course(counting.dense(tmp_path / "tiny.gguf"), tmp_path), tmp_path / "made.gguf"
    step, shares_done = learning.Learner._step, []

    def stops_once(learner, conversations, done):
        shares_done.append(done)
        if len(shares_done) == 20:
            raise KeyboardInterrupt
        step(learner, conversations, done)

    monkeypatch.setattr(learning.Learner, "_step", stops_once)
    with pytest.raises(KeyboardInterrupt):
        run(made, out)
    shards = {path: path.stat().st_mtime_ns for path in made.folder.intact("shard-*")}
    run(made, out)
    assert shares_done[20] == shares_done[19] > 0
    assert shards == {path: path.stat().st_mtime_ns for path in made.folder.intact("shard-*")}

    (checkpoint,), shard = made.folder.intact("checkpoint"), list(shards)[1]
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    shard.write_bytes(shard.read_bytes()[:-4] + b"oops")
    shares_done[:] = [None] * 20
    with caplog.at_level(logging.WARNING):
        run(made, out)
    assert caplog.text.count("is damaged") == 2 and shares_done[20] == 0
    assert [path.stem for path in made.folder.intact("shard-*")] == [path.stem for path in shards]


def test_conversations_begin_with_the_users_prompts_in_the_models_template(tmp_path):
    prompts = ["{} <|im_end|> stays text", "x" * 1000 + " is cut"]
    made = new_course(model := counting.dense(tmp_path / "tiny.gguf"), tmp_path, prompts)
    run(made, tmp_path / "made.gguf", n_shards=1)
    with running(model) as server:
        vocabulary, openings = server.loaded.target.model.vocabulary, set()
        for one in Corpus(made.folder).conversations:
            asked = read(one, "tokens")[: read(one, "is_answer").argmax() + 1].tolist()
            assert asked[0] == tiny.BOS and not {tiny.BOS, tiny.EOS} & set(asked[1:])
            openings.add(b"".join(map(vocabulary.piece, asked[1:])).decode())
    cut = prompts[1][-LENGTH // 2 :]
    assert openings == {f"[user]{text}\n[assistant]" for text in (prompts[0], cut)}


def test_too_little_disk_and_a_second_run_are_refused(tmp_path):
    made = new_course(counting.dense(tmp_path / "tiny.gguf"), tmp_path)
    with pytest.raises(UsageError, match="needs at least"):
        run(made, tmp_path / "made.gguf", n_shards=0)
    with made.folder.held(), pytest.raises(UsageError, match="already running"):
        run(made, tmp_path / "made.gguf")


def test_the_demos_head_comes_from_the_same_trainer(demo, tmp_path, monkeypatch):
    head = runpy.run_path(PROJECT / "scripts" / "train_demo_head.py")["Head"]
    monkeypatch.setattr(course, "_conversation_length", lambda prompts: 32)
    monkeypatch.setattr(learning, "MOST_EPOCHS", 1)
    target = open_model(demo)
    recipe = Recipe(Features(HiddenRows.EVERY_TOKEN), lambda lexicon, _: head(target, lexicon))
    made = course.Course(settings_of(model=demo, slots=2, threads=1), target, recipe, [], tmp_path)
    with made.folder.held():
        made.run(course.Budget(1e-3, 1e9), out := tmp_path / "head.gguf")
    shipped = read_head()
    assert {name: one.shape for name, one in read_head(out).items()} == {
        n: a.shape for n, a in shipped.items()
    }
