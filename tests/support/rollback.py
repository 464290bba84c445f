"""Random drafts and rejections, held against the same tokens with nothing ever rolled back."""

import numpy as np

from paceline.native.passes import Entry, on_host


def wander(target, seed, n_passes=60):
    """Returns each kept row's tokens and logits. Slots also rest, start again and are saved and restored."""
    chance, n_slots = np.random.default_rng(seed), target.shape.n_slots
    texts, rows = [[] for _ in range(n_slots)], []
    for _ in range(n_passes):
        width = int(chance.choice([1, 2, 3, 5, 9, 16]))
        width = min(width, target.shape.max_draft_length + 1)
        slots = sorted(chance.choice(n_slots, chance.integers(1, n_slots + 1), replace=False).tolist())
        entries = [Entry(at, len(texts[at]), chance.integers(0, 256, width).tolist(), width) for at in slots]
        for batch in target.rules.divide(entries):
            for entry, output in zip(batch, target.forward(batch), strict=True):
                n_kept = int(chance.integers(1, width + 1))
                texts[entry.slot] += entry.tokens[:n_kept]
                rows.append((list(texts[entry.slot]), on_host(output.logits[n_kept - 1]).copy()))
                target.truncate(entry.slot, len(texts[entry.slot]))
                if (luck := chance.random()) < 0.2:  # while the pass's later slots have yet to roll back
                    state = target.save(entry.slot, fleeting=False)
                    if luck < 0.1:
                        target.truncate(entry.slot, 0)
                        target.restore(entry.slot, state, fleeting=False)
        source, to = chance.choice(n_slots, 2).tolist()
        if (luck := chance.random()) < 0.1:
            target.truncate(to, 0)
            texts[to] = []
        elif luck < 0.3 and texts[source]:
            state, texts[to] = target.save(source, fleeting=False), list(texts[source])
            target.truncate(to, 0)
            target.restore(to, state, fleeting=False)
    return rows


def assert_as_without_drafts(target, rows, atol=0):
    for slot in range(target.shape.n_slots):
        target.truncate(slot, 0)
    for tokens, logits in rows:
        (output,) = target.forward([Entry(0, 0, tokens, n_outputs=1)])
        np.testing.assert_allclose(logits, on_host(output.logits[0]), atol=atol, rtol=0)
        target.truncate(0, 0)


def reject_at_every_position(target, n_slots):
    """Returns each kept row's tokens and logits. In each pass, every slot keeps another number of tokens."""
    chance, width = np.random.default_rng(n_slots), target.shape.max_draft_length + 1
    texts, rows, n_passes = [[] for _ in range(n_slots)], [], target.n_passes
    for turn in range(width + 1):
        batch = [
            Entry(at, len(text), chance.integers(0, 256, width).tolist(), width)
            for at, text in enumerate(texts)
        ]
        for entry, output in zip(batch, target.forward(batch), strict=True):
            n_kept = 1 + (turn + 5 * entry.slot) % width
            texts[entry.slot] += entry.tokens[:n_kept]
            rows.append((list(texts[entry.slot]), on_host(output.logits[n_kept - 1]).copy()))
            target.truncate(entry.slot, len(texts[entry.slot]))
    assert target.n_passes - n_passes == width + 1
    return rows
