"""A twin's vocabulary: a made-up one that needs no file, or Qwen's from llama.cpp's source, for chats."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gguf import GGUFReader, TokenType
from gguf.vocab import bytes_to_unicode

from llama.source import pinned_source

N_VOCAB, EOS = 248_320, 257
COMMON_TOKENS = range(300, 80_000)  # A twin's answers stay below the end of this range.
_N_LATE_SPECIALS = 32
_MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")


class Vocabulary(NamedTuple):
    tokens: list[str]
    types: list[int]
    merges: list[str]
    eos: int
    likely: Sequence[int]  # the tokens that the twin writes
    template: str = ""
    opening: tuple[int, int] | None = None  # a token, and the one that always follows it


def made_up(size: int = N_VOCAB) -> Vocabulary:
    """No text gives these tokens, so such a twin is sent their ids. The last ones are special."""
    characters = bytes_to_unicode()
    tokens = [*(characters[byte] for byte in range(256)), "ab", "<|endoftext|>"]
    tokens += [f"\u0120w{index}" for index in range(len(tokens), size)]
    specials = {EOS, *range(size - _N_LATE_SPECIALS, size)}
    types = [(TokenType.CONTROL if at in specials else TokenType.NORMAL).value for at in range(size)]
    return Vocabulary(tokens, types, ["a b"], EOS, range(EOS + 1, min(COMMON_TOKENS.stop, size // 2)))


def qwen() -> Vocabulary:
    """Qwen2's tokenizer, padded to Qwen3.5's size, with Qwen3.5's markers and template.

    A reply that is sent back must give the tokens that were written, as a real model's does. So the twin
    writes whole words, and the first has no space before it for the template to trim.
    """
    folder = pinned_source() / "models"
    fields = GGUFReader(folder / "ggml-vocab-qwen2.gguf").fields
    tokens, types, merges = (
        fields[f"tokenizer.ggml.{name}"].contents() for name in ("tokens", "token_type", "merges")
    )
    eos = tokens.index("<|im_end|>")  # Only padding follows it.
    padding = range(eos + 1 + len(_MARKERS), N_VOCAB)
    tokens[eos + 1 :] = [*_MARKERS, *(f"[PAD{index}]" for index in padding)]
    types[eos + 1 :] = [TokenType.USER_DEFINED.value] * len(_MARKERS) + [TokenType.UNUSED.value] * len(
        padding
    )
    words = [at for at in COMMON_TOKENS if re.fullmatch("\u0120[A-Za-z]+", tokens[at])]
    template = (folder / "templates" / "Qwen3.5-4B.jinja").read_text()
    opening = tokens.index(bytes_to_unicode()[ord("\n")]), tokens.index("The")
    return Vocabulary(tokens, types, merges, eos, words, template, opening)
