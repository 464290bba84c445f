"""Where Paceline differs on purpose. Any other difference fails the comparison."""

import re
from typing import NamedTuple


class Deliberate(NamedTuple):
    case: str  # This pattern is searched for in a request's name.
    difference: str  # This pattern must match the whole difference.
    reason: str

    def covers(self, case: str, difference: str) -> bool:
        return bool(re.search(self.case, case) and re.fullmatch(self.difference, difference))


_SETTINGS = r".*\.(generation_settings|params)\."

# fmt: off
DELIBERATE = (
    Deliberate("", r"status (500 -> 400|[45]00 -> 501)",
               "A client's mistake gets 400, and an image with no projector 501"),
    Deliberate("unknown (sampler|adapter)|suffix", r"status 200 -> (400|501)",
               "An unknown sampler or adapter, and `suffix`, are refused and not ignored"),
    Deliberate("more choices than slots|whole-context|late system|two prefills|prefill with a call|not JSON",
               r"status (400|500) -> 200",
               "More choices than slots, a `repeat_last_n` of -1, a late system message and a history that "
               "needs repair work"),
    Deliberate("", rf"[-+] {_SETTINGS}(logit_bias|preserved_tokens|dry_sequence_breakers|stop)\b.*",
               "Echoed settings have every list, as it was asked for: `ignore_eos` adds no bias"),
    Deliberate("props|slots|metrics", r"\+ .*(\.paceline|\.plan|paceline:).*",
               "`/props`, `/slots` and `/metrics` have Paceline's own entries"),
    Deliberate("", r"\+ .*timings\.(draft_speedup|cache_(matched|source|changed)).*",
               "`timings` has `draft_speedup`, and says more of the cache than `cache_n`"),
    Deliberate("", r"\+ .*\.warnings\b.*",
               "A reply has `warnings` if a schema was loosened or the request repaired"),
    Deliberate("metrics", r"[-+] TYPE llamacpp:n_tokens_max .*", "`n_tokens_max` is declared a gauge"),
    Deliberate("streamed",
               r"- (token \$\.timings.*"
               r"|(token|progress) \$(\.__verbose.*|\.tokens\[].*|: null|.*logprobs: null))",
               "A stream has no null event or filler token, `__verbose` only at its end, and `timings` only "
               "there, with progress or with `timings_per_token`"),
    Deliberate("/v1/(messages|responses).*streamed",
               r"[-+] order: .*(content_block|output_item|_text|arguments).*|\+ \S+ \$.*",
               "Anthropic's and Responses' streams close each block before the next, and have the fields and "
               "events that the official clients expect"),
    Deliberate("/(messages|responses)", r"[-+] .*(stop_reason = |output_tokens_details).*",
               "Anthropic's `stop_reason` can be `stop_sequence`, and Responses' usage has "
               "`output_tokens_details`"),
    Deliberate("tool call", r"- token \$\.choices\[]\.delta\.content: string",
               "A required call has no text before it, only reasoning"),
    Deliberate("cut off", r"[-+] .*(status = .*complete.*|incomplete_details.*)",
               "A response that was cut off says `incomplete`"),
    Deliberate("of a router", r"- \$\.data\[]\.context_length.*",
               "A router lists a model's `context_length` only once it is loaded"),
    Deliberate("", r"- header x-accel-buffering", "Only streams have the header `X-Accel-Buffering`"),
)
# fmt: on
