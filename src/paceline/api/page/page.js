// The chat. Text from the model or the server reaches the page only through `textContent`.

import { drawAcceptance, drawCosts, element } from "./charts.js";
import { events, get, useKey } from "./server.js";

const $ = (id) => document.getElementById(id);
const PROPS_MS = 1000; // how often the cost curve is fetched while tokens arrive

let messages = [];
let answering = null; // an AbortController

/** One answer, on the page and as the message that later turns send back. */
class Answer {
  message = { role: "assistant", content: "" };
  counts = { target: 0, head: 0, copy: 0, phrase: 0, forced: 0 };
  node = element("div", "assistant");
  #reasoning = element("details");
  #nTokens = 0;
  #firstMs;

  constructor() {
    Object.assign(this.#reasoning, { hidden: true, open: true }).append(element("summary", "", "Reasoning"));
    this.node.append(this.#reasoning);
  }

  add({ content, reasoning_content: reasoning }, origin) {
    if (reasoning) {
      this.#reasoning.hidden = false;
      this.#reasoning.append(element("span", origin, reasoning));
      this.message.reasoning_content = (this.message.reasoning_content ?? "") + reasoning;
    }
    if (content) {
      this.node.append(element("span", origin, content));
      this.message.content += content;
    }
    if (origin) {
      this.counts[origin]++;
      this.#nTokens++;
      this.#firstMs ??= performance.now();
    }
  }

  /** The speed in tokens a second. A round's tokens arrive together, so the first moments say nothing. */
  get speed() {
    const ms = performance.now() - this.#firstMs;
    return ms > 250 ? 1000 * (this.#nTokens - 1) / ms : undefined;
  }
}

function notify(text, isError = false) {
  Object.assign($("notice"), { textContent: text, className: isError ? "error" : "" });
}

function report(error) {
  if (error.name === "AbortError") return notify("");
  $("unlock").hidden = error.code !== 401;
  notify(error.code === 401 ? "This server needs a valid API key." : error.message, true);
}

function showFigures(answer, speed) {
  $("speed").textContent = speed?.toFixed(1) ?? "–";
  for (const [origin, count] of Object.entries(answer.counts)) {
    $("origins").querySelector(`.${origin} + b`).textContent = count;
  }
}

/** Asking about a model never loads it, so one that is not loaded shows nothing. */
async function showProps() {
  const query = new URLSearchParams({ model: $("model").value, autoload: false });
  const { model_alias: name, paceline } = await get(`props?${query}`).catch(() => ({}));
  const titles = { model: "draft model", eagle3: "EAGLE-3", dflash: "DFlash", dflash2: "DFlash2", dspark: "DSpark" };
  const loaded = paceline?.drafters.map((mode) => titles[mode] ?? "MTP head") ?? [];
  const free = ["copies", "phrases"].filter((source) => paceline?.[source]);
  const drafters = [...loaded, ...free].join(" and ") || "no drafts";
  $("setup").textContent = paceline ? `${name} · ${drafters} · ${paceline.kernels} kernels` : "";
  drawCosts($("costs"), paceline?.costs);
}

async function connect() {
  try {
    const { data: models } = await get("models");
    const chosen = models.find((model) => model.meta) ?? models[0]; // one that is loaded, if any is
    $("model").replaceChildren(...models.map(({ id }) => new Option(id, id, false, id === chosen.id)));
    $("model").hidden = !chosen?.status; // only a router's models have a status
    $("unlock").hidden = true;
    notify(chosen ? "" : "This server lists no models.");
    await showProps();
  } catch (error) {
    if (error.code !== 503) return report(error);
    notify("The model is loading…");
    await untilLoaded().then(connect, report);
  }
}

async function untilLoaded() {
  for await (const { data } of events("models/sse")) if (data.status !== "loading") return;
}

function keepingEndInView(change) {
  const chat = $("chat");
  const isAtEnd = chat.scrollHeight - chat.scrollTop - chat.clientHeight < 40;
  change();
  if (isAtEnd) chat.scrollTop = chat.scrollHeight;
}

async function stream(answer, history, signal) {
  const body = JSON.stringify({ model: $("model").value, messages: history, stream: true, return_origins: true });
  let lookedMs = -Infinity;
  for await (const { choices, paceline, timings } of events("v1/chat/completions", { method: "POST", body, signal })) {
    notify("");
    keepingEndInView(() => answer.add(choices[0]?.delta ?? {}, paceline?.origin));
    showFigures(answer, timings?.predicted_per_second ?? answer.speed);
    if (paceline?.accepted_by_position) {
      drawAcceptance($("acceptance"), paceline.n_drafts, paceline.accepted_by_position);
    }
    if (performance.now() - lookedMs > PROPS_MS) {
      lookedMs = performance.now();
      showProps();
    }
  }
}

async function ask(content) {
  const history = messages; // "New chat" may replace `messages` meanwhile
  const [question, answer] = [element("div", "user", content), new Answer()];
  history.push({ role: "user", content });
  $("chat").append(question, answer.node);
  $("chat").scrollTop = $("chat").scrollHeight;
  $("message").value = "";
  $("send").textContent = "Stop";
  notify("Waiting for the model…");
  answering = new AbortController();
  await stream(answer, history, answering.signal).catch(report);
  answering = null;
  $("send").textContent = "Send";
  if (answer.message.content || answer.message.reasoning_content) {
    history.push(answer.message);
  } else { // templates insist that turns alternate, so the question goes back to the box
    history.pop();
    question.remove();
    answer.node.remove();
    $("message").value ||= content;
  }
  await showProps();
}

$("ask").onsubmit = (event) => {
  event.preventDefault();
  if (answering) answering.abort();
  else if ($("message").value.trim()) ask($("message").value);
};
$("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) $("ask").requestSubmit();
};
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  useKey($("key").value.trim());
  connect();
};
$("clear").onclick = () => {
  answering?.abort();
  messages = [];
  $("chat").replaceChildren();
};
$("model").onchange = showProps;

connect();
