"""What each kind of file holds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paceline.core.cache_folder.conversations import Kind, Name
from paceline.native.state import Cells, Frame, find_cells
from paceline.worker.drafting.drafter import DrafterState
from paceline.worker.prompt_cache.disk.chain import Chain, Keys, start_of
from paceline.worker.prompt_cache.disk.files import DamagedError, Section
from paceline.worker.prompt_cache.prefix import FEWEST_WORTH_A_COPY, Checkpoint

CHECKPOINTS = (Kind.CHECKPOINT, Kind.FORK)
_SECTIONS_OF_A_DRAFTER = 3


class Block(NamedTuple):
    """Its file has its keys, and the state of a slot that would hold nothing else."""

    name: Name
    keys: Keys
    frame: Frame
    runs: Sequence[Cells]

    @classmethod
    def of(cls, chain: Chain, name: Name, frame: Frame, runs: Sequence[Cells]) -> "Block":
        return cls(name, chain.keys[start_of(name.stop) : name.stop], frame, runs)

    @classmethod
    def from_sections(cls, name: Name, sections: Sequence[bytearray]) -> "Block":
        keys = np.frombuffer(sections[0], np.int64)
        if not (parts := find_cells(sections[1], len(keys), 0)):
            raise DamagedError(name)
        return cls(name, keys, parts.frame, [parts.cells(0, len(keys))])

    @property
    def sizes(self) -> list[int]:
        return [self.keys.nbytes, self.frame.n_bytes(len(self.keys))]

    @property
    def sections(self) -> Sequence[Section]:
        """It puts the state together, so call it away from the round."""
        return [self.keys.data, self.frame.join(self.runs, len(self.keys), None)]


class Plain(NamedTuple):
    """A checkpoint or an ending."""

    name: Name
    sections: Sequence[Section]

    @property
    def sizes(self) -> list[int]:
        return [memoryview(section).nbytes for section in self.sections]


Content = Block | Plain


def checkpoint_file(chain: Chain, checkpoint: Checkpoint) -> Plain:
    kind = Kind.FORK if checkpoint.is_fork else Kind.CHECKPOINT
    return Plain(chain.name(checkpoint.length, kind), [checkpoint.state])


def ending_file(chain: Chain, n_prompt: int, drafters: Sequence[DrafterState]) -> Plain:
    """It is named for the part of the prompt that the next turn will repeat, and has the keys after that."""
    stop = max(1, min(n_prompt, len(chain.keys)) - FEWEST_WORTH_A_COPY)
    sections: list[Section] = [chain.keys[stop:].data]
    for position, cache, rows, _ in drafters:
        sections += np.array([position, *rows.shape], np.int64).data, cache, rows.reshape(-1).data
    return Plain(chain.name(stop, Kind.ENDING), sections)


def has_an_answer(keys: Keys) -> bool:
    """Whether an ending with these keys goes on past its prompt."""
    return len(keys) > FEWEST_WORTH_A_COPY


def drafters_in(ending: Sequence[bytearray]) -> list[DrafterState]:
    states = []
    for at in range(1, len(ending), _SECTIONS_OF_A_DRAFTER):
        numbers, cache, rows = ending[at : at + _SECTIONS_OF_A_DRAFTER]
        position, *shape = np.frombuffer(numbers, np.int64).tolist()
        states.append(DrafterState(position, cache, np.frombuffer(rows, np.float32).reshape(shape)))
    return states
