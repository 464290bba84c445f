// Following the server: whether it is there, whether it takes the key, and which models it has.

import { byId } from "./dom.js";
import { forgetKey, get, ServerError, useKey } from "./server.js";
import { remember, remembered } from "./store.js";

const LOOK_EVERY_MS = 2000;

let models = [];
let nLooks = 0;
let timer;
let onModel;

/** The chosen model's entry in the server's list. Only one that is loaded has `meta`. */
export function chosenModel() {
  return models.find(({ id }) => id === byId("model").value);
}

/** Asking about a model never loads it. */
export async function fetchProps(model = chosenModel()) {
  if (!model?.meta) return undefined;
  return get(`props?${new URLSearchParams({ model: model.id, autoload: false })}`).catch(() => undefined);
}

/** `listener` is called whenever the chosen model, or anything about it, has changed. */
export function connect(listener) {
  onModel = listener;
  byId("model").onchange = () => {
    remember("model", byId("model").value);
    describeModel();
    onModel();
  };
  byId("unlock").onsubmit = (event) => {
    event.preventDefault();
    useKey(byId("key").value.trim());
    byId("connection").textContent = "Checking the key…";
    look();
  };
  look();
}

/** It goes on looking, except while it waits for a key, since the server logs each refusal. */
export async function look() {
  clearTimeout(timer);
  const number = ++nLooks;
  const reply = await get("models").catch((error) => error);
  if (number !== nLooks) return;
  if (reply.code === 401) return askForKey();
  timer = setTimeout(look, LOOK_EVERY_MS);
  if (!byId("unlock").hidden && (reply.data || reply instanceof ServerError)) {
    byId("unlock").hidden = true;
    byId("key").value = "";
    byId("message").focus();
  }
  if (reply.data) showModels(reply.data);
  else if (reply.code === 503) say(`The server is not ready: ${reply.message}`);
  else if (reply instanceof ServerError && reply.code < 500) say(`The server refuses this page: ${reply.message}`, "error");
  else say("The server is not answering. The page will reconnect when it is back.", "error");
}

function say(text, className = "") {
  const line = byId("connection");
  if (line.textContent !== text) Object.assign(line, { textContent: text, className });
}

function askForKey() {
  const hasTried = !byId("unlock").hidden && byId("key").value;
  const hint = /[^ -~]|["']/.test(byId("key").value) ? " Look for quotes or other marks that were pasted with it." : "";
  say(hasTried ? `Not accepted. Try another key.${hint}` : "This server needs an API key.", hasTried ? "error" : "");
  forgetKey();
  byId("unlock").hidden = false;
  byId("key").focus();
  byId("key").select();
}

function showModels(listed) {
  const [select, before] = [byId("model"), JSON.stringify(chosenModel())];
  const names = (entries) => JSON.stringify(entries.map(({ id }) => id));
  if (names(listed) !== names(models)) {
    const named = (name) => listed.find(({ id }) => id === name);
    const chosen = named(select.value) ?? named(remembered("model")) ?? listed.find(({ meta }) => meta) ?? listed[0];
    select.replaceChildren(...listed.map(({ id }) => new Option(id, id, false, id === chosen.id)));
  }
  models = listed;
  select.hidden = !listed[0]?.status; // Only a router's models have a status.
  describeModel();
  if (JSON.stringify(chosenModel()) !== before) onModel();
}

function describeModel() {
  const model = chosenModel();
  if (!model) say("This server lists no models.", "error");
  else say(model.status?.value === "loading" ? `Loading ${model.id}…` : "");
}
