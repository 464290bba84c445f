"""Prompt files: plain text with one prompt on a line, or JSON lines."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from paceline.core.errors import UsageError

_Prompt = TypeVar("_Prompt")


def read_prompts(path: Path) -> list[str]:
    """A `.jsonl` line is an object with `prompt`, or with Spec-Bench's `turns` (the first is used)."""
    return [text for text, _ in read_categories(path)]


def read_categories(path: Path) -> list[tuple[str, str]]:
    """Returns each prompt with its `category`, which may be empty."""
    lines = read_lines(path)
    if not lines:
        raise UsageError(f"{path} has no prompts")
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return [_from_json(line, f"{path}, line {number}") for number, line in lines]
    return [(line, "") for _, line in lines]


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Returns each line that is not blank, with its number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (see byte {error.start}): save it as UTF-8") from None
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def json_of(line: str, where: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not JSON: {error}") from None


def evenly_spaced(prompts: Sequence[_Prompt], count: int) -> list[_Prompt]:
    """Picks prompts from all over the list, since a file sorted by category starts with only one kind."""
    count = min(count, len(prompts))
    return [prompts[index * len(prompts) // count] for index in range(count)]


def spread_out(prompts: Sequence[str]) -> list[str]:
    """Returns each prompt once, in an order whose first few are always spread over the whole list."""
    distinct = list(dict.fromkeys(prompts))
    return [distinct[at] for at in sorted(range(len(distinct)), key=lambda at: f"{at:032b}"[::-1])]


def _from_json(line: str, where: str) -> tuple[str, str]:
    record = json_of(line, where)
    match record:
        case {"prompt": str(prompt)} | {"turns": [str(prompt), *_]}:
            if re.search("[\ud800-\udfff]", prompt):
                raise UsageError(f"{where} has half of a character: a lone \\ud800 to \\udfff")
            return prompt, str(record.get("category") or "")
    raise UsageError(f"{where} needs text in 'prompt', or a list of texts in 'turns'")
