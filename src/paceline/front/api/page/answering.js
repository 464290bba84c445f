// Filling in an answer from the server's stream.

import { events, ServerError } from "./server.js";

const STEADY_AFTER_MS = 250; // A round's tokens arrive together, so the first moments say nothing of speed.
const CUT_OFF = "the connection to the server was lost";

/** Calls `onChange` after each piece. It never throws: the answer's `ending` says how it went. */
export async function fillAnswer(answer, request, signal, onChange) {
  const body = { ...request, stream: true, return_origins: true, timings_per_token: true };
  try {
    for await (const chunk of events("v1/chat/completions", body, signal)) {
      take(answer, chunk);
      onChange();
    }
    if (answer.ending === "interrupted") throw new ServerError({ message: CUT_OFF });
  } catch (error) {
    if (signal.aborted) answer.ending = "stopped";
    else if (error.type === "exceed_context_size_error") Object.assign(answer, { ending: "too long", error: error.message });
    else Object.assign(answer, { ending: "failed", error: error instanceof ServerError ? error.message : CUT_OFF });
  }
}

function take(answer, { choices: [choice], paceline = {}, timings, warnings }) {
  const { figures } = answer;
  if (warnings) answer.warnings = warnings;
  append(answer.reasoning, choice?.delta.reasoning_content, paceline.origin);
  append(answer.content, choice?.delta.content, paceline.origin);
  if (paceline.origin) figures.origins[paceline.origin] = (figures.origins[paceline.origin] ?? 0) + 1;
  if (timings?.predicted_ms > STEADY_AFTER_MS || choice?.finish_reason) {
    Object.assign(figures, { speed: timings.predicted_per_second, speedup: timings.draft_speedup });
  }
  if (choice?.finish_reason) {
    Object.assign(figures, { nDrafts: paceline.n_drafts, acceptedByPosition: paceline.accepted_by_position });
    answer.ending = choice.finish_reason !== "length" ? "done" : paceline.context_full ? "full" : "limit";
  }
}

function append(passage, text, origin = "target") {
  if (!text) return;
  passage.text += text;
  if (passage.runs.at(-1)?.[0] === origin) passage.runs.at(-1)[1] += text.length;
  else passage.runs.push([origin, text.length]);
}
