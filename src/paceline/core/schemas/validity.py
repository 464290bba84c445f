"""Telling a schema that is wrong from one that is only beyond a grammar."""

from collections.abc import Mapping
from typing import Any

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator
from jsonschema.exceptions import best_match

from paceline.core.errors import RequestError

_DRAFTS = Draft202012Validator, Draft7Validator, Draft4Validator


def draft_of(schema: Mapping[str, Any]) -> Any:
    """Returns the standard's latest draft that accepts the schema. Clients seldom say which they mean."""
    return next((draft for draft in _DRAFTS if draft(draft.META_SCHEMA).is_valid(schema)), None)


def require_valid(schema: Any) -> None:
    if not draft_of(schema):
        error = best_match(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(schema))
        raise RequestError(f"the schema is not valid: at {error.json_path:.200}, {error.message:.200}")
