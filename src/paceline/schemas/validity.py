"""Telling a schema that is wrong from one that is only beyond a grammar."""

from typing import Any

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator
from jsonschema.exceptions import best_match

from paceline.core.errors import RequestError


def require_valid(schema: Any) -> None:
    """Raises unless some draft of the standard accepts the schema. Clients seldom say which they mean."""
    drafts = Draft202012Validator, Draft7Validator, Draft4Validator
    errors = [best_match(draft(draft.META_SCHEMA).iter_errors(schema)) for draft in drafts]
    if all(errors):
        error = errors[0]
        raise RequestError(f"the schema is not valid: at {error.json_path:.200}, {error.message:.200}")
