"""Real models' templates, from llama.cpp's source, and what those models write."""

import json

from llama.source import pinned_source
from paceline.core.settings import ChatSettings
from paceline.front.chat.conversation import Conversation, Tool
from paceline.front.chat.deltas import join
from paceline.front.chat.results import read_result, write_result
from paceline.front.chat.template import Template
from paceline.front.chat.turn import plan_turn

QWEN_XML, QWEN_JSON, GEMMA, GPT_OSS = (
    "Qwen3.5-4B",
    "Qwen-Qwen3-0.6B",
    "google-gemma-4-31B-it",
    "openai-gpt-oss-120b",
)
FORMATS = {
    QWEN_XML: "Qwen XML",
    "Qwen3-Coder": "Qwen XML",
    "StepFun3.5-Flash": "Qwen XML",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "Qwen XML",
    QWEN_JSON: "Qwen JSON",
    "Qwen-Qwen2.5-7B-Instruct": "Qwen JSON",
    "GLM-4.6": "GLM",
    "GLM-4.7-Flash": "GLM",
    GEMMA: "Gemma 4",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "DeepSeek R1",
    "deepseek-ai-DeepSeek-V3.1": "DeepSeek V3.1",
    "deepseek-ai-DeepSeek-V3.2": "DeepSeek V3.2",
    "deepseek-ai-DeepSeek-V4": "DeepSeek V4",
    "MiniMax-M2": "MiniMax M2",
    "mistralai-Ministral-3-14B-Reasoning-2512": "Mistral",
    "meta-llama-Llama-3.1-8B-Instruct": "Llama 3",
    "meta-llama-Llama-3.3-70B-Instruct": "Llama 3",
    GPT_OSS: "gpt-oss",
}


def schema(required, **properties):
    return {"type": "object", "properties": properties, "required": required}


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
EDIT = schema(
    ["count", "text"],
    count=WHOLE,
    lines={"type": "array", "items": {"$ref": "#/$defs/line"}},
    mode={"enum": ["add", "cut"]},
    note={"anyOf": [TEXT, WHOLE]},
    text=TEXT,
) | {"$defs": {"line": schema(["at"], at={"type": "number"}, keep={"type": "boolean"}, to=TEXT)}}
TOOLS = [
    Tool("edit", "Change a file", EDIT),
    Tool("edit_all", "Change all", schema(["text"], text=TEXT)),
    Tool("stop"),
]
QUESTION = {"role": "user", "content": "Please"}


def template_file(name):
    return pinned_source() / "models" / "templates" / f"{name}.jinja"


def history(calls):
    made = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate(calls)
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Done"} for call in made]
    return [QUESTION, {"role": "assistant", "content": "", "tool_calls": made}, *results]


def calls_in(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.calls]


def template_of(name):
    return Template(template_file(name).read_text(), "<s>", "</s>")


def turn_of(name, messages=(QUESTION,), settings=None, **fields):
    """Returns the turn as the front gets it from the sandbox."""
    turn = plan_turn(template_of(name), settings or ChatSettings(), Conversation(messages, **fields))
    return read_result(write_result(turn))


def parsed(turn, pieces):
    parser = turn.new_parser()
    return join([*(delta for piece in pieces for delta in parser.feed(piece)), *parser.finish()])


def parsed_however_cut(turn, text):
    """Whole, a character at a time, in two at every place, and with every run of five as one piece."""
    whole = parsed(turn, [text])
    for at in range(len(text)):
        assert parsed(turn, [text[:at], text[at:]]) == whole, at
    for start in range(5):
        assert (
            parsed(turn, [text[:start], *(text[at : at + 5] for at in range(start, len(text), 5))]) == whole
        )
    assert parsed(turn, text) == whole
    return whole
