"""A conversation outlives its worker and its server, with no flags for that."""

import fcntl
import os
import subprocess
from contextlib import ExitStack, suppress

import pytest
from support import tiny
from support.conversations import kept
from support.routers import running
from support.servers import eventually, serving

FLAGS = ("-np", 1, "-c", 2048, "--spec-draft-fixed")
N_WRITTEN = 24


def words(seed, length):
    return [(seed + 7 * at * at) % 251 for at in range(length)]


class Conversation:
    """It sends back what the model wrote, as a live agent does."""

    def __init__(self):
        self.history, self.n_turns, self.n_read_again, self.sent = [], 0, 0, []

    def go_on(self, server, **fields):
        new = words(self.n_turns, 100 if self.n_turns else 600)
        asked = {"n_predict": N_WRITTEN, "ignore_eos": True, "seed": 1, "return_tokens": True} | fields
        reply = server.post("/completion", prompt=self.history + new, **asked)
        self.sent.append((asked | {"prompt": self.history + new}, reply["tokens"]))
        self.n_read_again += reply["timings"]["prompt_n"] - len(new)
        self.history, self.n_turns = self.history + new + reply["tokens"], self.n_turns + 1

    def wait_until_written(self):
        """The ending is the last of a turn's files."""
        n_prompt = len(self.history) - N_WRITTEN
        eventually(
            lambda: [path for path in kept("*.ending") if int(path.name.split("-")[0]) > n_prompt - 50]
        )

    def assert_as_if_undisturbed(self, server):
        assert self.n_read_again < 0.01 * len(self.history)
        for asked, tokens in self.sent:
            assert server.post("/completion", **asked, cache_prompt=False)["tokens"] == tokens


@pytest.fixture
def start(conversations):
    with ExitStack() as servers:
        environment = {"PACELINE_CONVERSATIONS": str(conversations)}
        yield lambda *flags: servers.enter_context(serving(*FLAGS, *flags, environment=environment))


@pytest.mark.parametrize("name", ["single", "hybrid", "windowed"])
def test_it_outlives_a_sleep_a_crash_sigterm_and_sigkill(models, start, name):
    conversation, server = Conversation(), start("-m", models[name], "--sleep-idle-seconds", 1)
    conversation.go_on(server)
    eventually(lambda: not server.workers)
    conversation.go_on(server)

    server.process.terminate()
    server.process.wait()
    conversation.go_on(server := start("-m", models[name]))

    conversation.wait_until_written()
    server.worker.kill()
    conversation.go_on(server)

    worker = server.worker
    server.process.kill()
    eventually(lambda: not worker.is_running() or worker.status() == "zombie")
    conversation.go_on(server := start("-m", models[name]))
    conversation.assert_as_if_undisturbed(server)


def test_it_outlives_a_routers_swap(tmp_path, start):
    (folder := tmp_path / "models").mkdir()
    tiny.hybrid(folder / "one.gguf"), tiny.dense(folder / "two.gguf")
    server, one, two = start("--models-dir", folder, "--models-max", 1), Conversation(), Conversation()
    for _ in range(2):
        one.go_on(server, model="one")
        two.go_on(server, model="two")
        assert running(server) == {"two": "loaded"}
    two.assert_as_if_undisturbed(server)
    one.assert_as_if_undisturbed(server)


@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_a_worker_finishes_a_write_that_is_under_way_when_the_server_stops(
    models, conversations, start, signal
):
    conversations.mkdir()
    server, lock = start("-m", models["hybrid"]), os.open(conversations, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)  # as another server would while it writes
    (conversation := Conversation()).go_on(server)
    getattr(server.process, signal)()
    with suppress(subprocess.TimeoutExpired):
        server.process.wait(0.5)
    assert not kept()
    os.close(lock)
    conversation.wait_until_written()
