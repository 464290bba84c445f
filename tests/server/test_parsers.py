"""Seeded nonsense for the parsers of presets, calls and slot files: a result, or a clear error."""

import json
import random
from contextlib import suppress

import numpy as np
import pytest
from support.templates import FORMATS, TOOLS, parsed, turn_of

from paceline.cli.presets import read_presets
from paceline.core.errors import RequestError, UsageError
from paceline.worker.drafting.drafter import DrafterState
from paceline.worker.prompt_cache import slot_file
from paceline.worker.prompt_cache.prefix import Checkpoint, Prefix, SlotDump


def test_presets(tmp_path):
    chance, path, n_read = random.Random(0), tmp_path / "preset.ini", 0
    words = [
        "[a]",
        "[*]",
        "[",
        "]",
        "c",
        "temp",
        "ot",
        "jinja",
        "=",
        " = ",
        "1",
        "-",
        "x",
        ";",
        "\0",
        "\ufeff",
        "é",
        "\t",
    ]
    for _ in range(1000):
        lines = ["".join(chance.choices(words, k=chance.randrange(4))) for _ in range(3)]
        lines = [chance.choice(["c = ", "ot=", "lora = ", "grammar-file=", "#", ""]) + line for line in lines]
        results = []
        for ending in ("\n", " \r\n"):
            path.write_bytes(ending.join(lines).encode())
            try:
                results.append(read_presets(path))
            except UsageError as error:
                results.append(str(error))
                assert ", line " in results[-1]
        assert results[0] == results[1]
        n_read += isinstance(results[0], dict)
    assert n_read > 300


@pytest.mark.parametrize("name", {form: name for name, form in FORMATS.items()}.values())
def test_calls(name):
    chance, turn, n_calls = random.Random(0), turn_of(name, tools=TOOLS), 0
    calls = turn.expected.calls
    whole = calls.write("edit", {"text": "a"})
    words = [
        whole,
        calls.opening,
        "edit",
        *turn.preserved_tokens,
        *'{}[]",:\\\n <1é',
        *(turn.expected.thinking or ()),
    ]
    for _ in range(300):
        pieces = [word[: chance.randrange(1, 2 * len(word) + 1)] for word in chance.choices(words, k=9)]
        text = "".join(
            [
                turn.expected.thinking.end if turn.expected.is_thinking else "",
                whole[: chance.randrange(99)],
                *pieces,
            ]
        )
        cuts = sorted(chance.choices(range(len(text)), k=6))
        reply = parsed(turn, [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
        assert reply == parsed(turn, [text]) == parsed(turn, text), json.dumps(text)
        n_calls += len(reply.calls)
    assert n_calls > 30


def test_slot_files(tmp_path):
    prefix = Prefix([1, 2, 3], (0.5,), 3)
    checkpoints = [Checkpoint(2, True, bytearray(b"state"))]
    drafter = DrafterState(2, bytearray(b"head"), np.ones((2, 4), np.float32))
    slot_file.write(
        path := tmp_path / "slot",
        slot_file.SavedSlot(SlotDump(prefix, bytearray(b"all"), drafter, checkpoints), "m", "f", "i"),
    )
    chance, whole = random.Random(0), path.read_bytes()
    for _ in range(1500):
        at = chance.randrange(len(whole))
        path.write_bytes(
            whole[:at]
            + chance.choice([b"", b"9", b'"', chance.randbytes(1)])
            + whole[at + chance.choice([1, 1, 9999]) :]
        )
        with suppress(RequestError):
            saved = slot_file.read(path)
            assert (saved.dump.prefix, saved.dump.target, saved.fingerprint) == (prefix, b"all", "m")
            assert saved.dump.checkpoints == checkpoints
