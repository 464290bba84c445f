"""From messages to a prompt, by the model's own Jinja template."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from paceline.core.errors import ModelError, RequestError
from paceline.core.events import ModelInfo

# For a model that brings no template.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def template_source(model: ModelInfo) -> str:
    return model.chat_template or CHATML


def render(model: ModelInfo, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
    """The text to tokenize. The tokenizer's own BOS is left out, so that it does not come twice."""
    template = _compile(source := template_source(model))
    if "developer" not in source:  # OpenAI's newer name for the system role
        messages = [{**m, "role": "system"} if m["role"] == "developer" else m for m in messages]
    try:
        text = template.render(
            {"bos_token": model.bos_text, "eos_token": model.eos_text, **variables, "messages": messages}
        )
    except Exception as error:  # a template is a program, and can fail in any way
        raise RequestError(f"the model's chat template refused these messages: {error}") from None
    return text.removeprefix(model.bos_text) if model.adds_bos else text


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@lru_cache(maxsize=4)
def _compile(source: str) -> jinja2.Template:
    """In a sandbox, because templates come from downloaded files."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {
        "raise_exception": _raise,
        "strftime_now": lambda form: datetime.now().strftime(form),
    }
    try:
        return environment.from_string(source)
    except jinja2.TemplateError as error:
        raise ModelError(f"the model's chat template is not valid Jinja: {error}") from None
