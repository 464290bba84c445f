"""The body of a route that takes raw prompts, with no chat template."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from paceline.core import limits
from paceline.core.errors import RequestError
from paceline.core.requests import Generate, Grammar, MixedPrompt, Reasoning
from paceline.front.api.bodies import Body, Text, aliased, as_prompt
from paceline.front.api.generation.fields import GenerationBody, TopLogprobCount
from paceline.front.api.generation.grammar_fields import Trigger, TriggerKind
from paceline.front.api.generation.media import MediaReader
from paceline.front.supervisor.supervisor import Supervisor


class PromptObject(Body):
    prompt_string: Text
    multimodal_data: Sequence[str] = ()


class PromptBody(GenerationBody):
    lacks = {"suffix": ("",), "best_of": (1,), "tools": ([],), "image_data": ([],)}  # noqa: RUF012

    prompt: Text | PromptObject | list[Text | PromptObject]
    logprobs: bool | TopLogprobCount = False  # how many of the likeliest tokens to list
    grammar_lazy: bool = False
    grammar_triggers: Annotated[Sequence[Trigger], Field(max_length=limits.TRIGGERS)] = ()
    preserved_tokens: Sequence[str] = ()
    reasoning_start: str = aliased("", "reasoning_budget_start_tag")
    reasoning_end: str = aliased("", ("reasoning_budget_end_tags", 0), "reasoning_budget_end_tag")

    def n_top_logprobs(self) -> int | None:
        return super().n_top_logprobs() if self.logprobs is False or self.n_probs else int(self.logprobs)

    def n_media_characters(self) -> int:
        objects = (one for one in each_prompt(self.prompt) if isinstance(one, PromptObject))
        return sum(len(source) for one in objects for source in one.multimodal_data)

    def to_requests(self, prompts: Sequence[MixedPrompt], supervisor: Supervisor) -> list[Generate]:
        scores_prompt = self.echo and self.n_top_logprobs() is not None
        if scores_prompt and self.post_sampling_probs:
            raise RequestError("'echo' cannot have 'post_sampling_probs', since a prompt is not sampled")
        if len(prompts) * self.n_choices > limits.ANSWERS:
            raise RequestError(f"the prompts times 'n' pass the limit of {limits.ANSWERS} answers")
        common = self.to_request((), supervisor.model, supervisor.settings)
        tokens = (trigger.value for trigger in self.grammar_triggers if trigger.type is TriggerKind.TOKEN)
        common = replace(
            common,
            grammar=self._lazy(common.grammar),
            preserved_tokens=(*self.preserved_tokens, *tokens),
            scores_prompt=scores_prompt,
        )
        requests = (replace(common, prompt=prompt, reasoning=self._reasoning(prompt)) for prompt in prompts)
        return [choice for request in requests for choice in self.choices_of(request)]

    def _lazy(self, grammar: Grammar | None) -> Grammar | None:
        if not (grammar and self.grammar_lazy):
            return grammar
        if not self.grammar_triggers:
            raise RequestError("'grammar_lazy' needs 'grammar_triggers'")
        return replace(grammar, triggers=tuple(trigger.pattern() for trigger in self.grammar_triggers))

    def _reasoning(self, prompt: MixedPrompt) -> Reasoning | None:
        if self.reasoning_budget < 0:
            return None
        start, end = self.reasoning_start, self.reasoning_end
        if not (start and end):
            raise RequestError(
                "a reasoning budget needs 'reasoning_budget_start_tag' and 'reasoning_budget_end_tag' here"
            )
        text = "".join(part for part in prompt if isinstance(part, str))
        is_open = text.rfind(start) > text.rfind(end)
        return Reasoning(start, end, is_open, self.reasoning_budget, self.reasoning_budget_message or "")


def each_prompt(given: Any) -> list[Any]:
    """A list is one prompt if it has a token id in it, and otherwise a list of prompts."""
    are_several = isinstance(given, list) and given and not any(isinstance(part, int) for part in given)
    return given if are_several else [given]


async def read_prompts(body: PromptBody, supervisor: Supervisor) -> list[MixedPrompt]:
    media = MediaReader(supervisor, body.owner)
    return [await read_prompt(one, media) for one in each_prompt(body.prompt)]


async def read_prompt(given: Text | PromptObject, media: MediaReader) -> MixedPrompt:
    if not isinstance(given, PromptObject):
        return as_prompt(given)
    if not given.multimodal_data:
        return as_prompt(given.prompt_string)
    if not isinstance(given.prompt_string, str):
        raise RequestError("with 'multimodal_data', 'prompt_string' must be text")
    return await media.native_prompt(given.prompt_string, given.multimodal_data)
