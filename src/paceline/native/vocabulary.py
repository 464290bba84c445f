"""Text to tokens and back. Safe to call from any thread."""

import ctypes

import llama_cpp

from paceline.core.errors import RequestError
from paceline.core.requests import Prompt

_SPECIAL = (
    llama_cpp.LLAMA_TOKEN_ATTR_CONTROL
    | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
    | llama_cpp.LLAMA_TOKEN_ATTR_BYTE
)


class Vocabulary:
    def __init__(self, handle: int) -> None:
        self._handle = handle
        self.size: int = llama_cpp.llama_vocab_n_tokens(handle)
        self.kind: int = llama_cpp.llama_vocab_type(handle)
        self.adds_bos: bool = llama_cpp.llama_vocab_get_add_bos(handle)
        self.bos_text = self._special_text(llama_cpp.llama_vocab_bos(handle))
        self.eos_text = self._special_text(llama_cpp.llama_vocab_eos(handle))
        self.ends = frozenset(t for t in range(self.size) if llama_cpp.llama_vocab_is_eog(handle, t))
        count = ctypes.c_int32()
        suppressed = llama_cpp.llama_vocab_get_suppress_tokens(handle, ctypes.byref(count))
        self.suppressed: tuple[int, ...] = tuple(suppressed[: count.value])  # never to be generated

    def tokenize(self, prompt: Prompt, *, add_special: bool, parse_special: bool = True) -> list[int]:
        """Special tokens are added only around text that opens the prompt."""
        tokens: list[int] = []
        for index, part in enumerate(prompt):
            if isinstance(part, int):
                tokens.append(self._checked(part))
            else:
                tokens += self._encode(part.encode(), add_special and index == 0, parse_special)
        return tokens

    def piece(self, token: int, *, special: bool = True) -> bytes:
        """A token's bytes, which may be part of a character. Control tokens have none unless `special`."""
        size = 32
        while True:
            buffer = ctypes.create_string_buffer(size)
            length = llama_cpp.llama_token_to_piece(
                self._handle, self._checked(token), buffer, size, 0, special
            )
            if length >= 0:
                return buffer.raw[:length]
            size = -length

    def is_special(self, token: int) -> bool:
        """A control token, one that the model's makers added, or a single byte."""
        return bool(llama_cpp.llama_vocab_get_attr(self._handle, self._checked(token)) & _SPECIAL)

    def _encode(self, text: bytes, add_special: bool, parse_special: bool) -> list[int]:
        size = len(text) + 4
        while True:
            tokens = (ctypes.c_int32 * size)()
            count = llama_cpp.llama_tokenize(
                self._handle, text, len(text), tokens, size, add_special, parse_special
            )
            if count >= 0:
                return tokens[:count]
            size = -count

    def _checked(self, token: int) -> int:
        """libllama aborts on an id that it does not have."""
        if not 0 <= token < self.size:
            raise RequestError(f"token {token} is not in the vocabulary, whose ids are 0 to {self.size - 1}")
        return token

    def _special_text(self, token: int) -> str:
        return self.piece(token).decode(errors="replace") if token >= 0 else ""
