"""Writes the tiny models of `make parity` into the folder that is named."""

import sys
from pathlib import Path

from support import projectors, tiny

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    tiny.encoder(folder / "embedding.gguf")
    tiny.encoder(folder / "reranking.gguf", classifies=True)
    tiny.hybrid(folder / "seeing.gguf")
    projectors.qwen(folder / "projector.gguf")
