"""What sources and kinds of drafts are called."""

# llama-server's `--spec-type` for each source.
SPEC_TYPES = {
    "head": "draft-mtp",
    "model": "draft-simple",
    "eagle3": "draft-eagle3",
    "dflash": "draft-dflash",
    "dspark": "draft-dspark",
    "copies": "ngram-simple",
    "phrases": "ngram-cache",
}
LAYER_SOURCES = ("eagle3", "dflash", "dspark")  # their drafters read the target's layers
LAYER_READERS = ("eagle3", "dflash")  # the architectures of drafters that read a target's layers
SHARED_CACHE_HEADS = {"gemma4-assistant": "gemma4"}  # a head's architecture, and its target's

# By a drafter's mode.
TITLES = {
    **{mode: f"a {mode} MTP head" for mode in ("single", "chained", "shared")},
    "model": "a draft model",
    "eagle3": "an EAGLE-3 drafter",
    "dflash": "a DFlash drafter",
    "dflash2": "a DFlash2 drafter",
    "dspark": "a DSpark drafter",
}
