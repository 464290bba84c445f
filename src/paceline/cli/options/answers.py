"""The flags that are defaults for requests."""

import json
import math
import re
from typing import Any

from paceline.cli.option import Option
from paceline.cli.values import Value, choice, from_file, integer, number, repeated, text, to_float
from paceline.core.errors import ModelError
from paceline.core.requests import Grammar
from paceline.core.sampler_names import samplers_by_letter, samplers_by_name
from paceline.core.settings import REASONING_FORMATS


def _bias(text: str) -> tuple[tuple[int, float]]:
    match = re.fullmatch(r"([0-9]{1,9})([-+].+)", text)
    if not (match and to_float(match[2]) < math.inf):
        raise ValueError("a token id and a signed bias, such as 15043+1 or 2-inf")
    return ((int(match[1]), float(match[2])),)


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"a JSON object ({error})") from None
    if not isinstance(value, dict):
        raise ValueError("a JSON object")
    return value


_BIAS = Value("ID+X|ID-X", _bias, lambda earlier, later: tuple(dict(earlier + later).items()))
_BREAKER = Value(
    "TEXT", lambda text: () if text == "none" else (text,), lambda earlier, later: later and earlier + later
)
_GRAMMAR = text("GBNF").then(lambda source: Grammar("gbnf", source))
_SCHEMA = Value("JSON", lambda text: Grammar("json_schema", json.dumps(_json_object(text))))


def _checked_template(source: str) -> str:
    from paceline.front.chat.template import Template  # Jinja is slow to import, and few commands need it.

    try:
        Template(source).check()
    except ModelError as error:
        raise ValueError(f"valid Jinja ({str(error).partition(': ')[2]})") from None
    return source


_TEMPLATE = text("TEMPLATE").then(_checked_template)
_TEMPLATE_OR_NONE = Value("TEMPLATE", lambda source: _TEMPLATE.read(source) if source else None)

# fmt: off
OPTIONS = {
    "Chat": [
        Option("--jinja $JINJA / --no-jinja", "chat.jinja", True,
               "Render the model's template; otherwise use the one of libllama's that it resembles.", "on"),
        Option("--chat-template $CHAT_TEMPLATE", "chat.template", _TEMPLATE_OR_NONE,
               "Jinja source, or the name of one of libllama's templates.", "the model's"),
        Option("--chat-template-file $CHAT_TEMPLATE_FILE", "chat.template", from_file(_TEMPLATE.read),
               "The same, from a file."),
        Option("--chat-template-kwargs $CHAT_TEMPLATE_KWARGS", "chat.template_kwargs",
               Value("JSON", _json_object, lambda earlier, later: earlier | later),
               "Variables for the template."),
        Option("--skip-chat-parsing $SKIP_CHAT_PARSING / --no-skip-chat-parsing", "chat.parses_replies",
               False, "Leave reasoning and tool calls in the content.", "off"),
        Option("--prefill-assistant $PREFILL_ASSISTANT / --no-prefill-assistant", "chat.prefill_assistant",
               True, "Continue a last message that is the assistant's.", "on"),
        Option("-rea --reasoning $REASONING", "chat.reasoning",
               choice(("on", "off", "auto")).then({"on": True, "off": False}.get),
               "Tell the template whether the model is to reason.", "auto"),
        Option("--reasoning-format $THINK", "chat.reasoning_format",
               choice(REASONING_FORMATS, "FORMAT"),
               "deepseek or auto moves reasoning to reasoning_content; deepseek-legacy and none leave it in "
               "a stream's content, and none in every answer's."),
        Option("--reasoning-effort $REASONING_EFFORT", "chat.reasoning_effort",
               text("LEVEL").then(lambda level: None if level == "default" else level),
               "Passed to the template.", "the template's"),
        Option("--reasoning-budget $THINK_BUDGET", "chat.reasoning_budget", integer(0, automatic=("-1",)),
               "End the reasoning after this many tokens.", "no limit"),
        Option("--reasoning-budget-message $THINK_BUDGET_MESSAGE", "chat.reasoning_budget_message",
               text("TEXT", may_be_empty=True), "The reasoning's last words when its budget is spent."),
        Option("--reasoning-preserve $REASONING_PRESERVE / --no-reasoning-preserve",
               "chat.reasoning_preserve",
               True, "Keep the reasoning of earlier turns in the prompt.",
               "if the template has a switch for it"),
    ],
    "Answers": [
        Option("-n --n-predict --predict $N_PREDICT", "generation.max_tokens",
               integer(0, automatic=("-1", "-2")), "The longest answer.", "until the context is full"),
        Option("-r --reverse-prompt", "generation.stop", repeated(text("TEXT")),
               "End an answer at this text."),
        Option("-e --escape / --no-escape", "escapes", True,
               r"Read \n, \t, \xHH and the like in --reverse-prompt and --dry-sequence-breaker.", "on"),
        Option("-sp --special", "generation.shows_special", True, "Keep control tokens in the text."),
        Option("--spm-infill", "generation.spm_infill", True, "Put the suffix before the prefix in /infill."),
        Option("--grammar", "generation.grammar", _GRAMMAR, "A grammar that answers must follow."),
        Option("--grammar-file", "generation.grammar", from_file(_GRAMMAR.read), "The same, from a file."),
        Option("-j --json-schema", "generation.grammar", _SCHEMA, "A JSON schema that answers must follow."),
        Option("-jf --json-schema-file", "generation.grammar", from_file(_SCHEMA.read),
               "The same, from a file."),
    ],
    "Sampling": [
        Option("--temp --temperature $TEMPERATURE", "temperature", number(),
               "0 always picks the likeliest token."),
        Option("--top-k $TOP_K", "top_k", integer(), "Keep this many tokens; 0 keeps all."),
        Option("--top-p $TOP_P", "top_p", number(0), "Keep the likeliest tokens that add up to this."),
        Option("--min-p $MIN_P", "min_p", number(),
               "Keep tokens with at least this share of the best one's chance."),
        Option("--typical --typical-p", "typical_p", number(0),
               "Keep the most typical tokens that add up to this."),
        Option("--top-nsigma --top-n-sigma", "top_n_sigma", number(),
               "Keep logits within this many standard deviations of the best; -1 keeps all."),
        Option("--repeat-last-n", "repeat_last_n", integer(-1),
               "How far back penalties look; -1 is all the way."),
        Option("--repeat-penalty $REPEAT_PENALTY", "repeat_penalty", number(1e-6),
               "Scales down the logit of a token seen before."),
        Option("--presence-penalty $PRESENCE_PENALTY", "presence_penalty", number(),
               "Taken from the logit of a token seen before."),
        Option("--frequency-penalty $FREQUENCY_PENALTY", "frequency_penalty", number(),
               "Taken from it for each time it was seen."),
        Option("-s --seed", "seed", integer(-1, 2**63), "-1 gives each request a random one."),
        Option("--ignore-eos", "ignore_eos", True, "Never pick a token that ends the answer."),
        Option("-l --logit-bias", "logit_bias", _BIAS, "Add to a token's logit."),
        Option("--samplers", "samplers", Value("A;B", lambda names: samplers_by_name(names.split(";"))),
               "The filters, in order."),
        Option("--sampler-seq --sampling-seq", "samplers", Value("LETTERS", samplers_by_letter),
               "The same, with a letter for each.", "edskypmxt"),
    ],
    "Rarer samplers": [
        Option("--dynatemp-range", "dynatemp_range", number(),
               "How far the temperature may move with the entropy."),
        Option("--dynatemp-exp", "dynatemp_exponent", number(), "The exponent of that movement."),
        Option("--xtc-probability", "xtc_probability", number(),
               "The chance of dropping all but the last of the tokens above --xtc-threshold."),
        Option("--xtc-threshold", "xtc_threshold", number(),
               "A token's chance, above which XTC may drop it."),
        Option("--dry-multiplier", "dry_multiplier", number(),
               "The penalty for continuing a repeated sequence."),
        Option("--dry-base", "dry_base", number(1), "What each further repeated token multiplies it by."),
        Option("--dry-allowed-length", "dry_allowed_length", integer(0), "The longest repeat that is free."),
        Option("--dry-penalty-last-n", "dry_penalty_last_n", integer(-1), "How far back DRY looks."),
        Option("--dry-sequence-breaker", "dry_sequence_breakers", _BREAKER,
               "Text that ends a sequence for DRY, or none.", 'a new line, :, " and *'),
        Option("--mirostat", "mirostat", integer(0, 2), "Mirostat's version, in place of the other filters."),
        Option("--mirostat-ent", "mirostat_tau", number(), "The entropy that it aims for."),
        Option("--mirostat-lr", "mirostat_eta", number(), "Its learning rate."),
        Option("--adaptive-target", "adaptive_target", number(high=1),
               "The chance that the adaptive_p sampler aims for; below 0 is off."),
        Option("--adaptive-decay", "adaptive_decay", number(0, 0.99), "How long it remembers its picks."),
    ],
}
# fmt: on
