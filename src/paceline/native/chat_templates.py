"""libllama's own chat templates, which need no Jinja."""

from collections.abc import Sequence

from paceline.core.errors import RequestError
from paceline.native import binding


def template_names() -> list[str]:
    return binding.template_names()


def apply_template(template: str, messages: Sequence[tuple[str, str]], *, opens: bool) -> str | None:
    """Renders (role, content) pairs, or returns None if libllama does not recognise `template`.

    `template` is the name of one of libllama's templates, or Jinja source that resembles one.
    With `opens`, the prompt ends by opening the assistant's turn.
    """
    if any("\0" in text for message in messages for text in message):
        raise RequestError("libllama's templates cannot take a message that holds a NUL character")
    return binding.apply_template(template, messages, opens)
