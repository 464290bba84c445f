from types import SimpleNamespace

import pytest

from paceline.chat.template import render
from paceline.core.errors import ModelError, RequestError

MESSAGES = [{"role": "user", "content": "<é>"}]


def rendered(template, adds_bos=False, **variables):
    model = SimpleNamespace(chat_template=template, bos_text="<s>", eos_text="</s>", adds_bos=adds_bos)
    return render(model, MESSAGES, variables)


def test_a_model_without_a_template_gets_chatml():
    expected = "<|im_start|>user\n<é><|im_end|>\n<|im_start|>assistant\n"
    assert rendered(None, add_generation_prompt=True) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "<é>"}'),
        ("  {% for m in messages %}\n{{ m.role }}{% break %}{% endfor %}", "user"),
        ("{% generation %}{{ eos_token }}{% endgeneration %}", "</s>"),
        ("{{ strftime_now('%Y') | length }}", "4"),
    ],
)
def test_what_real_templates_use(template, expected):
    assert rendered(template) == expected


def test_bos_is_left_to_a_tokenizer_that_adds_it():
    assert [rendered("{{ bos_token }}x", adds_bos) for adds_bos in (True, False)] == ["x", "<s>x"]


def test_failures_name_their_cause():
    with pytest.raises(RequestError, match="roles must alternate"):
        rendered("{{ raise_exception('roles must alternate') }}")
    with pytest.raises(RequestError, match="unsafe"):
        rendered("{{ messages.__class__.__mro__ }}")
    with pytest.raises(ModelError, match="not valid Jinja"):
        rendered("{% if %}")
