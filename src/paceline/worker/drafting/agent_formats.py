"""The forms that one text takes between an agent and a model: plain, with line numbers, or in a JSON string.

They are recognised by their look alone. A mistake costs only a draft that is rejected.
"""

import json
import re

# As in `cat -n` ("  12\t"), `grep -n` ("12:", "12-", "a/b.py:12:"), and the agents' own tools ("12→", "12: ",
# "L12: ", "00012| ", "12 | ").
_NUMBER = r"\n(?: *+L?\d++(?:[\t:|-]|→| \|)|[\w./-]++:\d++:)".encode()
_NUMBERED_LINES = re.compile(rb"(?:%b.*+){2,}" % _NUMBER)
_NUMBER_ALONE, _NUMBER_AND_SPACE = re.compile(_NUMBER), re.compile(_NUMBER + rb" ?")
_INDENT = re.compile(_NUMBER + rb"(?<=[:|-])( *+)[^\n]")
_INDENT_SAMPLE_BYTES = 1000

_ESCAPES = {b'"': rb"\"", b"\n": rb"\n", b"\t": rb"\t", b"\r": rb"\r"}
_UNICODE_ESCAPES = re.compile(rb"\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*")
_SIGN_OF_A_STRING = re.compile(rb'\\[n"]|": ?"')
_FEWEST_BREAKS = 2  # in a string that holds a file; source code has many a string with one


def unwrapped(text: bytes) -> bytes:
    """Returns the parts of `text` that are in JSON strings or have line numbers, as plain text."""
    strings = b"\n".join(
        _unescaped(line) for line in text.split(b"\n") if line.count(rb"\n") >= _FEWEST_BREAKS
    )
    listings = b"".join(map(_without_numbers, _NUMBERED_LINES.findall(text)))
    return _NUMBERED_LINES.sub(lambda lines: _without_numbers(lines[0]), strings) + listings


def escaped(text: bytes) -> bytes:
    """Returns `text` as a model writes it within a JSON string. It may begin or end within a character."""
    text = text.replace(b"\\", rb"\\")
    for plain, escape in _ESCAPES.items():
        text = text.replace(plain, escape)
    return text


def may_be_in_string(text: bytes) -> bool:
    """Whether the last line has an escape, or opens a value of a JSON object."""
    return bool(_SIGN_OF_A_STRING.search(text, text.rfind(b"\n") + 1))


def _without_numbers(lines: bytes) -> bytes:
    """Code is indented by even amounts. So if the least indent is odd, one space belongs to the numbers."""
    indent = min(map(len, _INDENT.findall(lines, 0, _INDENT_SAMPLE_BYTES)), default=0)
    return (_NUMBER_AND_SPACE if indent % 2 else _NUMBER_ALONE).sub(b"\n", lines) + b"\n"


def _unescaped(text: bytes) -> bytes:
    text = text.replace(rb"\\", b"\xff")  # UTF-8 never has this byte
    for plain, escape in _ESCAPES.items():
        text = text.replace(escape, plain)
    text = _UNICODE_ESCAPES.sub(lambda run: json.loads(b'"%b"' % run[0]).encode(errors="replace"), text)
    return text.replace(b"\xff", b"\\")
