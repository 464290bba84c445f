import asyncio
import os
import signal
from contextlib import aclosing
from functools import partial

import psutil
import pytest

from paceline.core.errors import ModelError, RequestError
from paceline.front.chat import sandbox
from paceline.front.chat.template import CHATML, Template

MESSAGES = [{"role": "user", "content": "<é>"}]


def rendered(source, **variables):
    return Template(source, "<s>", "</s>").render(MESSAGES, (), variables)


def test_a_model_without_a_template_gets_chatml():
    expected = "<|im_start|>user\n<é><|im_end|>\n<|im_start|>assistant\n"
    assert rendered(CHATML, add_generation_prompt=True) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "<é>"}'),
        ("  {% for m in messages %}\n{{ m.role }}{% break %}{% endfor %}", "user"),
        ("{% generation %}{{ eos_token }}{% endgeneration %}", "</s>"),
        ("{{ strftime_now('%Y') | length }}", "4"),
        ("{{ messages[0].name is defined }} {{ messages[0].get('role') }}", "False user"),
        ("{% set own = {'keys': 1} %}{{ own.keys() | first }}", "keys"),
        ("{% set ns = namespace(a=1) %}{{ ns.a }} {{ ns.b is defined }}", "1 False"),
    ],
)
def test_what_real_templates_use(template, expected):
    assert rendered(template) == expected


def test_failures_name_their_cause():
    with pytest.raises(RequestError, match="roles must alternate"):
        rendered("{{ raise_exception('roles must alternate') }}")
    for value in ("messages", "m", "loop", "namespace()"):
        with pytest.raises(RequestError, match="unsafe"):
            rendered("{% for m in messages %}{{ " + value + ".__class__.__mro__ }}{% endfor %}")
    with pytest.raises(ModelError, match="not valid Jinja"):
        rendered("{% if %}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "{% set r = range(99999) %}" + "{% for _ in r %}" * 3 + "{% endfor %}" * 3,
            "did not finish within 2 s",
        ),
        ("{{ 'x' * 2**31 }}", "ran out of memory"),
        ("{{ messages[0].role * 2**24 }}", "a prompt of over"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
    ],
)
def test_a_template_without_an_end_costs_only_its_own_request(source, message, monkeypatch):
    async def both():
        async with aclosing(sandbox.Sandbox()) as box:
            with pytest.raises(RequestError, match=message):
                await box.run(partial(Template(source).render, MESSAGES))
            return await box.run(partial(Template("{{ messages[0].role }}").render, MESSAGES))

    monkeypatch.setattr(sandbox, "MOST_SECONDS", 2)
    assert asyncio.run(both()) == "user"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_process_that_was_lost_while_idle_costs_no_request(fault, monkeypatch):
    async def both():
        async with aclosing(sandbox.Sandbox()) as box:
            os.kill(first := await box.run(os.getpid), fault)
            return await box.run(os.getpid) != first

    monkeypatch.setattr(sandbox, "MOST_SECONDS", 1)
    assert asyncio.run(both())


def test_the_sandbox_inherits_no_secret(monkeypatch):
    async def environment():
        async with aclosing(sandbox.Sandbox()) as box:
            return psutil.Process(await box.run(os.getpid)).environ()

    for name in ("HF_TOKEN", "LLAMA_API_KEY", "ANY_OTHER_PROGRAMS_PASSWORD"):
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    inherited = asyncio.run(environment())
    assert (inherited["TZ"], "hush" in inherited.values()) == ("Asia/Tokyo", False)
