"""Where agents' prompts part from earlier ones, nearly all that they share is reused."""

import random
import string
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import tiny
from support.servers import serving
from support.sessions import SHELL, called, result, said
from support.templates import QWEN_XML, template_file

from paceline.core.tokens import common_length


def words(seed, length):
    return "".join(random.Random(seed).choices(string.ascii_lowercase + "é  \n", k=length)).strip()


TOOLS = [SHELL | {"function": SHELL["function"] | {"description": words("tools", 400)}}]
TASK = said("user", words("task", 300))


def system(day=3, folder="one", role="main"):
    """As agents' do, it ends with what changes. The date lies before the last 2,000 characters."""
    parts = words(role, 1200), f"Today is 2027-01-0{day}.", words("rules", 2100), f"Folder: {folder}"
    return said("system", "\n".join(parts))


def loop(n_calls):
    steps = ((called(str(n), words(n, 40)), result(str(n), words(-n, 250))) for n in range(n_calls))
    return [message for step in steps for message in step]


class Agent:
    """Its salt keeps it from what other tests have left."""

    def __init__(self, server, salt):
        self._server, self._fields = server, {"tools": TOOLS, "cache_salt": salt, "max_tokens": 2}

    def n_reused(self, messages):
        return self._server.post("/chat/completions", messages=messages, **self._fields)["timings"]["cache_n"]

    def n_shared(self, *histories):
        prompts = (self._server.post("/apply-template", messages=one, **self._fields) for one in histories)
        texts = (self._server.post("/tokenize", content=one["prompt"], add_special=True) for one in prompts)
        return common_length(*(one["tokens"] for one in texts))


KINDS = {
    "dense": (lambda path: tiny.dense(path, window=2**20), ("-np", 3)),
    "hybrid": (tiny.hybrid, ("-np", 3, "-kvu")),
    "hybrid in one slot, with few checkpoints": (tiny.hybrid, ("-np", 1, "-cms", 512, "-ctxcp", 8)),
    "sliding window": (lambda path: tiny.dense(path, window=32), ("-np", 3, "-no-kvu")),
}


@pytest.fixture(scope="module", params=KINDS)
def server(request, tmp_path_factory):
    build, flags = KINDS[request.param]
    model, template = build(tmp_path_factory.mktemp("model") / "tiny.gguf"), template_file(QWEN_XML)
    with serving(
        "-m", model, "--chat-template-file", template, "-c", 30000, "--rope-scale", 5, *flags
    ) as one:
        yield one


@pytest.fixture
def agent(server, request):
    return Agent(server, request.node.originalname)


def assert_reuses(agent, earlier, later):
    assert agent.n_reused(later) >= 0.99 * agent.n_shared(earlier, later) > 1000


def test_a_second_session(agent):
    first = [system(), TASK]
    assert not agent.n_reused(first)
    assert_reuses(agent, first, [system(), said("user", "Another task")])


def test_a_new_date(agent):
    first = [system(), TASK]
    agent.n_reused(first)
    assert_reuses(agent, first, [system(day=4), TASK])


def test_another_folder(agent):
    first = [system(), TASK]
    agent.n_reused(first)
    later = [system(folder="two"), TASK]
    assert agent.n_reused(later) >= agent.n_shared(first, later) - 2100


def test_a_message_after_a_start_in_mid_turn(agent):
    first = [system(), TASK, *loop(8)]
    agent.n_reused(first)
    assert_reuses(agent, first, [*first, said("assistant", "Done."), said("user", "Commit it.")])


def test_a_reminder_that_moves_to_the_next_message(agent):
    def history(n_turns):
        turns = [[said("user", words(n, 200)), said("assistant", words(-n, 200))] for n in range(n_turns)]
        return [*(one for turn in turns for one in turn), said("user", f"Only plan. {words(n_turns, 200)}")]

    agent.n_reused(history(0))
    for n_turns in range(1, 4):
        assert_reuses(agent, history(n_turns - 1), history(n_turns))


def test_sub_agents_that_start_together_read_their_common_start_once(agent):
    tasks = [[system(), said("user", words("brief", 400) + name * 200)] for name in "xyz"]
    with ThreadPoolExecutor() as threads:
        first, *others = sorted(threads.map(agent.n_reused, tasks))
    n_shared = agent.n_shared(*tasks[:2])
    assert first == 0 and min(others) >= 0.9 * n_shared and max(others) >= 0.99 * n_shared


def test_sub_agents_push_out_nothing_that_their_parent_needs(agent):
    agent.n_reused([system(), TASK])
    parent = [system(), TASK, *loop(2)]
    agent.n_reused(parent)
    for role in "xyz":
        assert_reuses(agent, parent, [said("system", role * 600), TASK])
    later = [system(), TASK, *loop(3)]
    assert_reuses(agent, parent, later)
    assert_reuses(agent, later, [*later, said("assistant", "Done."), said("user", "Commit it.")])
