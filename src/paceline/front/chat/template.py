"""Rendering a model's Jinja template."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.meta import find_undeclared_variables
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from paceline.core.errors import ModelError, RequestError
from paceline.front.chat.conversation import Message, Tool
from paceline.front.chat.translation import translates, with_languages

# This template serves a model that brings none.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MOST_CHARACTERS = 2**25
_OF_A_DICT = frozenset(dir(dict))


class TemplateRefusedError(RequestError):
    """The template threw on the messages, and might take others."""


@dataclass(frozen=True)
class Template:
    source: str
    bos_text: str = ""
    eos_text: str = ""

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), variables: Mapping[str, Any] = {}
    ) -> str:
        (compiled, reads), now = _compile(self.source), datetime.now()
        given: dict[str, Any] = {"bos_token": self.bos_text, "eos_token": self.eos_text}
        given |= {"date_string": now.strftime("%d %b %Y"), "datetime": now.strftime("%b %d %Y")}
        listed = [tool.as_json() for tool in tools]
        if "functions" in reads and "tools" not in reads:
            given["functions"] = _to_json(listed, indent=2) if tools else ""
        if translates(self.source):
            messages = [with_languages(message, variables) for message in messages]
        try:
            text = compiled.render(
                given | dict(variables) | {"messages": messages} | ({"tools": listed} if tools else {})
            )
        except MemoryError:
            raise RequestError("the model's chat template ran out of memory on these messages") from None
        except Exception as error:  # a template is a program, and can fail in any way
            raise TemplateRefusedError(f"the model's chat template refused these messages: {error}") from None
        if len(text) > MOST_CHARACTERS:
            raise RequestError(
                f"the model's chat template made a prompt of over {MOST_CHARACTERS} characters"
            )
        return text.encode(errors="replace").decode()  # JSON within JSON can hold half a character

    def check(self) -> None:
        """Raises `ModelError` unless the source is Jinja."""
        _compile(self.source)


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Environment(SandboxedEnvironment):
    """Jinja's checks of attributes take most of a long history's time, so the usual cases skip them."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _OF_A_DICT:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) in (LoopContext, Namespace) and not attribute.startswith("_"):
            return jinja2.Environment.getattr(self, obj, attribute)
        return super().getattr(obj, attribute)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@lru_cache(maxsize=4)
def _compile(source: str) -> tuple[jinja2.Template, set[str]]:
    """Returns the template, and the names of the variables that it reads."""
    environment = _Environment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation])
    environment.filters |= {"tojson": _to_json, "from_json": json.loads}
    environment.globals |= {
        "raise_exception": _raise,
        "strftime_now": lambda form: datetime.now().strftime(form),
    }
    try:
        return environment.from_string(source), find_undeclared_variables(environment.parse(source))
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(
            f"the model's chat template is not valid Jinja: line {error.lineno}, {error}"
        ) from None
    except (jinja2.TemplateError, RecursionError) as error:
        raise ModelError(f"the model's chat template is not valid Jinja: {error}") from None
