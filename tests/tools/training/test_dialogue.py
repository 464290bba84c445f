"""A model's template is run in the sandbox for training too."""

import asyncio

import pytest

from paceline.core.errors import RequestError
from paceline.front.chat.template import CHATML, Template
from paceline.tools.training.dialogue import text_between_turns


def test_the_text_between_turns_is_the_templates():
    opening, *_, closing = asyncio.run(text_between_turns(Template(CHATML)))
    assert (opening, closing) == ("<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n")


def test_a_template_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr("paceline.front.chat.sandbox.MOST_SECONDS", 1)
    endless = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(RequestError, match="did not finish"):
        asyncio.run(text_between_turns(Template(endless)))
