"""The recorder's scripted model, with a stand-in for an agent."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
from support.sessions import write_lines

from benchmarks.recorder.agents import AGENTS
from benchmarks.recorder.model import USER_PAUSE_S, ScriptedModel, serving
from benchmarks.recorder.script import ANSWER, SUMMARY, script_for
from paceline.tools.sweep.agent.sessions import calls_in, read_sessions

SCRIPT = script_for([Path(f"{number}.py") for number in range(25)])
TOOLS = [{"type": "function", "function": {"name": "read"}}]


def converse(model, prompt):
    """Returns the last reply, once every call has had a result."""
    messages = [{"role": "user", "content": prompt}]
    while calls := calls_in((reply := model.answer({"messages": messages, "tools": TOOLS})).message):
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "done"} for call in calls]
        messages = [*messages, reply.message, *results]
    return reply


def test_sub_agents_are_recorded_as_one_turn_and_the_users_pause_is_kept(tmp_path):
    model = ScriptedModel(AGENTS["opencode"], SCRIPT)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda task: converse(model, task.prompt), SCRIPT.delegated))
    model.let_user_think()
    assert converse(model, "Why that one?").message["content"] == ANSWER
    (session,) = read_sessions(write_lines(tmp_path, model.lines))
    assert [len(turn.exchanges) for turn in session.turns] == [3, 3, 3, 1, 1]
    assert [turn.pause_s == USER_PAUSE_S for turn in session.turns] == [False, False, False, True, False]


def test_a_request_for_a_summary_does_not_start_the_task_that_it_quotes():
    model = ScriptedModel(agent := AGENTS["claude"], SCRIPT)
    filling, following = SCRIPT.sessions[0][2:]
    assert converse(model, filling.prompt).n_prompt == agent.n_full
    assert converse(model, f"{following.prompt} Write a summary.").message["content"] == SUMMARY
    assert converse(model, following.prompt).message["content"] == ANSWER


def test_the_official_clients_read_a_call_and_each_body_is_kept_as_a_chat():
    model = ScriptedModel(AGENTS["pi"], SCRIPT)
    asked = [
        {"role": "user", "content": task.prompt} for task in (*SCRIPT.sessions[1], SCRIPT.sessions[0][0])
    ]
    with serving(model) as url:
        client, streamed = openai.OpenAI(base_url=f"{url}/v1", api_key="-"), {"model": "-", "stream": True}
        chunks = client.chat.completions.create(messages=asked[:1], tools=TOOLS, **streamed)
        (call,) = (call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ())
        events = client.responses.create(
            input=asked[1:2], tools=[{"type": "function", "name": "read"}], **streamed
        )
        item = list(events)[-2].item
        with anthropic.Anthropic(base_url=url, api_key="-").messages.stream(
            model="-", max_tokens=9, messages=asked[2:], tools=[{"name": "read"}]
        ) as stream:
            block = stream.get_final_message().content[-1]
    arguments = [json.loads(call.function.arguments), json.loads(item.arguments), block.input]
    assert arguments == [{"path": "22.py"}, {"path": "0.py"}, {"path": "0.py"}]
    assert [line["request"]["messages"] for line in model.lines] == [[message] for message in asked]
