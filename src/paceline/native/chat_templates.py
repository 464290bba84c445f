"""libllama's own chat templates, which need no Jinja."""

import ctypes
from collections.abc import Sequence

import llama_cpp

from paceline.core.errors import RequestError


def template_names() -> list[str]:
    names = (ctypes.c_char_p * llama_cpp.llama_chat_builtin_templates(None, 0))()
    llama_cpp.llama_chat_builtin_templates(names, len(names))
    return [name.decode() for name in names]


def apply_template(template: str, messages: Sequence[tuple[str, str]], *, opens: bool) -> str | None:
    """Renders (role, content) pairs, or returns None if libllama does not recognise `template`.

    `template` is the name of one of libllama's templates, or Jinja source that resembles one.
    With `opens`, the prompt ends by opening the assistant's turn.
    """
    if any("\0" in text for message in messages for text in message):
        raise RequestError("libllama's templates cannot take a message that holds a NUL character")
    chat = (llama_cpp.llama_chat_message * len(messages))(*((r.encode(), c.encode()) for r, c in messages))
    arguments = template.encode(), chat, len(chat), opens
    size = llama_cpp.llama_chat_apply_template(*arguments, None, 0)
    if size < 0:
        return None
    text = ctypes.create_string_buffer(size)
    llama_cpp.llama_chat_apply_template(*arguments, text, size)
    return text.raw.decode()
