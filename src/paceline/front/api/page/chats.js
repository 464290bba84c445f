// The chats, as data. A chat is { format, id, updated, turns }, and a turn is { question, answer }.
// A question is { text, images }, where an image is a data URL. `newAnswer` shows what an answer is.

import { storedChats } from "./store.js";

const FORMAT = 1;

export const chats = new Map((await storedChats.all()).map((chat) => [chat.id, chat]));
const otherTabs = new BroadcastChannel("paceline chats");

export function newChat(turns = []) {
  const id = crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
  return { format: FORMAT, id, updated: 0, turns };
}

export function newAnswer() {
  return {
    content: { text: "", runs: [] }, // A run is [origin, number of characters].
    reasoning: { text: "", runs: [] },
    // It stays "interrupted" if the page goes first. Else: "done", "stopped", "limit", "full", "too long" or "failed".
    ending: "interrupted",
    error: "",
    warnings: [], // what the server changed in order to answer; a stored answer may lack this
    figures: { origins: {} }, // and later: speed, speedup, nDrafts, acceptedByPosition and costs
  };
}

// Other tabs are told first, since this one may close before the store has answered.
export function save(chat) {
  chats.set(chat.id, Object.assign(chat, { updated: Date.now() }));
  otherTabs.postMessage({ id: chat.id, chat });
  return storedChats.put(chat.id, chat);
}

export function remove(id) {
  chats.delete(id);
  otherTabs.postMessage({ id });
  return storedChats.delete(id);
}

/** Takes up what other tabs store, so that this one never writes an older chat over it. */
export function followOtherTabs(onChange) {
  otherTabs.onmessage = ({ data: { id, chat } }) => {
    if (chat) chats.set(id, chat);
    else chats.delete(id);
    onChange(id);
  };
}

/**
 * The messages that ask for the last turn's answer. Templates insist that roles alternate, so a question with no
 * answer joins the next one. What the server refused is left out, since it would be refused again.
 */
export function messagesOf(turns, system) {
  const messages = system ? [{ role: "system", content: system }] : [];
  let unanswered = [];
  for (const { question, answer } of turns.slice(0, -1)) {
    if (answer.content.text || answer.reasoning.text) {
      const reasoning = answer.reasoning.text ? { reasoning_content: answer.reasoning.text } : {};
      messages.push(userMessage([...unanswered, question]));
      messages.push({ role: "assistant", content: answer.content.text, ...reasoning });
      unanswered = [];
    } else {
      unanswered = answer.error ? [] : [...unanswered, question];
    }
  }
  return [...messages, userMessage([...unanswered, turns.at(-1).question])];
}

function userMessage(questions) {
  const text = questions.map((question) => question.text).join("\n\n");
  const images = questions.flatMap((question) => question.images).map((url) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: images.length ? [...images, { type: "text", text }] : text };
}
