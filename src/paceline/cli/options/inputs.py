"""The flags for images, audio, embeddings and reranking. None of them stops a server from starting."""

from dataclasses import replace

from paceline.cli.option import Option
from paceline.cli.values import FILE, choice, integer, text
from paceline.core.settings import POOLINGS

_TOKENS = integer(1, automatic=("0", "-1"))
_PROJECTOR = replace(FILE, read=lambda name: FILE.read(name) if name else None)  # llama-server takes ""

# fmt: off
OPTIONS = {
    "Images and audio": [
        Option("-mm --mmproj $MMPROJ", "media.projector", _PROJECTOR,
               "The model's projector. One that is missing or does not fit is left out, with a warning.",
               "the one beside the model or in its repository"),
        Option("--mmproj-auto $MMPROJ_AUTO / --no-mmproj --no-mmproj-auto", "media.has_projector", True,
               "Use a projector.", "on"),
        Option("--mmproj-offload $MMPROJ_OFFLOAD / --no-mmproj-offload", "media.is_on_gpu", True,
               "Run the projector on a GPU.", "on"),
        Option("-mmdev --mmproj-device MTMD_BACKEND_DEVICE", "media.device", text("DEVICE"),
               "That GPU, or none.", "the model's first"),
        Option("--image-min-tokens $IMAGE_MIN_TOKENS", "media.min_tokens", _TOKENS,
               "The fewest tokens for an image, where the projector can vary that.", "the projector's"),
        Option("--image-max-tokens $IMAGE_MAX_TOKENS", "media.max_tokens", _TOKENS,
               "The most.", "the projector's"),
        Option("--media-path", "media.folder", replace(FILE, name="FOLDER"),
               "Let requests name the files in this folder, as file://NAME."),
        Option("--media-fetch", "media.fetches", True, "Let requests name http and https URLs."),
        Option("--media-allow-private-urls $MEDIA_ALLOW_PRIVATE_URLS", "media.fetches_private", True,
               "Let those reach this machine and its private networks too."),
    ],
    "Embeddings and reranking": [
        Option("--embedding --embeddings $EMBEDDINGS", "embedding.is_enabled", True,
               "Have a model that generates give embeddings too. An encoder always does."),
        Option("--rerank --reranking $RERANKING", "embedding.reranks", True,
               "The same as --embeddings --pooling rank."),
        Option("--pooling $POOLING", "embedding.pooling", choice(POOLINGS),
               "How the rows of an input's tokens become one.", "the file's"),
        Option("--embd-normalize", "embedding.normalisation", integer(-1),
               "Scale an embedding so that this p-norm is 1. With 0 it fills 16 bits, and -1 leaves it."),
    ],
}
# fmt: on
