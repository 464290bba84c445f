"""Telling a machine that has a GPU why none of the back ends found it."""

from pathlib import Path

from paceline.native.library import FOLDER

# By the device file of a card's driver: the card, the back end for it, and that back end's name in ggml.
_CARDS = {
    "nvidia[0-9]*": ("an NVIDIA GPU", "CUDA", "cuda"),
    "kfd": ("an AMD GPU", "ROCm", "hip"),
    "dri/renderD*": ("a GPU", "Vulkan", "vulkan"),
}


def why_unused(device_files: Path = Path("/dev"), back_ends: Path = FOLDER) -> str | None:
    """Call it if no GPU was found. Returns None if the machine has none."""
    cards = [card for pattern, card in _CARDS.items() if any(device_files.glob(pattern))]
    if not cards:
        return None
    card, title, name = cards[0]
    for _, built, built_name in cards:
        if any(back_ends.glob(f"libggml-{built_name}.*")):
            return f"This machine has {card}, but the {built} back end finds none. Check its driver."
    return (
        f"This machine has {card}, and this build has no back end for it. Install the tools for {title} "
        f"that docs/installing.md lists, and build again: CMAKE_ARGS=-DGGML_{name.upper()}=ON make setup"
    )
