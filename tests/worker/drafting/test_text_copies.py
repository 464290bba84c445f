"""Copies across an agent's formats, with a real tokenizer."""

import json
import random

import pytest

from benchmarks.planner.agent_turns import qwen_tokenizer
from paceline.worker.drafting.agent_formats import escaped, unwrapped
from paceline.worker.drafting.copies import Copier
from paceline.worker.drafting.text_copies import TextCopier
from paceline.worker.engine.verification import accept

CODE = '''\
class Basket:
    """Holds the things that a customer has picked: crème brûlée, 抹茶 and 🍓."""

    def total(self, prices):
        amounts = [prices[name] * count for name, count in self.items]
        if not amounts:
            raise ValueError("the basket is empty")
        return sum(amounts)

    def path(self):
        return "C:\\\\baskets\\\\" + self.owner.name
'''
FORMATS = [
    "{:6}\t{}", "{}\t{}", "{:6}→{}", "{}: {}", "{}:{}", "{}-{}", "L{}: {}", "{:05}| {}", "{:6}|{}",
    "{:3} | {}", "shop/basket.py:{}:{}",
]  # fmt: skip


@pytest.fixture(scope="module")
def vocabulary():
    return qwen_tokenizer()


def numbered(text, form="{:6}\t{}"):
    return "".join("\n" + form.format(*pair) for pair in enumerate(text.split("\n"), 95))


def as_call(text, **options):
    return json.dumps({"text": text}, **{"ensure_ascii": False} | options)


def n_rounds(copier, prompt, answer):
    tokens, count = [*prompt], 0
    while rest := answer[len(tokens) - len(prompt) :]:
        tokens += accept(copier.find(tokens, [], 15).tokens, rest)
        count += 1
    return count


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("code", [CODE, CODE.replace("    ", "\t"), CODE.partition("\n")[2]], ids=range(3))
def test_line_numbers_are_taken_off_and_indents_stay(form, code):
    assert code.encode() in unwrapped(f"It has:{numbered(code, form)}\nand no more".encode())


def test_other_text_has_nothing_to_unwrap():
    assert unwrapped(f'{CODE}\n12: a lone number\nprint("one\\n")\n1. A list\n2. of two'.encode()) == b""


def test_escapes_are_those_of_json():
    chance = random.Random(0)
    for _ in range(200):
        text = "\n\n" + "".join(chance.choices('\\"\n\t\rnu0é😀 ', k=20))
        assert escaped(text.encode()).decode() == json.dumps(text, ensure_ascii=False)[1:-1]
        assert text.encode() in unwrapped(as_call(text, ensure_ascii=chance.random() < 0.5).encode())


def test_half_a_surrogate_pair_is_no_error():
    assert unwrapped(rb"a\n\ud83d\n\u12") == b"a\n?\n\\u12"


@pytest.mark.parametrize(
    ("read", "written"),
    [
        (numbered(CODE), CODE),
        (CODE, as_call(CODE)),
        (numbered(CODE), as_call(CODE)),
        (as_call(CODE, ensure_ascii=True), CODE),
        (as_call(numbered(CODE)), CODE),
    ],
    ids=["without numbers", "into a string", "both", "out of a string", "out of both"],
)
def test_a_file_takes_under_half_the_rounds_that_tokens_alone_take(vocabulary, read, written):
    read += "\n<|im_start|>assistant\n"
    prompt, answer = (vocabulary.tokenize((text,), add_special=False) for text in (read, written))
    assert 2 * n_rounds(TextCopier(vocabulary, prompt, read), prompt, answer) < n_rounds(
        Copier(), prompt, answer
    )


def test_the_answers_own_text_is_copied_into_a_string(vocabulary):
    prompt, thought, call = (
        vocabulary.tokenize((text,), add_special=False) for text in ("Write it\n", CODE, as_call(CODE))
    )
    copier = TextCopier(vocabulary, prompt, "Write it\n")
    assert 2 * n_rounds(copier, prompt + thought, call) < n_rounds(Copier(), prompt + thought, call)


def test_numbers_are_kept_where_the_answer_keeps_them(vocabulary):
    read = numbered(CODE)
    prompt = vocabulary.tokenize((read,), add_special=False)
    assert (
        n_rounds(TextCopier(vocabulary, prompt, read), prompt, prompt)
        <= n_rounds(Copier(), prompt, prompt) + 1
    )


@pytest.mark.parametrize("written", [CODE, as_call(CODE)], ids=["plain", "in a call"])
def test_a_prediction_is_copied(vocabulary, written):
    prompt, answer = (vocabulary.tokenize((text,), add_special=False) for text in ("Write it all\n", written))
    assert n_rounds(TextCopier(vocabulary, prompt, "Write it all\n", CODE), prompt, answer) < len(answer) / 5
