// The system prompt and the sampling settings. A number's name in the form is its field in a request.

import { byId } from "./dom.js";
import { remember, remembered } from "./store.js";

const form = byId("settings").querySelector("form");
const fields = [...form.elements].filter(({ name }) => name);
const IN_PLACE_OF_NONE = { max_tokens: "no limit", seed: "random" };

/** Returns `system`, and each number that is set. */
export function settings() {
  return remembered("settings") ?? {};
}

export function showServerDefaults(props) {
  for (const field of fields.filter(({ type }) => type === "number")) {
    const value = props?.default_generation_settings.params[field.name];
    const isNone = field.name in IN_PLACE_OF_NONE && !(value >= 0 && value <= field.max);
    field.placeholder = value === undefined ? "" : isNone ? IN_PLACE_OF_NONE[field.name] : value;
  }
}

byId("show-settings").onclick = () => {
  for (const field of fields) field.value = settings()[field.name] ?? "";
  byId("settings").showModal();
};
byId("clear-settings").onclick = () => form.reset();
byId("cancel-settings").onclick = () => byId("settings").close();
form.onsubmit = () => remember("settings", Object.fromEntries(
  fields
    .filter(({ value }) => value.trim())
    .map(({ name, type, value }) => [name, type === "number" ? Number(value) : value]),
));
