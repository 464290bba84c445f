"""Reading request bodies."""

import asyncio
import codecs
import re
from typing import Any, ClassVar, Self

from fastapi import Request
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    StrictInt,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema

from paceline.core import limits
from paceline.core.errors import RequestError
from paceline.core.requests import Prompt

Text = str | list[str | StrictInt]  # text, or a mix of text and token ids

_QUICK_BYTES = 2**16  # A larger body is parsed on another thread.
_COUNTED_BYTES = 2**20  # at a time, between which other threads get their turn
_HALF_PAIR = re.compile(
    rb"""\\u[dD] (?: [89abAB] [0-9a-fA-F]{2} (?! \\u[dD][c-fC-F] )           # a first half, and no second
                   | (?<! \\u[dD][89abAB].. \\u[dD] ) [c-fC-F] [0-9a-fA-F]{2} )  # a second, and no first""",
    re.VERBOSE,
)


def _stop_at_first_error(schema: object) -> None:
    """Otherwise a list of a million wrong items makes a million errors, for each type that it may have."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            schema["fail_fast"] = True
        schema = [value for key, value in schema.items() if key != "default"]
    for part in schema if isinstance(schema, list | tuple) else ():
        _stop_at_first_error(part)


class Body(BaseModel):
    """As in llama-server, an unknown field is ignored and null is the same as absent."""

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")
    # If so, even bytes that are not UTF-8 are taken, since a client would send them again for ever.
    may_hold_a_history: ClassVar[bool] = False

    @classmethod
    async def read(cls, request: Request) -> Self:
        """Parses the body as JSON whatever its content type, since curl's default labels it a form."""
        body = (await request.body()).removeprefix(codecs.BOM_UTF8)
        return cls._parse(body) if len(body) < _QUICK_BYTES else await asyncio.to_thread(cls._parse, body)

    def note_broken_characters(self) -> None:
        """Is called if the body had some, which have become U+FFFD."""

    @classmethod
    def _parse(cls, body: bytes) -> Self:
        _check_counts(body)
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            is_json = error.errors(include_input=False)[0]["type"] != "json_invalid"
            whole = body if is_json else cls._with_whole_characters(body)
            if whole == body:
                raise RequestError(_explain(error)) from None
        parsed = cls._parse(whole)
        parsed.note_broken_characters()
        return parsed

    @classmethod
    def _with_whole_characters(cls, body: bytes) -> bytes:
        body = _without_half_pairs(body)
        return body.decode(errors="replace").encode() if cls.may_hold_a_history else body

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _stop_at_first_error(schema)
        return schema

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


def aliased(default: Any, *names: str | tuple[str, *tuple[str | int, ...]], **bounds: Any) -> Any:
    """A field that is read from the first of these names, or paths, that the body has."""
    choices = (name if isinstance(name, str) else AliasPath(*name) for name in names)
    return Field(default, validation_alias=AliasChoices(*choices), **bounds)


def as_prompt(text: Text) -> Prompt:
    return (text,) if isinstance(text, str) else tuple(text)


def _without_half_pairs(body: bytes) -> bytes:
    """JavaScript cuts a long text between the halves of an emoji, and writes what is left as an escape."""
    # Once escaped backslashes have another spelling, each backslash begins an escape.
    whole, n_halves = _HALF_PAIR.subn(rb"\\ufffd", body.replace(b"\\\\", b"\\u005c"))
    return whole if n_halves else body


def _check_counts(body: bytes) -> None:
    """Once parsed, a value or an object takes far more memory and time than the few bytes that spell it."""
    bounds = {b",": (limits.BODY_VALUES, "values"), b"{": (limits.BODY_OBJECTS, "objects")}
    bounds |= {b"[": (limits.BODY_LISTS, "lists")}
    if all(body.count(mark) <= most for mark, (most, _) in bounds.items()):
        return
    counts, is_in_string = dict.fromkeys(bounds, 0), 0
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    for at in range(0, len(unescaped), _COUNTED_BYTES):
        parts = unescaped[at : at + _COUNTED_BYTES].split(b'"')
        structure, is_in_string = b"".join(parts[is_in_string::2]), (is_in_string + len(parts) - 1) % 2
        for mark, (most, what) in bounds.items():
            counts[mark] += structure.count(mark)
            if counts[mark] > most:
                raise RequestError(f"the body passes the limit of {most} JSON {what}")


def _explain(error: ValidationError) -> str:
    # For a field with several types, the type that validated furthest gives the most useful error.
    problem = max(
        error.errors(include_input=False),
        key=lambda problem: (len(problem["loc"]), not problem["type"].endswith("_type")),
    )
    if problem["type"] == "json_invalid" and "recursion limit" in problem["msg"]:
        return "the body is nested beyond the limit of 200 levels"  # the JSON parser sets this limit
    if problem["type"] == "json_invalid":
        return f"the body is not valid JSON: {problem['ctx']['error']}"
    if not problem["loc"]:
        return "the body must be a JSON object"
    path = [str(step) for step in problem["loc"] if not _names_a_type(str(step))]
    return f"'{'.'.join(path)}': {problem['msg'].removeprefix('Value error, ')}"


def _names_a_type(step: str) -> bool:
    scalars = ("str", "int", "float", "bool", "constrained-int", "constrained-float", "constrained-str")
    return "[" in step or step[:1].isupper() or step in scalars
