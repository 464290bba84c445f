"""Replaying an agent's sessions: their files, what counts as new, and the real command."""

import json
import shlex
from pathlib import Path

import pytest
from support.folders import SAMPLES
from support.servers import COMMAND, serving
from support.sessions import SHELL, called, message_lines, result, said, write_lines
from support.sweeps import sweep
from support.templates import QWEN_JSON, QWEN_XML, template_file, turn_of

from paceline.core.errors import UsageError
from paceline.front.chat.conversation import Tool
from paceline.tools.sweep import records
from paceline.tools.sweep.agent.live import LiveReplies
from paceline.tools.sweep.agent.rereading import Novelty
from paceline.tools.sweep.agent.sessions import Exchange, read_sessions
from paceline.tools.sweep.client import Answer
from paceline.tools.sweep.results import RESULTS
from paceline.tools.sweep.summary import summarise_replays

SYSTEM, TASK = said("system", "Work well. Today is Monday. Be brief."), said("user", "Fix it")
WORK = [
    called("a", "I should look."),
    result("a", "It is broken."),
    said("assistant", "Done", "It is whole."),
]
OPENING = "<|im_start|>assistant\n<think>\n"


def request_line(*messages, **fields):
    return {"request": {"messages": messages, "tools": [SHELL]}, "reply": said("assistant", "Yes"), **fields}


def test_messages_become_a_request_for_each_reply(tmp_path):
    lines = [line for pair in zip(message_lines("x", 2), message_lines("y", 2), strict=True) for line in pair]
    x, y = read_sessions(write_lines(tmp_path, lines))
    assert (x.name, y.name, [turn.pause_s for turn in x.turns]) == ("x", "y", [0, 0.01])
    (first,), (second,) = (turn.exchanges for turn in x.turns)
    assert [message["role"] for message in second.body["messages"]] == ["system", "user", "assistant", "tool"]
    assert (second.body["messages"][2], second.body["tools"]) == (first.reply, [SHELL])


def test_requests_keep_what_shapes_a_prompt_and_may_go_together(tmp_path):
    lines = [
        request_line(TASK),
        request_line(SYSTEM, TASK, delay_seconds=3),
        request_line(TASK, with_previous=True),
    ]
    lines[0]["request"] |= {"model": "theirs", "max_completion_tokens": 9, "reasoning_effort": "low"}
    path = write_lines(tmp_path, lines)
    path.write_bytes(b"\xef\xbb\xbf\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    (session,) = read_sessions(path)
    assert [(len(turn.exchanges), turn.pause_s) for turn in session.turns] == [(1, 0), (2, 3)]
    assert session.turns[0].exchanges[0].body == {
        "messages": [TASK],
        "tools": [SHELL],
        "reasoning_effort": "low",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ([], "line 1 needs 'request' and 'reply'"),
        ({"request": {"input": "Hi"}, "reply": TASK}, "line 1: request.messages: Field required"),
        ({"request": {"messages": [TASK]}}, "line 1: reply: Field required"),
        ({"role": "tool"}, "line 1: a tool's line needs 'tool_results'"),
        (TASK | {"delay_seconds": float("nan")}, "line 1: delay_seconds"),
        (TASK, "has no session in which the assistant answers"),
    ],
)
def test_a_file_that_is_not_of_sessions(tmp_path, line, message):
    with pytest.raises(UsageError, match=message):
        read_sessions(write_lines(tmp_path, [line]))


def novelty_of(template):
    """Each character is a token."""

    def tokens_of(body):
        tools = [Tool(**tool["function"]) for tool in body.get("tools", ())]
        return list(map(ord, turn_of(template, body["messages"], tools=tools).prompt))

    return Novelty(tokens_of), tokens_of


@pytest.mark.parametrize("template", [QWEN_XML, QWEN_JSON, "Qwen3-Coder"])
def test_what_is_added_is_new_and_a_retry_is_not(template):
    novelty, tokens_of = novelty_of(template)
    first, second = {"messages": [TASK]}, {"messages": [TASK, *WORK[:2]]}
    n_first, n_second = len(tokens_of(first)), len(tokens_of(second))
    assert [novelty.count_new(body) for body in (first, second, second, first)] == [
        n_first,
        n_second - n_first,
        1,
        1,
    ]


def test_what_a_template_rewrites_is_not_new():
    novelty, _ = novelty_of(QWEN_XML)
    novelty.count_new({"messages": [TASK, *WORK[:2]]})
    n_new = novelty.count_new({"messages": [TASK, *WORK, said("user", "Commit")]})
    assert n_new == len(f"Done<|im_end|>\n<|im_start|>user\nCommit<|im_end|>\n{OPENING}")


def test_all_that_follows_a_change_is_new_whichever_request_came_between():
    novelty, _ = novelty_of(QWEN_XML)
    novelty.count_new({"messages": [SYSTEM, TASK]})
    novelty.count_new({"messages": [said("user", "Write a title")]})
    n_new = novelty.count_new({"messages": [said("system", "Work well. Today is Friday. Be brief."), TASK]})
    assert n_new == len(f"Friday. Be brief.<|im_end|>\n<|im_start|>user\nFix it<|im_end|>\n{OPENING}")


def test_a_reply_that_comes_back_is_not_new_but_for_its_last_token():
    novelty, _ = novelty_of(QWEN_XML)
    reply = said("assistant", "Done", "Hm")
    novelty.count_new({"messages": [TASK]}, reply, len("Hm\n</think>\n\nDone"))
    n_new = novelty.count_new({"messages": [TASK, reply, result("a", "Fine")]})
    assert n_new == len(
        f"e<|im_end|>\n<|im_start|>user\n<tool_response>\nFine\n</tool_response><|im_end|>\n{OPENING}"
    )


@pytest.mark.parametrize(
    ("finish_reason", "arguments"), [("tool_calls", '{"a": 1}'), ("length", '{"command": "ls"}')]
)
def test_a_live_history_has_the_models_reply_and_its_calls_if_they_are_whole(finish_reason, arguments):
    live, recorded = LiveReplies(), WORK[0]
    parts = [{"name": "shell", "arguments": '{"a"'}, {"arguments": ": 1}"}]
    deltas = [
        {"reasoning_content": "Mine"},
        *({"tool_calls": [{"index": 0, "function": one}]} for one in parts),
    ]
    live.add(Exchange({"messages": [TASK]}, recorded), Answer(deltas=deltas, finish_reason=finish_reason))
    call = {"id": "a", "type": "function", "function": {"name": "shell", "arguments": arguments}}
    bare = {"role": "assistant", "content": "", "tool_calls": [call]}
    assert live.put_into({"messages": [TASK, *WORK]})["messages"] == [
        TASK,
        bare | {"reasoning_content": "Mine"},
        *WORK[1:],
    ]
    assert live.put_into({"messages": [TASK, called("a", None)]})["messages"] == [TASK, bare]


@pytest.fixture
def flags(models):
    return ["-m", models["headless"], "-t", 1, "-c", 4096, "--chat-template-file", template_file(QWEN_XML)]


@pytest.fixture
def agent(tmp_path):
    return ["agent", "--sessions", write_lines(tmp_path, message_lines("<b>x", 3))]


def test_without_a_cache_each_earlier_prompt_is_read_again(agent, flags, tmp_path):
    summary = sweep(tmp_path / "out", [*agent, "--pauses"], COMMAND, *flags, "--no-cache-prompt")
    first, second, _ = turns = summary["turns"]
    assert [turn["n_read_again"] for turn in turns] == [0, first["n_prompt"], second["n_prompt"]]
    assert {turn["n_written"] for turn in turns} == {len('Step 0.\nshell {"command": "ls"}') - 2}  # ll and mm
    assert all(0 < turn["waits_s"][0] <= turn["total_s"] for turn in turns)
    assert (summary["total"]["n_distinct"], summary["rows"][0]["status"]) == (turns[-1]["n_prompt"], "ok")
    assert not any("<b>" in (tmp_path / "out" / name).read_text() for name in ("report.html", "summary.md"))


def test_a_running_server_reads_only_what_is_new_and_a_finished_sweep_is_kept(agent, flags, tmp_path):
    with serving(*flags, "--api-key", "hunter2") as server:
        options = [*agent, "--url", server.url, "--api-key", "hunter2", "--tokens", 2]
        summary = sweep(tmp_path / "out", options)
    assert [(turn["n_read_again"], turn["n_written"]) for turn in summary["turns"]] == [(0, 2)] * 3
    assert sweep(tmp_path / "out", options) == summary
    assert len(list((tmp_path / "out").iterdir())) == 1 + len(RESULTS)


@pytest.mark.parametrize(("how", "n_starts"), [("restart", 2), ("crash", 2), ("sleep", 1)])
def test_a_disturbance_comes_every_few_turns_and_keeps_the_cache_folder(
    agent, flags, tmp_path, how, n_starts
):
    starts = tmp_path / "starts"
    noting = ["sh", "-c", f'echo "$PACELINE_CACHE" >> {shlex.quote(str(starts))}; exec "$@"', "sh"]
    options = [*agent, "--live", "--disturb", how, "--every", 2]
    summary = sweep(tmp_path / "out", options, *noting, COMMAND, *flags, "--sleep-idle-seconds", 1)
    assert [bool(turn["reload_s"]) for turn in summary["turns"]] == [False, False, True]
    folders = starts.read_text().splitlines()
    assert (folders, Path(folders[0]).exists()) == (folders[:1] * n_starts, False)


def test_a_session_that_fails_is_a_result(flags, tmp_path):
    path = write_lines(
        tmp_path, [request_line(said("user", "x" * 5000), conversation_id="long"), request_line(TASK)]
    )
    long, short = sweep(tmp_path / "out", ["agent", "--sessions", path], COMMAND, *flags)["rows"]
    assert (long["status"], "exceed_context_size" in long["reason"], short["status"]) == (
        "crashed",
        True,
        "ok",
    )


@pytest.mark.parametrize(
    ("options", "server", "message"),
    [
        (["--disturb", "crash", "--url", "localhost"], [], "needs the server's command"),
        (["--disturb", "swap"], [COMMAND], "needs a router and --model"),
        (["--sessions", "none.jsonl"], [COMMAND], "cannot read none.jsonl"),
        ([], [COMMAND, "-m", "none.gguf"], "cannot open none.gguf"),
    ],
)
def test_a_replay_that_cannot_start_says_why_and_leaves_nothing(agent, tmp_path, options, server, message):
    assert message in sweep(tmp_path / "out", [*agent, *options], *server, fails=True)
    assert not (tmp_path / "out").exists()


def test_replays_of_format_1_open_whole():
    path = SAMPLES / "sweep-agent-1.jsonl"
    summary = summarise_replays(*records.read(path.read_bytes().splitlines(), path))
    assert [turn["n_read_again"] for turn in summary["turns"]] == [0, 8, 1685]
    assert json.loads(RESULTS[0].text_of(summary))["total"]["n_distinct"] == 1986
