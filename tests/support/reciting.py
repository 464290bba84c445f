"""A tiny model that recites a text. It goes by the last token alone, so no character may come twice."""

from itertools import pairwise

import numpy as np

from support import tiny


def dense(path, text, *, n_heads=0):
    """After the text's last character it ends the answer."""
    assert len(set(text)) == len(text)

    class Reciting(tiny.Builder):
        def ends(self):
            embeddings = tiny.noise("token_embd", tiny.N_VOCAB, tiny.WIDTH) * np.sqrt(tiny.WIDTH)
            output = np.zeros_like(embeddings)
            for token, following in pairwise([*text.encode(), tiny.EOS]):
                output[following] = embeddings[token]
            self.add("token_embd", embeddings)
            self.add("output", output)
            self.norms("", "output_norm")

    return tiny.dense(path, n_heads=n_heads, builder=Reciting)
