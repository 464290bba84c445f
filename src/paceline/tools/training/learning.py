"""Training a drafter on the corpus, by the clock, with checkpoints."""

import gc
import random
import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from paceline.tools.training.corpus import Conversation, Corpus, read
from paceline.tools.training.folder import WorkFolder
from paceline.tools.training.lessons import Lesson
from paceline.tools.training.lexicon import Lexicon
from paceline.tools.training.network import Network
from paceline.tools.training.optimiser import Soap

BATCH_TOKENS, WEIGHT_DECAY, WARM_UP_STEPS = 3072, 0.6, 16
RATE_TIMES_ROOT_WIDTH = 0.06
MOST_EPOCHS = 12  # More would only learn the conversations by heart.
HELD_OUT_SHARE, MOST_HELD_OUT, N_SAMPLED = 0.05, 16, 8  # conversations
N_REPORTS = 8
_SECONDS_PER_CHECKPOINT = 300


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def free_device() -> None:
    """Gives a GPU's memory back, for the servers that run next."""
    gc.collect()
    if best_device().type != "cpu":
        torch.get_device_module(best_device()).empty_cache()


def sample_rows(corpus: Corpus) -> Tensor:
    rows = [read(one, "rows") for one in corpus.conversations[-N_SAMPLED:]]
    return torch.from_numpy(np.concatenate(rows).astype(np.float32))


class Learner:
    """It goes on from the folder's checkpoint, if there is one."""

    def __init__(self, network: Network, lexicon: Lexicon, corpus: Corpus, folder: WorkFolder) -> None:
        self._device, self._lexicon, self._folder = best_device(), lexicon, folder
        self._network = network.to(self._device)
        self._optimiser = Soap(network.parameters(), network.shape.width, WEIGHT_DECAY)
        n_held_out = max(1, min(MOST_HELD_OUT, int(HELD_OUT_SHARE * len(corpus.conversations))))
        self._held_out, self._studied = corpus.conversations[:n_held_out], corpus.conversations[n_held_out:]
        self._batch_size = min(len(self._studied), max(1, BATCH_TOKENS // self._studied[-1].length))
        self.seconds, self._n_steps = 0.0, 0
        for path in folder.intact("checkpoint"):
            saved = torch.load(path, self._device)
            network.load_state_dict(saved["network"])
            self._optimiser.load_state_dict(saved["optimiser"])
            self.seconds, self._n_steps = saved["seconds"], saved["n_steps"]

    @property
    def n_epochs(self) -> float:
        return self._n_steps * self._batch_size / len(self._studied)

    def learn(self, seconds: float, tell: Callable[[float], None], report: Callable[[], None]) -> None:
        """Goes on until it has had `seconds` in all. `tell` gets the share that is done, after each step."""

        def share_done() -> float:
            return max(self.seconds / seconds, self.n_epochs / MOST_EPOCHS) if self._n_steps else 0

        lessons, last_saved, started = self._shuffled(), self.seconds, time.monotonic() - self.seconds
        try:
            while (done := share_done()) < 1:
                self._step(islice(lessons, self._batch_size), done)
                self.seconds = time.monotonic() - started
                tell(share_done())
                if int(N_REPORTS * done) < int(N_REPORTS * share_done()) < N_REPORTS:
                    report()
                if self.seconds > last_saved + _SECONDS_PER_CHECKPOINT:
                    self._save()
                    last_saved = self.seconds
        except KeyboardInterrupt:
            self._save()
            raise
        self._save()

    def acceptance(self) -> list[float]:
        """Returns the shares of held-out drafts whose first one, two and three tokens are right."""
        n_drafts, *n_right = np.sum(
            [self._lesson(one).marks(self._network) for one in self._held_out], axis=0
        )
        return [count / max(1, n_drafts) for count in n_right]

    def _step(self, conversations: Iterator[Conversation], done: float) -> None:
        self._optimiser.zero_grad()
        is_quicker_in_halves = self._device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        for conversation in conversations:
            with torch.autocast(self._device.type, torch.bfloat16, enabled=is_quicker_in_halves):
                loss = self._lesson(conversation).loss(self._network)
            torch.autograd.backward(loss)
        self._n_steps += 1
        highest = RATE_TIMES_ROOT_WIDTH / self._network.shape.width**0.5
        self._optimiser.param_groups[0]["lr"] = highest * min(self._n_steps / WARM_UP_STEPS, 1 - done)
        self._optimiser.step()

    def _lesson(self, conversation: Conversation) -> Lesson:
        return Lesson(conversation, self._lexicon, self._device)

    def _shuffled(self) -> Iterator[Conversation]:
        chance = random.Random(self._n_steps)
        while True:
            yield from chance.sample(self._studied, len(self._studied))

    def _save(self) -> None:
        states = {"network": self._network.state_dict(), "optimiser": self._optimiser.state_dict()}
        saved = states | {"seconds": self.seconds, "n_steps": self._n_steps}
        self._folder.add("checkpoint", lambda path: torch.save(saved, path))
