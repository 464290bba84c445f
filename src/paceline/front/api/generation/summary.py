"""llama-server's own account of a finished choice: the reply of `/completion`, and `__verbose` elsewhere."""

from paceline.core.requests import Grammar
from paceline.front.api.errors import Json
from paceline.front.api.generation.answer import Answer
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.grammar_fields import TriggerKind
from paceline.front.api.generation.shapes import generation_settings, probabilities, text_of, timings

_NO_GRAMMAR = Grammar("gbnf", "")


def summary(answer: Answer, choice: Choice, *, with_tokens: bool = False) -> Json:
    """Returns the summary of a choice, without the tokens that a stream has already sent."""
    request, finished, usage = choice.request, choice.finished, choice.finished.usage
    unsent = choice.ticket.unread_tokens
    grammar = request.grammar or _NO_GRAMMAR
    entries = probabilities(
        unsent if answer.asked.stream else choice.ticket.scored_prompt.followed_by(unsent), request
    )
    return {
        "index": choice.index,
        "content": text_of(unsent),
        "tokens": [token.token for token in unsent] if with_tokens else [],
        "id_slot": choice.admission.slot,
        "stop": True,
        "model": answer.model.name,
        "tokens_predicted": usage.n_generated,
        "tokens_evaluated": usage.n_prompt,
        "generation_settings": {
            **generation_settings(request, answer.settings),
            "stream": answer.asked.stream,
            "grammar": grammar.source,
            "grammar_lazy": bool(grammar.triggers),
            "grammar_triggers": [{"type": TriggerKind.PATTERN, "value": value} for value in grammar.triggers],
            "preserved_tokens": request.preserved_tokens,
        },
        "prompt": choice.admission.prompt_text,
        "has_new_line": "\n" in text_of(choice.ticket.tokens),
        "truncated": finished.truncated,
        "stop_type": finished.reason.value,
        "stopping_word": finished.stop_string,
        "tokens_cached": usage.n_prompt + usage.n_timed,  # the last token has not been run
        "timings": timings(usage),
        **({"completion_probabilities": entries} if entries else {}),
    }
