"""Small recorded sessions of an agent."""

import json

SHELL = {
    "type": "function",
    "function": {
        "name": "shell",
        "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
    },
}


def said(role, text, reasoning=None):
    return {"role": role, "content": text, **({"reasoning_content": reasoning} if reasoning else {})}


def called(call_id, reasoning):
    call = {
        "id": call_id,
        "type": "function",
        "function": {"name": "shell", "arguments": '{"command": "ls"}'},
    }
    return said("assistant", "", reasoning) | {"tool_calls": [call]}


def result(call_id, text):
    return said("tool", text) | {"tool_call_id": call_id}


def message_lines(name, n_turns):
    """Returns a session as MLPerf's files have it."""
    lines = [said("user", "Fix it") | {"system": "Work well.", "tools": [SHELL]}]
    for step in range(n_turns):
        results = [{"tool_call_id": str(step), "content": f"File {step} is fine."}]
        lines += [
            called(str(step), f"Step {step}."),
            {"role": "tool", "tool_results": results, "delay_seconds": 0.01},
        ]
    return [{"conversation_id": name, **line} for line in lines[:-1]]


def write_lines(folder, lines):
    (path := folder / "sessions.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path
