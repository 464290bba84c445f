"""One run of training, from the target's conversations to a drafter's file, and what it says on the way."""

import hashlib
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.core.settings import Settings, with_values
from paceline.models.files import ModelFile
from paceline.tools.training.corpus import Corpus, bytes_per_token
from paceline.tools.training.dialogue import ROOM_TO_ANSWER, Script
from paceline.tools.training.folder import WorkFolder
from paceline.tools.training.learning import Learner, best_device, free_device, sample_rows
from paceline.tools.training.lexicon import Lexicon, check_readable
from paceline.tools.training.recipe import Recipe
from paceline.tools.training.writing import Writer, has_room_for
from paceline.worker.loading.load import load_model

N_STREAMS, SHORTEST_CONVERSATION, LONGEST_CONVERSATION = 32, 512, 2048
WRITING_SHARE_ON_A_CPU, WRITING_SHARE_ON_A_GPU = 0.5, 0.75  # of the time; torch's device decides
_CHARACTERS_PER_TOKEN, _SECONDS_BETWEEN_LINES = 3, 60
_CHECKPOINT_BYTES = 520  # times the square of the width: two of them, while one replaces the other
_VERSION = 1  # Raise it when a shard or a checkpoint changes, so that older ones are not taken up.


@dataclass(frozen=True)
class Budget:
    seconds: float  # for writing and learning, over all attempts
    disk_bytes: float


class Course:
    """`work` is the folder under which each run has one of its own."""

    def __init__(
        self, settings: Settings, target: ModelFile, recipe: Recipe, prompts: Sequence[str], work: Path
    ) -> None:
        check_readable(target)
        self._target, self._recipe, self._prompts = target, recipe, prompts
        self._length = min(_conversation_length(prompts), target.parameter("context_length"))
        self._n_streams = settings.context.slots or N_STREAMS
        if self._n_streams < 2:
            raise UsageError("-np must be at least 2, since some conversations are held out")
        sizes = {"context.slots": self._n_streams, "context.size": self._n_streams * self._length}
        self._settings = with_values(
            settings,
            sizes | {"drafting.sources": (), "compute.picks_on_gpu": False, "media.has_projector": False},
        )
        key = ascii((_VERSION, target.fingerprint, recipe.reads, self._length, prompts))
        self.folder = WorkFolder(work / hashlib.sha256(key.encode()).hexdigest()[:16])

    def run(self, budget: Budget, out: Path) -> None:
        """The folder must be held."""
        corpus = Corpus(self.folder)
        most_tokens = self._state_disk_use(budget, corpus)
        share = WRITING_SHARE_ON_A_CPU if best_device().type == "cpu" else WRITING_SHARE_ON_A_GPU
        if has_room_for(self._n_streams * self._length, corpus, share * budget.seconds, most_tokens):
            self._write(corpus, share * budget.seconds, most_tokens)
        _say(f"The model has written {corpus.n_tokens:,} tokens, in {corpus.seconds / 60:.1f} minutes.")
        self._learn(corpus, max(budget.seconds - corpus.seconds, (1 - share) * budget.seconds), out)
        free_device()

    def _state_disk_use(self, budget: Budget, corpus: Corpus) -> int:
        """Returns how many tokens there is room for."""
        width = self._target.parameter("embedding_length")
        each, fixed = (
            bytes_per_token(width * (len(self._recipe.reads.layers) or 1)),
            _CHECKPOINT_BYTES * width**2,
        )
        free = shutil.disk_usage(self.folder.path).free + each * corpus.n_tokens
        allowed, least = min(budget.disk_bytes, 0.8 * free), fixed + each * self._n_streams * self._length
        if allowed < least:
            raise UsageError(
                f"training needs at least {least / 1e9:.2g} GB in {self.folder.path.parent}, "
                f"and {allowed / 1e9:.2g} GB may be used: see --disk and --work"
            )
        _say(
            f"Disk: at most {allowed / 1e9:.3g} GB in {self.folder.path}. That is {fixed / 1e9:.2g} GB for "
            f"checkpoints, and {each / 1e3:.2g} GB for each million tokens that the model writes."
        )
        return int((allowed - fixed) // each)

    def _write(self, corpus: Corpus, seconds: float, most_tokens: int) -> None:
        with ExitStack() as resources:
            loaded = load_model(self._settings, resources)
            loaded.target.outputs.expose(self._recipe.reads)
            script = Script(loaded.info, loaded.target.model.vocabulary, self._prompts, self._length)
            progress = _Progress("Writing conversations")

            def tell(spent: float, n_tokens: int) -> None:
                progress(max(spent / seconds, n_tokens / most_tokens))

            writer = Writer(loaded.target, script, self._recipe.row_of, self._length)
            writer.fill(corpus, seconds, most_tokens, tell)

    def _learn(self, corpus: Corpus, seconds: float, out: Path) -> None:
        lexicon = Lexicon(self._target, corpus)
        network = self._recipe.new_network(lexicon, sample_rows(corpus))
        learner = Learner(network, lexicon, corpus, self.folder)

        def report() -> None:
            first, second, third = learner.acceptance()
            _say(
                f"After {learner.seconds / 60:.1f} minutes and {learner.n_epochs:.1f} epochs, held-out "
                f"acceptance is {first:.1%}, {second:.1%} and {third:.1%} at positions 1 to 3."
            )

        learner.learn(seconds, _Progress(f"Learning on {best_device()}"), report)
        report()
        network.write(out)


def _conversation_length(prompts: Sequence[str]) -> int:
    """Returns one that has room for nine prompts in ten."""
    sizes = sorted(map(len, prompts)) or [0]
    wanted = sizes[9 * len(sizes) // 10] // _CHARACTERS_PER_TOKEN + ROOM_TO_ANSWER
    return min(max(SHORTEST_CONVERSATION, wanted), LONGEST_CONVERSATION)


class _Progress:
    """Prints lines and not a bar, since a long run's output often goes to a file."""

    def __init__(self, task: str) -> None:
        self._task, self._due = task, 0.0

    def __call__(self, share_done: float) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
            _say(f"{self._task}: {min(1, share_done):.0%}")


def _say(text: str) -> None:
    print(text, flush=True)
