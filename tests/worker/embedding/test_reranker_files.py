"""Which files give scores, and how a query and a document are cut to fit a template."""

from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from paceline.core.events import EmbedderInfo
from paceline.core.requests import Embed
from paceline.core.settings import Loading, Placement
from paceline.models.files import ModelFile
from paceline.native.model import Model
from paceline.worker.embedding.inputs import InputReader
from paceline.worker.loading.embedders import _why_no_scores


@pytest.mark.parametrize(
    ("architecture", "n_outputs", "problem"),
    [
        ("bert", {"cls": 64, "cls.output": 1}, None),
        ("modern-bert", {"cls": 64, "cls.output": 1}, None),
        ("qwen3", {"cls.output": 2}, None),
        ("qwen3", {}, "no classifier"),
        ("bert", {"cls": 64}, "no classifier"),
        ("bert", {"cls.output": 1}, "lacks the pooler"),
        ("jina-bert-v2", {"cls": 1}, "lacks the pooler"),
        ("bert", {"cls": 64, "cls.output": 3}, "3 labels"),
    ],
)
def test_a_score_needs_the_whole_classifier(architecture, n_outputs, problem):
    tensors = {f"{name}.weight": SimpleNamespace(shape=(64, n, 1, 1)) for name, n in n_outputs.items()}
    found = _why_no_scores(ModelFile(Path(), {"general.architecture": architecture}, tensors, 0))
    assert problem in found if problem else found is None


@pytest.mark.parametrize(
    ("query", "document", "expected"),
    [("qq", "x" * 99, "Q:qq D:xxxxxxxx?"), ("q" * 99, "x" * 99, "Q:qqqqq D:xxxxx?"), ("", "x", "Q: D:x?")],
    ids=["a long document", "both long", "no query"],
)
def test_a_cut_leaves_the_template_whole(models, query, document, expected):
    info = EmbedderInfo("rank", 16, 1, "Q:{query} D:{document}?", None)
    with closing(Model(models["headless"], Loading(), Placement(), with_head=False)) as model:
        (text,) = InputReader(
            Embed(((document,),), query, truncates=True), model.vocabulary, info, None
        ).read()
    assert bytes(text.tokens).decode() == expected
