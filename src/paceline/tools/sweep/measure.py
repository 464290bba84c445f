"""One trial, on a server that is running."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from paceline.tools.sweep.client import Answer, Client, tokens_per_second
from paceline.tools.sweep.trial import Setting, Trial

_PROBE_NUMBERS = 100
_WARM_UP = "Count from one to twenty."


class Visit:
    """Runs trials on one server. No prompt comes twice, so no cache or n-gram memory flatters a repeat."""

    def __init__(self, client: Client, prompts: Sequence[str], n_tokens: int, *, caps_drafts: bool) -> None:
        self._client, self._prompts, self._n_tokens, self._caps_drafts = (
            client,
            prompts,
            n_tokens,
            caps_drafts,
        )
        self._tokens_per_number: float | None = None

    def warm_up(self, setting: Setting) -> Answer:
        body = self._body(setting, _user(_WARM_UP)) | {"max_tokens": 16}
        return self._client.ask([body] * setting.streams)[0]

    def trial(self, setting: Setting, repeat: int, first_prompt: int) -> Trial:
        """The trial uses a prompt for each stream, from `first_prompt` on."""
        if setting.check == "isolation":
            return self._isolation(setting, first_prompt)
        prompts = [self._filler(setting) + self._prompt(first_prompt + at) for at in range(setting.streams)]
        answers = self._client.ask([self._body(setting, _user(prompt)) for prompt in prompts])
        return Trial(
            setting,
            repeat,
            tps=tokens_per_second(answers),
            shortest_share=min(answer.count("predicted_n") for answer in answers) / self._n_tokens,
            n_drafted=sum(answer.count("draft_n") for answer in answers),
            n_accepted=sum(answer.count("draft_n_accepted") for answer in answers),
            n_prompt=max(answer.n_prompt for answer in answers),
            prompts_digest=hashlib.sha256(repr(prompts).encode()).hexdigest()[:16],
            texts=[answer.text for answer in answers],
            build=answers[0].build,
        )

    def _isolation(self, setting: Setting, first_prompt: int) -> Trial:
        """Checks that one slot does not disturb another.

        Slot 1 holds a conversation of two turns twice: once alone, and once while slot 0 runs a long prompt
        between the turns.
        """
        opening, seen = _user(self._prompt(first_prompt)), []
        # The filler is made first, because the probes that size it may take any slot.
        long = _user(self._filler(setting) + self._prompt(first_prompt + 1))
        for is_disturbed in (False, True):
            (first,) = self._client.ask(
                [self._body(setting, opening) | {"id_slot": 1, "cache_prompt": False}]
            )
            if is_disturbed:
                self._client.ask([self._body(setting, long) | {"id_slot": 0, "cache_prompt": False}])
            messages = [*opening, {"role": "assistant", "content": first.text}, *_user("Go on.")]
            (then,) = self._client.ask([self._body(setting, messages) | {"id_slot": 1}])
            seen.append(then)
        detail = ", ".join(_disturbances(*seen))
        trial = Trial(setting, 0, "failed" if detail else "", detail, build=then.build)
        return replace(trial, n_drafted=then.count("draft_n"), n_accepted=then.count("draft_n_accepted"))

    def _body(self, setting: Setting, messages: Sequence[object]) -> dict[str, Any]:
        cap = {"speculative.n_max": setting.n_max} if self._caps_drafts and setting.n_max is not None else {}
        return {
            "messages": messages,
            "max_tokens": self._n_tokens,
            "cache_prompt": setting.depth is not None,
            **cap,
        }

    def _prompt(self, index: int) -> str:
        """When the prompts run out, they come again under a heading that sets them apart."""
        lap, at = divmod(index, len(self._prompts))
        return f"Request {index}, for a new reader.\n" * bool(lap) + self._prompts[at]

    def _filler(self, setting: Setting) -> str:
        """Returns digits to fill the depth. A deeper filler extends a shallower one, which stays cached."""
        if not setting.depth:
            return ""
        if self._tokens_per_number is None:
            probes = (
                self._body(setting, _user(_digits(n) + _WARM_UP)) | {"max_tokens": 1}
                for n in (0, _PROBE_NUMBERS)
            )
            short, long = (self._client.ask([probe])[0].n_prompt for probe in probes)
            self._tokens_per_number = max(long - short, 1) / _PROBE_NUMBERS
        return _digits(round(setting.depth / self._tokens_per_number)) + "\nIgnore the numbers above.\n"


def _disturbances(alone: Answer, disturbed: Answer) -> Iterator[str]:
    """Yields the name of each way in which the disturbed answer differs.

    More prompt reuse does not count, and a server that reused more may also draft differently.
    """
    if alone.text != disturbed.text:
        yield "text"
    if alone.count("cache_n") > disturbed.count("cache_n"):
        yield "prompt reuse"
    same = [alone.count(name) == disturbed.count(name) for name in ("cache_n", "draft_n", "draft_n_accepted")]
    if same[0] and not all(same):
        yield "acceptance"


def _digits(count: int) -> str:
    chance = random.Random(0)
    return "".join(f"{chance.randrange(1000, 10000)} " for _ in range(count))


def _user(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]
