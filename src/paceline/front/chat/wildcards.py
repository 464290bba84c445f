"""A marker is fixed text, except for these characters, each of which stands for text that varies."""

import re

ID, TYPE, NAME = "\ue000", "\ue001", "\ue002"  # NAME is the tool's, and is filled in before a marker is used
LONGEST = 64
_PATTERNS = {ID: f"[A-Za-z0-9_.:-]{{1,{LONGEST}}}", TYPE: "(?:integer|number|boolean|null|array|object)"}


def has_wildcards(marker: str) -> bool:
    return ID in marker or TYPE in marker


def pattern_of(marker: str) -> str:
    """Returns a regular expression that means the same to Python and to llguidance."""
    escaped = re.sub(r"[^0-9A-Za-z\x80-\U0010ffff]", lambda match: f"\\x{ord(match[0]):02x}", marker)
    return escaped.translate({ord(wildcard): pattern for wildcard, pattern in _PATTERNS.items()})


def matches(marker: str, text: str) -> bool:
    return bool(re.fullmatch(pattern_of(marker), text))


def example_of(marker: str) -> str:
    return marker.replace(ID, "0").replace(TYPE, "number")
