"""The log-probabilities of a prompt's own tokens, by which evaluations score a model."""

import codecs
from collections.abc import Iterable, Sequence

from paceline.core.events import Logprob, Logprobs, Scored, Token
from paceline.native.passes import Logits, on_host
from paceline.native.vocabulary import Vocabulary
from paceline.worker.sampling.sampler import log_probabilities


class PromptScorer:
    """It must be given the row of logits of each token of the prompt, in order."""

    def __init__(self, prompt: Sequence[int], n_rivals: int, vocabulary: Vocabulary) -> None:
        self._prompt, self._n_rivals, self._vocabulary = list(prompt), n_rivals, vocabulary
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.n_rows = 0  # that it has had

    @property
    def is_done(self) -> bool:
        return self.n_rows == len(self._prompt)

    def score(self, start: int, rows: Iterable[Logits]) -> Scored:
        """`rows` are those of the tokens from `start` on. Any that it has had already are skipped."""
        first, tokens = self.n_rows + bool(self.n_rows), list[Token]()
        if not self.n_rows:
            tokens.append(Token(self._prompt[0], self._text(self._prompt[0])))
        for place, row in enumerate(rows, start):
            if place == self.n_rows:
                self.n_rows += 1
                tokens += [self._scored(token, row) for token in self._prompt[place + 1 : place + 2]]
        return Scored(first, tokens)

    def _scored(self, token: int, row: Logits) -> Token:
        piece = self._vocabulary.piece
        (_, value), *rivals = log_probabilities(on_host(row), token, self._n_rivals)
        top = Logprobs.of(rivals, [piece(rival) for rival, _ in rivals])
        return Token(token, self._text(token), Logprob(token, piece(token), value), top)

    def _text(self, token: int) -> str:
        return self._decoder.decode(self._vocabulary.piece(token))
