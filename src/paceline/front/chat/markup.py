"""Comparing what a template renders, without cutting through one of its tokens or words."""

import re
from itertools import accumulate

TOKEN = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+]|\uff5cDSML\uff5c")  # text that may be a control token
_UNIT = re.compile(rf"{TOKEN.pattern}|[A-Za-z_]+|[0-9]+|.", re.DOTALL)


def tokens_in(*texts: str) -> tuple[str, ...]:
    """Returns the parts of these markers that a vocabulary may have a control token for."""
    return tuple(dict.fromkeys(token for text in texts for token in TOKEN.findall(text)))


def units(text: str) -> list[str]:
    return _UNIT.findall(text)


def prefixes(text: str) -> list[str]:
    """Returns each start of the text that ends with a unit, shortest first."""
    return list(accumulate(units(text)))


def common_start(one: str, other: str) -> str:
    shared = ""
    for mine, theirs in zip(units(one), units(other), strict=False):
        if mine != theirs:
            break
        shared += mine
    return shared


def beyond(text: str, other: str) -> str:
    """Returns the text from where it first differs from the other."""
    return text.removeprefix(common_start(text, other))
