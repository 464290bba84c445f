"""`make bench-agent`, on the tiny twin that chats."""

import json

import pytest
from support.sessions import message_lines, write_lines

from benchmarks import agent, page
from benchmarks.models.catalog import is_twin_file, model_files


@pytest.fixture(scope="module")
def twin():
    (path,) = model_files(["twin-tiny-chat"])
    yield path
    path.unlink()


def bench(twin, folder, *options):
    sessions, saved = write_lines(folder, message_lines("x", 3)), folder / "figures.json"
    common = [twin, "--sessions", sessions, "--alone", "--threads", 1, "--ctx-size", 1024, "--save", saved]
    agent.main([*map(str, common), *options])
    return json.loads(saved.read_text())["results"][0]["settings"]


def test_a_twins_reply_comes_back_as_the_tokens_that_it_wrote(twin, tmp_path, capsys):
    ours, uncached = bench(twin, tmp_path, "--live", "--interleave", "--beside=--no-cache-prompt")
    first, second, _ = uncached["turns"]
    assert (is_twin_file(twin), first["n_prompt"] < 400, first["n_written"] > 5) == (False, True, True)
    assert second["n_read_again"] == first["n_prompt"] + first["n_written"] - 1
    assert (ours["total"]["n_read_again"], ours["total"]["n_distinct"]) == (
        0,
        uncached["total"]["n_distinct"],
    )
    assert uncached["ratio"][0] == pytest.approx(
        uncached["total"]["total_s"] / ours["total"]["total_s"], 0.01
    )
    assert uncached["ratio"][1] < uncached["ratio"][2]  # One session has an interval, over its turns.
    assert "| Paceline --no-cache-prompt | 3 |" in capsys.readouterr().out


def test_a_router_swaps_the_model_out(twin, tmp_path):
    (ours,) = bench(twin, tmp_path, "--disturb", "swap", "--skip", "1", "--every", "1")
    assert [bool(turn["reload_s"]) for turn in ours["turns"]] == [False, True]


def test_the_page_compares_with_the_fastest_llama_server(monkeypatch):
    times_s = {"Paceline": 1, "llama-server -fa off": 5, "llama-server": 3}
    settings = [
        {
            "name": name,
            "total": {"total_s": 3 * time_s},
            "turns": [{"total_s": time_s}, {"total_s": 2 * time_s}],
        }
        for name, time_s in times_s.items()
    ]
    run = {"model": "twin", "disturbance": "swap", "every": 4, "settings": settings}
    monkeypatch.setattr(page, "saved", lambda name: [run])
    (row,) = list(page.sessions(["agent"]))[2:]
    assert row.startswith("| `twin` | A swap every 4 turns | `Paceline` | 3 | 9 | 3.00x")
