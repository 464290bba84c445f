"""Checking a finished value against the whole of its schema, of which a grammar may enforce only a part.

A client's pattern can take for ever, so this belongs in a process that is bounded in time.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

import regex
from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import UnknownType
from llguidance import LLMatcher, LLTokenizer

from paceline.core.schemas.references import bundled
from paceline.core.schemas.validity import draft_of

Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError] | None]

_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    UnknownType,
    re.error,
    regex.error,
)
_END_OF_TEXT = regex.compile(r"(?:\\.|\[(?:\\.|[^\]])*\])(*SKIP)(*FAIL)|\$")


def breach_of(text: str, schema: Mapping[str, Any]) -> str:
    """Says how the JSON at the start of the text breaks the schema. The result is empty if it does not."""
    try:
        value, _ = json.JSONDecoder(parse_constant=int).raw_decode(text.lstrip())
    except ValueError:
        return "it is not whole JSON"
    draft = draft_of(schema) or Draft202012Validator
    keywords = {"dependencies": Draft7Validator.VALIDATORS["dependencies"], **draft.VALIDATORS, **_OWN}
    checker = validators.extend(draft, {name: _lenient(check) for name, check in keywords.items()})  # type: ignore[no-untyped-call]
    error = next(checker(bundled(schema, warn=len)).iter_errors(value), None)
    return f"at {error.json_path:.200}, {error.message[-300:]} ({error.validator})" if error else ""


def _lenient(check: Keyword) -> Keyword:
    """A keyword that is malformed, as some of tools' are, constrains nothing."""

    def checked(*arguments: Any) -> Iterator[ValidationError]:
        with suppress(*_MALFORMED):
            yield from check(*arguments) or ()

    return checked


def _pattern(_checker: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    r"""Python's own module lacks `\p`, and lets `$` match before a last line break."""
    if isinstance(value, str) and not regex.search(_END_OF_TEXT.sub(r"\\Z", pattern), value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _multiple_of(_checker: Any, step: float, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """In binary, 19.99 is no multiple of 0.01."""
    if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _format(_checker: Any, name: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """The grammars' library judges, so that what a grammar wrote always passes."""
    if isinstance(value, str):
        grammar = LLMatcher.grammar_from_json_schema({"type": "string", "format": name})
        matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
        written = list(json.dumps(value, ensure_ascii=False).encode())
        if not matcher.is_error() and not (matcher.consume_tokens(written) and matcher.is_accepting()):
            yield ValidationError(f"{value!r} is not a {name}")


_OWN: dict[str, Keyword] = {"pattern": _pattern, "multipleOf": _multiple_of, "format": _format}
