"""The fields that bind an answer to a grammar."""

import json
import re
from enum import IntEnum
from typing import Literal

from paceline.core.errors import RequestError
from paceline.core.requests import Grammar
from paceline.front.api.bodies import Body, aliased
from paceline.front.api.errors import Json


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    shape: Json = aliased({}, ("json_schema", "schema"), "schema")
    is_strict: bool | None = aliased(None, ("json_schema", "strict"), "strict")


class TriggerKind(IntEnum):
    TOKEN = 0
    WORD = 1
    PATTERN = 2
    WHOLE_PATTERN = 3


class Trigger(Body):
    type: TriggerKind
    value: str

    def pattern(self) -> str:
        if self.type is TriggerKind.WHOLE_PATTERN:
            return f"^(?:{self.value})$"
        return self.value if self.type is TriggerKind.PATTERN else re.escape(self.value)


class GrammarFields(Body):
    grammar: str = ""
    json_schema: Json | None = None
    response_format: ResponseFormat = ResponseFormat()

    def has_strict_schema(self) -> bool:
        return self.response_format.type != "text" and bool(self.response_format.is_strict)

    def own_grammar(self) -> Grammar | None:
        schema = self.json_schema
        if not schema and "grammar" in self.model_fields_set:  # a form with both left empty asks for nothing
            schema = None
        if self.response_format.type != "text":
            schema = self.response_format.shape or schema or {}
        if schema is None:
            return Grammar("gbnf", self.grammar) if self.grammar else None
        if self.grammar:
            raise RequestError("give either 'grammar' or a JSON schema, not both")
        return Grammar("json_schema", json.dumps(schema or {"type": "object"}))
