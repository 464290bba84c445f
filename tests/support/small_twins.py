"""The benchmarks' twins at a size for tests, with few tokens."""

from functools import partial

from benchmarks.models import flash_next, gemma4, twins
from benchmarks.models.vocabularies import made_up

VOCABULARY = partial(made_up, 1024)
SHAPE = twins.Shape(4, 256, 256, 2, 1, 2, 4, experts=4, head_size=64, experts_used=2)


def qwen(path, **changes):
    twins.write_twin(SHAPE._replace(**changes), path, vocabulary_of=VOCABULARY)
    return path


def qwen_next(path):
    return qwen(path, family=twins.Family.NEXT)


def qwen_flash_next(path):
    shape = SHAPE._replace(family=twins.Family.FLASH_NEXT)
    flash_next.write_flash_next(shape, path, VOCABULARY)
    return path


def gemma(path):
    heads = {"heads": 2, "sliding": gemma4.Attention(64, 2), "full": gemma4.Attention(128, 1)}
    target = gemma4.Shape([True, False], 512, 96, experts=8, expert_ffn=64, **heads)
    gemma4.write_gemma(target, gemma4.Shape([True, False], 256, 256, **heads), path, VOCABULARY)
    return path


HYBRIDS = {
    "qwen35": partial(qwen, experts=0),
    "qwen35moe": qwen,
    "qwen3next": qwen_next,
    "qwen4exp": qwen_flash_next,
}
