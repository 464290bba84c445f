"""Writing a grammar in llguidance's lark."""

import json
from collections.abc import Iterable, Sequence

from paceline.front.chat.wildcards import has_wildcards, pattern_of

ANY_TEXT = "/(?s:.*)/"
_KEY = r"""/[^\s<>"'=:,{}()\[\]\/][^<>"\n]*/"""
_MOST_TRACKED = 63  # A rule's parameter has one more bit, which says that some member has come.


def literal(text: str) -> str:
    if has_wildcards(text):
        return f"/{pattern_of(text)}/"
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") if text else ""


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


class Lark:
    """Builds a grammar. Each method that adds a rule returns the text by which other rules refer to it."""

    def __init__(self) -> None:
        self.unenforced: list[str] = []  # Whoever writes rules for a schema adds what those leave out.
        self._rules: list[str] = []
        self._names: dict[tuple[str, str], str] = {}

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])

    def rule(self, body: str, attributes: str = "") -> str:
        if (body, attributes) not in self._names:
            name = self._names[body, attributes] = f"r{len(self._rules)}"
            self._rules.append(f"{name}{attributes}: {body}")
        return self._names[body, attributes]

    def named(self, name: str, body: str) -> str:
        """Adds a rule under a given name, so that it can refer to itself."""
        if (rule := f"{name}: {body}") not in self._rules:
            self._rules.append(rule)
        return name

    def json(self, schema: object) -> str:
        return self.rule(f"%json {json.dumps(schema)}")

    def text_ending(self, marker: str) -> str:
        """Adds a rule for any text up to and including the first `marker`."""
        return self.rule(f"{ANY_TEXT} {literal(marker)}", "[lazy]")

    def other_key(self, before: str, listed: Iterable[str], after: str) -> str:
        """Adds one lexeme for a key that is not listed, with the markers around it."""
        excluded = [*filter(None, map(literal, listed)), f"{ANY_TEXT} {literal(after[0])} {ANY_TEXT}"]
        return self.lexeme(f"{literal(before)} ({_KEY} & ~{either(excluded)}) {literal(after)}")

    def lexeme(self, body: str) -> str:
        """Unlike a rule, a lexeme may use `&` and `~`."""
        if (body, "lexeme") not in self._names:
            name = self._names[body, "lexeme"] = f"L{len(self._rules)}"
            self._rules.append(f"{name}: {body}")
        return self._names[body, "lexeme"]

    def members(self, required: Sequence[str], optional: Sequence[str], other: str, comma: str) -> str:
        """Adds a rule that takes each member at most once, in any order, and `other` any number of times.

        Members after the 63rd are not tracked, so they may be left out or repeated.
        """
        name, members = f"r{len(self._rules)}", [*required, *optional, *filter(None, [other])]
        if len(required) > _MOST_TRACKED:
            self.unenforced.append("required")
        n_required = min(len(required), _MOST_TRACKED)
        options = [f'"" %if is_ones([0:{n_required}])' if required else '""']
        for bit, member in enumerate(members):
            state, condition = f"set_bit({_MOST_TRACKED})", "true"
            if bit < min(_MOST_TRACKED, len(required) + len(optional)):
                state, condition = f"set_bit({bit})", f"bit_clear({bit})"
            if comma:
                options.append(f"{member} {name}::{state} %if is_zeros(_)")
                condition = f"and({condition}, not(is_zeros(_)))"
            options.append(f"{comma} {member} {name}::{state} %if {condition}")
        if not members:
            return ""
        self._rules.append(f"{name}::_ : " + "\n | ".join(options))
        return f"{name}::0x0"
