"""A prompt is tokenized only where it is new, and has the tokens that libllama gives for the whole of it."""

import random
import string

import gguf
import pytest
from support import tiny

from llama.source import pinned_source
from paceline.core.owners import NOBODY, Owner
from paceline.native import sections
from paceline.native import vocabulary as module
from paceline.native.model import vocabulary_in

REAL = ("qwen2", "gemma-4", "llama-spm", "phi-3", "nomic-bert-moe")
KINDS = ("gpt2", "llama", "bert", "t5", "rwkv", "plamo2")
END = "[e~["  # MiniMax's, which can overlap itself
# These lie across its start, across its end, around it and within it.
RIVALS = ("<long start>[e", "~[<long end>", "<[e~[>", "[e~[!", "e~", "  ")
WORDS = (" ", "  ", "\n", "\n\n", "\t", "a", "aa", "The", " word", "'s", "12", "é", "日本", "🦩", "<", "|>")


def made_up(path, kind):
    letters = [*string.ascii_letters, *string.digits, *string.punctuation, "aa"]
    plain = {
        "gpt2": tiny.TOKENS[: -len(tiny.SPECIALS)],
        "rwkv": [f"\\x{byte:02x}" for byte in range(256)] + ["aa", " a"],
    }.get(kind, [*letters, "▁", *("▁" + letter for letter in letters)])
    spelled = [f"<0x{byte:02X}>" for byte in range(256)] * (kind in ("llama", "plamo2"))
    types = gguf.TokenType
    typed = {"<unk>": types.UNKNOWN, "<s>": types.CONTROL, END: types.CONTROL}
    typed |= dict.fromkeys(RIVALS, types.USER_DEFINED)
    typed |= dict.fromkeys(plain, types.NORMAL) | dict.fromkeys(spelled, types.BYTE)
    out = gguf.GGUFWriter(path, "llama")
    out.add_tokenizer_model(kind)
    out.add_token_list(list(typed))
    out.add_token_types(list(typed.values()))
    out.add_token_scores([-1.0] * len(typed))
    out.add_token_merges(tiny.MERGES)
    out.add_unk_token_id(0)
    out.add_bos_token_id(1)
    out.add_eos_token_id(2)
    out.add_sep_token_id(2)
    out.add_add_bos_token(kind != "bert")
    out.add_add_eos_token(True)
    return tiny.write(out)


@pytest.fixture
def vocabulary(tmp_path):
    return vocabulary_in(made_up(tmp_path / "vocabulary.gguf", "gpt2"))


def tokens_of(vocabulary, text, owner=NOBODY):
    return [token for run in vocabulary.runs((text,), True, owner=owner) for token in run.tokens]


def n_read(vocabulary, text, owner=NOBODY):
    """How many bytes libllama is given."""
    sizes, tokenize = [], vocabulary._encode
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary, "_encode", lambda *given: sizes.append(len(given[0])) or tokenize(*given))
        tokens_of(vocabulary, text, owner)
    return sum(sizes)


def history(n_turns, word="word"):
    return "".join(f"Turn {number:4}: {f'{word} ' * 100}{END}\n" for number in range(n_turns))


@pytest.mark.parametrize("name", REAL + KINDS)
def test_a_text_that_grows_and_changes_has_the_tokens_of_the_whole(name, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_LEAST_KEPT_CHARACTERS", 0)
    monkeypatch.setattr(sections, "_LEAST_CHARACTERS", 1)
    path = pinned_source() / "models" / f"ggml-vocab-{name}.gguf"
    vocabulary = vocabulary_in(path if name in REAL else made_up(tmp_path / "vocabulary.gguf", name))
    chance, text, n_cuts = random.Random(name), "", 0
    ends = [vocabulary.piece(token).decode() for token in sorted(vocabulary.ends)]
    specials = [*RIVALS, *(vocabulary.piece(token).decode("latin-1") for token in vocabulary.specials)]
    halves = [half for one in (*ends, *RIVALS) for at in range(len(one)) for half in (one[:at], one[at:])]
    for _ in range(400):
        pools = chance.choices((WORDS, ends, specials, halves), (3, 2, 1, 3), k=12)
        new, at = "".join(map(chance.choice, pools)), chance.randint(0, len(text))
        text = chance.choice((text + new, text[:at] + new, text[:at] + new + text[at:]))[-400:]
        assert tokens_of(vocabulary, text) == vocabulary._encode(text.encode(), True, True), text
        n_cuts += len(list(vocabulary._sections.of(text))) - 1
    assert n_cuts > 1000


def test_only_new_and_changed_messages_are_tokenized(vocabulary):
    assert n_read(vocabulary, history(50)) == len(history(50))
    assert n_read(vocabulary, history(51)) < 1.1 * len(history(1))
    assert n_read(vocabulary, "Today. " + history(51)) < 1.1 * len(history(1))


def test_nobody_gains_from_what_another_has_sent(vocabulary):
    text, owners = history(50), (NOBODY, Owner("a"), Owner("b"), Owner("a", "salt"), None, None)
    assert [n_read(vocabulary, text, owner) for owner in owners] == [len(text)] * len(owners)
    assert n_read(vocabulary, text, Owner("a")) == 0


def test_the_oldest_sections_go_when_the_memory_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_MOST_KEPT_BYTES", 2**17)
    vocabulary = vocabulary_in(made_up(tmp_path / "vocabulary.gguf", "gpt2"))
    for word in string.ascii_uppercase:
        tokens_of(vocabulary, history(30, word))
        assert vocabulary._kept.n_bytes <= 2**17
    tokens_of(vocabulary, "too long to keep " * 2**12)
    assert n_read(vocabulary, history(30, "Z")) == 0
    assert n_read(vocabulary, history(30, "A")) > 0.99 * len(history(30, "A"))
