// The open chat's questions and answers, with what can be done to each.

import { button, byId, copyButton, element, submitOnEnter } from "./dom.js";
import { showMarkdown } from "./markdown.js";

const MARKS = {
  "interrupted": () => "This answer is unfinished.",
  "stopped": () => "You stopped this answer.",
  "limit": () => "This answer reached the limit on its length.",
  "full": () => "This answer was cut off, because the chat has filled the model's context.",
  "too long": (error, at) => at ? "This chat has filled the model's context." : `Not answered: ${error}`,
  "failed": (error) => `This answer failed: ${error}`,
};

const editors = new WeakMap(); // those that are open, by question, so that a redraw keeps their text

/** `actions` has `askAgain(at, question)` and `startAfresh(question)`. `live` is the answer that is arriving, if any. */
export function showTranscript(turns, live, actions) {
  const focused = document.activeElement;
  keepingEndInView(() => byId("transcript").replaceChildren(...turns.flatMap((turn, at) => [
    editors.get(turn.question) ?? questionNode(turn.question, (edited) => actions.askAgain(at, edited)),
    answerNode(turn, at, turn.answer === live, actions),
  ])));
  if (focused.closest(".editor")) focused.focus({ preventScroll: true });
}

/** Brings the last answer up to date, and leaves the rest alone. */
export function showLiveAnswer(answer) {
  keepingEndInView(() => showPassages(byId("transcript").lastChild, answer));
}

export function scrollToEnd() {
  byId("transcript").scrollTop = byId("transcript").scrollHeight;
}

function keepingEndInView(change) {
  const { scrollHeight, scrollTop, clientHeight } = byId("transcript");
  change();
  byId("transcript").scrollTop = scrollTop;
  if (scrollHeight - scrollTop - clientHeight < 40) scrollToEnd();
}

function questionNode(question, onEdited) {
  const images = question.images.map((src) => element("img", { src, alt: "An image that you sent" }));
  const edit = () => {
    const form = editor(question, onEdited, node);
    editors.set(question, form);
    node.replaceWith(form);
    form.firstChild.focus();
  };
  const bubble = element("div", { className: "bubble" }, ...images, question.text);
  const node = element("article", { className: "question" }, bubble, element("footer", {}, button("Edit", edit)));
  return node;
}

function editor(question, onEdited, unedited) {
  const text = element("textarea", { value: question.text, rows: 3, ariaLabel: "Edited message" });
  const onsubmit = (event) => {
    event.preventDefault();
    if (!(text.value.trim() || question.images.length)) return;
    close();
    onEdited({ ...question, text: text.value });
  };
  const close = () => {
    editors.delete(question);
    form.replaceWith(unedited);
  };
  const buttons = [button("Cancel", close), element("button", { className: "primary" }, "Ask again")];
  const form = element("form", { className: "editor", onsubmit }, text, element("p", { className: "buttons" }, ...buttons));
  submitOnEnter(text);
  return form;
}

function answerNode({ question, answer }, at, isLive, actions) {
  const reasoning = element("details", { open: isLive }, element("summary", {}, "Reasoning"), element("div", { className: "markdown" }));
  const node = element("article", { className: "answer", ariaBusy: isLive }, reasoning, element("div", { className: "markdown" }));
  showPassages(node, answer);
  if (isLive) return node;
  for (const warning of answer.warnings ?? []) {
    node.append(element("p", { className: "mark" }, `The server changed this request: ${warning}.`));
  }
  if (MARKS[answer.ending]) {
    node.append(element("p", { className: `mark ${answer.error ? "error" : ""}` }, MARKS[answer.ending](answer.error, at)));
  }
  const buttons = [button("Retry", () => actions.askAgain(at, question))];
  if (answer.content.text) buttons.unshift(copyButton(() => answer.content.text));
  if (answer.ending === "full") buttons.push(button("Start a new chat", () => actions.startAfresh()));
  if (answer.ending === "too long" && at) buttons.push(button("Ask in a new chat", () => actions.startAfresh(question)));
  node.append(element("footer", {}, ...buttons));
  return node;
}

function showPassages(node, answer) {
  const [reasoning, content] = node.children;
  reasoning.hidden = !answer.reasoning.text;
  showMarkdown(reasoning.lastChild, answer.reasoning, byId("tints").checked);
  showMarkdown(content, answer.content, byId("tints").checked);
}
