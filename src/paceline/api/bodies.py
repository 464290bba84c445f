"""Reading request bodies."""

import codecs
from typing import Any, Self

from fastapi import Request
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
    model_validator,
)

from paceline.core.errors import RequestError
from paceline.core.requests import Prompt

Text = str | list[str | StrictInt]  # text, or a mix of text and token ids


class Body(BaseModel):
    """As in llama-server, an unknown field is ignored and null is the same as absent."""

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")

    @classmethod
    async def read(cls, request: Request) -> Self:
        """Parses the body as JSON whatever its content type, since curl's default labels it a form."""
        try:
            return cls.model_validate_json((await request.body()).removeprefix(codecs.BOM_UTF8))
        except ValidationError as error:
            raise RequestError(_explain(error)) from None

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


def _explain(error: ValidationError) -> str:
    # For a field with several types, the type that validated furthest gives the most useful error.
    problem = max(
        error.errors(), key=lambda problem: (len(problem["loc"]), not problem["type"].endswith("_type"))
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
