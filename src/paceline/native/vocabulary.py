"""Converting text to tokens and back. Any thread may call these methods."""

import hashlib
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
from llguidance import LLTokenizer
from numpy.typing import NDArray

from paceline.core.errors import NotSupportedError, RequestError
from paceline.core.owners import Owner
from paceline.core.recent import Recent
from paceline.core.requests import Prompt
from paceline.native import binding
from paceline.native.binding import TokenAttribute
from paceline.native.sections import Sections

_SPECIAL = TokenAttribute.CONTROL | TokenAttribute.USER_DEFINED | TokenAttribute.BYTE
_LOOKED_FOR_FIRST = TokenAttribute.CONTROL | TokenAttribute.USER_DEFINED | TokenAttribute.UNKNOWN
_NOT_TEXT = b"\xff"  # how llguidance marks a token that no text in a grammar matches
# libllama takes 80 bytes for each character that it tokenizes, so a long text is cut into runs. No tokenizer
# joins a word to the space after it, so a cut there changes nothing.
_RUN_CHARACTERS = 2**18
_BETWEEN_WORDS = re.compile(r"(?<=\w) (?=\w)")
_LEAST_KEPT_CHARACTERS = 2**12  # A shorter text is tokenized in about a millisecond.
_MOST_KEPT_BYTES, _ENTRY_BYTES = 2**25, 512


class Run(NamedTuple):
    tokens: Sequence[int]
    size: int  # how many characters and ids they stand for


class Vocabulary:
    def __init__(self, handle: binding.Vocabulary) -> None:
        self.handle = handle
        self._pieces: dict[tuple[int, bool], bytes] = {}
        self._kept = Recent[Sequence[int]](_MOST_KEPT_BYTES)  # sections' tokens, by owner and digest
        self.size, self.kind, self.adds_bos = handle.size, handle.kind, handle.adds_bos
        self._n_characters = np.full(self.size, -1, np.int32)  # by token, once it has been asked for
        self.bos_text, self.eos_text = self._special_text(handle.bos), self._special_text(handle.eos)
        self.infill_tokens = {name: token for name, token in handle.infill_tokens() if token >= 0}
        self.suppressed = tuple(handle.suppressed())  # these are never generated

    def tokenize(self, prompt: Prompt, *, add_special: bool, parse_special: bool = True) -> list[int]:
        return [token for run in self.runs(prompt, add_special, parse_special) for token in run.tokens]

    def runs(
        self, prompt: Prompt, add_special: bool, parse_special: bool = True, owner: Owner | None = None
    ) -> Iterator[Run]:
        """Tokenizes a little at a time. Special tokens are added only around text that opens the prompt.

        With an owner, the sections that it has sent lately are not tokenized again.
        """
        for index, part in enumerate(_with_ids_joined(prompt)):
            if isinstance(part, list):
                for extreme in min(part), max(part):
                    self._checked(extreme)
                yield Run(part, len(part))
                continue
            before, after = self._added if add_special and index == 0 else ((), ())
            yield Run(before, 0)
            if owner and parse_special and len(part) >= _LEAST_KEPT_CHARACTERS:
                for section in self._sections.of(part):
                    yield from self._kept_runs(section, owner)
            else:
                yield from self._text_runs(part, parse_special)
            yield Run(after, 0)

    def piece(self, token: int, *, special: bool = True) -> bytes:
        """A token's bytes, which may be part of a character. Control tokens have none unless `special`."""
        if (piece := self._pieces.get((token, special))) is None:
            piece = self._pieces[token, special] = self.handle.piece(self._checked(token), special)
        return piece

    def n_characters(self, tokens: Sequence[int]) -> NDArray[np.int32]:
        """Returns how many characters begin in each token."""
        ids = np.fromiter(tokens, np.intp, len(tokens))
        for token in np.unique(ids[self._n_characters[ids] < 0]).tolist():
            self._n_characters[token] = sum(byte & 0xC0 != 0x80 for byte in self.piece(token))
        return self._n_characters[ids]

    def whole_tokens(self, texts: Iterable[str]) -> frozenset[int]:
        """Returns the token of each text that is exactly one token. Other texts are left out."""
        spellings = (self._encode(text.encode(), False, True) for text in texts)
        return frozenset(tokens[0] for tokens in spellings if len(tokens) == 1)

    @cached_property
    def spells_any_text(self) -> bool:
        """libllama aborts on a character for which a SentencePiece vocabulary has no token or bytes."""
        if self.kind != binding.SENTENCE_PIECE:
            return bool(self.kind)
        return len(self.handle.tokens_with(TokenAttribute.BYTE)) >= 255

    @cached_property
    def pair_marks(self) -> tuple[list[int], list[int], list[int]]:
        """The tokens before, between and after a query and a document that a reranker reads together."""
        handle = self.handle
        end = [handle.eos if handle.eos >= 0 else handle.sep] * handle.adds_eos
        return [handle.bos] * self.adds_bos, end + [handle.sep] * handle.adds_sep, end

    @cached_property
    def ends(self) -> frozenset[int]:
        return frozenset(filter(self.handle.is_end, range(self.size)))

    @cached_property
    def specials(self) -> frozenset[int]:
        """The control tokens, the tokens that the model's makers added, and the tokens for single bytes."""
        return frozenset(self.handle.tokens_with(_SPECIAL))

    @cached_property
    def hidden(self) -> frozenset[int]:
        """The tokens for which `piece` returns no bytes unless `special` is true."""
        return frozenset(token for token, piece in enumerate(self.plain_pieces) if not piece)

    @cached_property
    def plain_pieces(self) -> Sequence[bytes]:
        return [self.handle.piece(token, False) for token in range(self.size)]

    @cached_property
    def for_grammars(self) -> LLTokenizer:
        """llguidance's tokenizer, in which a control token matches its text. Building it takes about 1 s."""
        pieces = list(self.plain_pieces)
        for token in self.hidden:
            pieces[token] = self.piece(token) or _NOT_TEXT + b"<%d>" % token
        for token in self.ends:
            pieces[token] = _NOT_TEXT + self.piece(token)
        address, tokenize = self.handle.addresses()
        try:
            return LLTokenizer.from_llamacpp(  # type: ignore[attr-defined, no-any-return]
                tokens=pieces,
                vocab_ptr=address,
                tokenize_fptr=tokenize,
                eos_token=sorted(self.ends),
            )
        except ValueError as error:
            raise NotSupportedError(f"grammars do not work with this model's tokenizer: {error}") from None

    @cached_property
    def _added(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before and after a text. WordPiece has both, whatever its file says."""
        added = self._encode(b"", True, True)
        n_before = self.adds_bos or self.kind == binding.WORD_PIECE
        return added[:n_before], added[n_before:]

    @cached_property
    def _sections(self) -> Sections:
        texts = {token: self.handle.text(token) for token in self.handle.tokens_with(_LOOKED_FOR_FIRST)}
        # One that takes the white space before it would change the end of the section before.
        stripping = set(self.handle.tokens_with(TokenAttribute.STRIPS_LEFT))
        marks = [
            text for token, text in texts.items() if self.handle.is_end(token) and token not in stripping
        ]
        return Sections(marks, texts.values())

    def _kept_runs(self, section: str, owner: Owner) -> Iterator[Run]:
        key = owner, hashlib.sha256(section.encode()).digest()
        if (kept := self._kept.get(key)) is not None:
            yield Run(kept, len(section))
            return
        tokens = array("i")
        for run in self._text_runs(section, parse_special=True):
            yield run
            tokens.extend(run.tokens)
        if (n_bytes := _ENTRY_BYTES + tokens.itemsize * len(tokens)) <= _MOST_KEPT_BYTES // 4:
            self._kept.put(key, tokens, n_bytes)

    def _text_runs(self, text: str, parse_special: bool) -> Iterable[Run]:
        if len(text) > 2 * _RUN_CHARACTERS:
            return self._long_text(text, parse_special)
        return [Run(self._encode(text.encode(), False, parse_special), len(text))]

    def _long_text(self, text: str, parse_special: bool) -> Iterator[Run]:
        """Each run is tokenized after the character before it, or some tokenizers would put a space first."""
        start = 0
        while start < len(text):
            end = start + 2 * _RUN_CHARACTERS
            cut = _BETWEEN_WORDS.search(text, start + _RUN_CHARACTERS, end)
            before, own = text[start - 1 : start].encode(), text[start : cut.start() if cut else end]
            lead, tokens = (
                self._encode(one, False, parse_special) for one in (before, before + own.encode())
            )
            is_apart = tokens[: len(lead)] == lead
            yield Run(
                tokens[len(lead) :] if is_apart else self._encode(own.encode(), False, parse_special),
                len(own),
            )
            start += len(own)

    def _encode(self, text: bytes, add_special: bool, parse_special: bool) -> list[int]:
        return self.handle.tokenize(text, add_special, parse_special)

    def _checked(self, token: int) -> int:
        """Refuses an id outside the vocabulary, on which libllama would abort."""
        if not 0 <= token < self.size:
            raise RequestError(f"token {token} is not in the vocabulary, whose ids are 0 to {self.size - 1}")
        return token

    def _special_text(self, token: int) -> str:
        return self.piece(token).decode(errors="replace") if token >= 0 else ""


def _with_ids_joined(prompt: Prompt) -> Iterator[str | list[int]]:
    for kind, alike in groupby(prompt, type):
        if issubclass(kind, str):
            yield from cast(Iterator[str], alike)
        else:
            yield list(cast(Iterator[int], alike))
