"""What each kind of start does before its timed answer, on a stand-in for the server."""

from contextlib import contextmanager

import pytest

from benchmarks.bench import starts
from benchmarks.bench.samples import Sample
from benchmarks.bench.settings import Setting, check_kernels, our_settings
from benchmarks.bench.workload import Workload
from paceline.core.errors import PacelineError


class FakeServer:
    """It stores a cost file for each kind of prompt that it answers, and a character is a token."""

    def __init__(self, name, costs=None, kernels="avx2"):
        self.name, self.costs, self.kernels = name, costs, kernels

    def ask(self, path, body=None):
        return {
            "/props": lambda: {"paceline": {"kernels": self.kernels}},
            "/apply-template": lambda: {"prompt": "".join(one["content"] for one in body["messages"])},
            "/tokenize": lambda: {"tokens": list(body["content"])},
            "/detokenize": lambda: {"content": "".join(body["tokens"])},
        }[path]()

    def shut_down(self):
        pass


@pytest.fixture
def stories(monkeypatch):
    """What happened to the default's servers, and to the plain ones."""
    default, plain = [], []
    by_name = {"Paceline": default, "Paceline --spec-type none": plain}

    @contextmanager
    def start(setting, flags, cache):
        (costs := cache / "derived").mkdir(exist_ok=True)
        by_name[setting.name].append(
            f"start with {'+'.join(sorted(p.name for p in costs.iterdir())) or 'none'}"
        )
        yield FakeServer(setting.name, costs)

    def take_sample(server, requests):
        n_tokens, prompt = requests[0].body["n_predict"], requests[0].body["prompt"]
        (server.costs / (kind := "deep" if len(prompt) > 300 else "short")).touch()
        by_name[server.name].append(f"{n_tokens} {kind}")
        return Sample(n_tokens, 1, n_tokens, 1, 0)

    @contextmanager
    def busy_cores():
        default.append("busy")
        yield
        default.append("idle")

    monkeypatch.setattr(Setting, "start", start)
    monkeypatch.setattr(starts, "take_sample", take_sample)
    monkeypatch.setattr(starts, "busy_cores", busy_cores)
    return default, plain


@pytest.mark.parametrize(
    ("start", "before", "each_turn", "plain"),
    [
        (
            "restart",
            "start with none, start with none, 20 short",
            "start with short, 20 short",
            "start with none, 20 short, start with short, 20 short",
        ),
        (
            "depth",
            "start with none, start with none, 20 short",
            "start with short, 8 short, 20 deep",
            "start with none, 8 deep, 20 deep, 20 deep",
        ),
        (
            "busy",
            "start with none",
            "busy, start with none, idle, 20 short, 20 short",
            "start with none, 8 short, 20 short, 20 short",
        ),
    ],
)
def test_two_turns_of_each_start(models, stories, start, before, each_turn, plain):
    workload, settings = Workload(["One", "Two"], 2, 20, depth=300), our_settings(["--spec-type none"])
    results = starts.compare_starts(models["single"], settings, workload, starts.Start(start))
    assert [", ".join(story) for story in stories] == [f"{before}, {each_turn}, {each_turn}", plain]
    assert [len(result.samples) for result in results] == [2, 2]


def test_a_server_that_fell_back_to_other_kernels_is_refused():
    check_kernels(FakeServer("Paceline --kernels ggml", kernels="ggml"), "avx2")
    with pytest.raises(PacelineError, match=r"on the ggml kernels.*memory is short"):
        check_kernels(FakeServer("Paceline --spec-type none", kernels="ggml"), "avx2")
