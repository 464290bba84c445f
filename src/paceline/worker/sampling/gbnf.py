"""Converting a GBNF grammar to llguidance's lark.

llguidance's lexer is greedy, and GBNF has no lexer. So a grammar without recursion becomes one lexeme, which
is quick, and any other has a lexeme for each character. The converter that comes with llguidance makes a
lexeme of each rule that it can, and then `word "ing"` matches nothing.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NoReturn

from paceline.core.errors import RequestError
from paceline.native.vocabulary import Vocabulary

Item = Callable[[bool], str]  # returns the item's lark, given whether the whole grammar is one lexeme

_SPACE = re.compile(r"(?:[ \t]|#[^\r\n]*)*")
_LINES = re.compile(r"(?:[ \t\r\n]|#[^\r\n]*)*")
_BAR = _LINES.pattern + r"+\|"  # It may begin a line.
_NAME = r"[\w-]+"
_CHARACTER = r'\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\[trn\\"\[\]-]|[^\\]'
_REPEAT = r"[*+?]|\{\s*(\d+)\s*(,\s*(\d*)\s*)?\}"
_DEEPEST_LEXEME = 100  # the most levels of nested rules in one lexeme, since llguidance recurses over them


def to_lark(source: str, vocabulary: Vocabulary) -> str:
    return _Reader(source.removeprefix("\ufeff"), vocabulary).lark()


@dataclass(frozen=True)
class _Use:
    """The item that stands for a rule."""

    rule: int

    def __call__(self, whole: bool) -> str:
        return _rule_name(self.rule, whole)


class _Reader:
    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self._source, self._at, self._vocabulary = source, 0, vocabulary
        self._numbers = {"root": 0}  # a group is a rule too, named by its place
        self._bodies: dict[int, list[list[Item]]] = {}
        self._uses: dict[int, Counter[int]] = {}
        self._names_tokens = False

    def lark(self) -> str:
        self._skip(_LINES)
        while self._at < len(self._source):
            name = self._expect(_NAME, "a rule's name")
            self._skip(_SPACE)
            self._expect("::=", "'::='")
            self._read_body(self._number(name), _SPACE)
            self._expect(r"[\r\n]|\Z", "the end of the rule")
            self._skip(_LINES)
        if missing := [name for name, number in self._numbers.items() if number not in self._bodies]:
            raise RequestError(f"the grammar has no rule {missing[0]!r}")
        for number in self._bodies:
            self._make_loop(number)
        whole = self._is_one_lexeme()
        lines = [f"start: {_rule_name(0, whole)}"]
        for number, body in self._bodies.items():
            lines.append(f"{_rule_name(number, whole)}: {_either(body, whole)}")
        return "\n".join(lines)

    def _make_loop(self, rule: int) -> None:
        """Rewrites `a ::= x a | y` as `x* y`, whose cost for a token does not grow with the text."""
        loops, exits = [], []
        for option in self._bodies[rule]:
            if len(option) > 1 and option[-1] == _Use(rule):
                loops.append(option[:-1])
            else:
                exits.append(option)
        if loops and exits:
            self._bodies[rule] = [[lambda whole: f"({_either(loops, whole)})* ({_either(exits, whole)})"]]
            self._uses[rule] -= Counter({rule: len(loops)})

    def _is_one_lexeme(self) -> bool:
        depths: dict[int, int] = {}
        try:
            for rule in TopologicalSorter(self._uses).static_order():
                depths[rule] = 1 + max((depths[used] for used in self._uses[rule]), default=0)
        except CycleError:
            return False
        return not self._names_tokens and max(depths.values()) <= _DEEPEST_LEXEME

    def _read_body(self, rule: int, space: re.Pattern[str]) -> None:
        self._bodies[rule], self._uses[rule] = [], Counter()
        while not self._bodies[rule] or self._take(_BAR):
            self._skip(_LINES)
            self._bodies[rule].append([])
            option = self._bodies[rule][-1]
            while item := self._read_item(rule):
                self._skip(space)
                while repeat := self._take(_REPEAT):
                    item = self._repeated(item, repeat)
                    self._skip(space)
                option.append(item)

    def _read_item(self, rule: int) -> Item | None:
        if self._take('"'):
            text = ""
            while not self._take('"'):
                text += self._read_character("a closing quote")
            return lambda whole: " ".join(_literal(part) for part in ([text] if whole else text or [""]))
        opening = self._take(r"\[\^?")
        if opening:
            members = opening[0]
            while not self._take(r"\]"):
                members += self._read_member()
                members += f"-{self._read_member()}" if self._take(r"-(?!\])") else ""
            return lambda _: f"/{members}]/"
        if self._take(r"\."):
            return lambda _: "/(?s:.)/"
        token = self._take(r"(!?)(<\[([\d,-]+)\]>|<[^>]*>)")
        if token:
            self._names_tokens = True
            tokens = f"<[{'^' * len(token[1])}{token[3] or self._token_id(token[2])}]>"
            return lambda _: tokens
        if self._take(r"\("):
            used = self._number(f"({self._at}")
            self._read_body(used, _LINES)
            self._expect(r"\)", "')'")
        else:
            name = self._take(_NAME)
            if not name:
                return None
            used = self._number(name[0])
        self._uses[rule][used] += 1
        return _Use(used)

    def _repeated(self, item: Item, repeat: re.Match[str]) -> Item:
        counts = repeat[0]
        if repeat[1]:
            least, most = int(repeat[1]), repeat[3] if repeat[2] else repeat[1]
            if most and int(most) < least:
                self._fail("a repetition whose second count is at least its first")
            if most and not int(most):
                return lambda _: '""'
            counts = f"{{{least},{most}}}"
        return lambda whole: f"({item(whole)}){counts}"

    def _read_member(self) -> str:
        return f"\\x{{{ord(self._read_character('a closing bracket')):x}}}"

    def _read_character(self, closing: str) -> str:
        written = self._expect(_CHARACTER, f"a character, a known escape or {closing}")
        if len(written) <= 2:
            return {r"\t": "\t", r"\r": "\r", r"\n": "\n"}.get(written, written[-1])
        return chr(min(int(written[2:], 16), 0x10FFFF))

    def _token_id(self, text: str) -> int:
        if not (tokens := self._vocabulary.whole_tokens([text])):
            raise RequestError(f"the grammar names {text} as a token, and this model has no such token")
        return min(tokens)

    def _number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers))

    def _skip(self, space: re.Pattern[str]) -> None:
        self._take(space)

    def _take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self._source, self._at):
            self._at = match.end()
        return match

    def _expect(self, pattern: str, what: str) -> str:
        match = self._take(pattern)
        return match[0] if match else self._fail(what)

    def _fail(self, expected: str) -> NoReturn:
        line, rest = self._source.count("\n", 0, self._at) + 1, self._source[self._at : self._at + 20]
        raise RequestError(
            f"line {line} of the grammar needs {expected} at {repr(rest) if rest else 'its end'}"
        )


def _either(options: list[list[Item]], whole: bool) -> str:
    return " | ".join(" ".join(item(whole) for item in option) or '""' for option in options)


def _rule_name(number: int, whole: bool) -> str:
    return f"R{number}" if whole else f"r{number}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
