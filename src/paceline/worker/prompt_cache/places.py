"""Where a prefill stops for checkpoints."""

from collections.abc import Collection

from paceline.worker.prompt_cache.prefix import FEWEST_WORTH_A_COPY, MARGIN, Prefix


class Places(dict[int, bool]):
    """The lengths at which a checkpoint is due, each with whether prompts have been seen to fork there."""

    def __init__(self, text: Prefix, start: int, latest: int, forks: Collection[int], step: int) -> None:
        """They lie at the forks, just before the prompt's end, and at even steps between those.

        The prefill begins at `start`, and the `latest` checkpoint up to there exists already.
        """
        self._text, self._latest = text, latest
        end = min(text.n_prompt, len(text.tokens)) - MARGIN
        nearby = (fork for fork in forks if max(start, end - FEWEST_WORTH_A_COPY) < fork)
        self._last = self._past_media(min(max(nearby, default=end), end))
        self.forks = sorted({min(fork, self._last) for fork in (*forks, self._last)})
        for place in (fork for fork in self.forks if fork > start):
            steps = range(max(latest, start) + step, place - FEWEST_WORTH_A_COPY, step)
            self.update(dict.fromkeys(map(self._past_media, steps), False))
            if place == self._last:
                if place >= FEWEST_WORTH_A_COPY:
                    self[place] = False
                continue
            place = text.attachments.resumable(place)
            if place > start and place - latest >= FEWEST_WORTH_A_COPY:
                self[place], latest = False, place

    def add_fork(self, n_common: int, depth: int) -> int:
        """Another prompt shares so many tokens. Returns the length that it can go on from.

        That is a new place, unless one is near enough or the prefill, now at `depth`, has passed it.
        """
        nearest = max((place for place in self if place <= n_common), default=self._latest)
        wanted = min(n_common - MARGIN, self._last)
        if (place := self._past_media(wanted)) > n_common:
            place = self._text.attachments.resumable(wanted)
        if place - nearest < FEWEST_WORTH_A_COPY or place <= depth:
            return nearest
        self[place] = True
        return place

    def _past_media(self, length: int) -> int:
        """A checkpoint goes just past a span if it can, so that the span need not be run again."""
        while span := self._text.attachments.span_ending(length):
            if span.stop + 1 >= len(self._text.tokens):
                return span.start
            length = span.stop + 1
        return length
