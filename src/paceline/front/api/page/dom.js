// Making elements. Text from users, the model or the server goes in as text, except in markdown.js.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, label);
}

export function copyButton(getText) {
  return button("Copy", async ({ target }) => {
    await copy(getText());
    target.textContent = "Copied";
    setTimeout(() => { target.textContent = "Copy"; }, 1500);
  });
}

/** Over plain HTTP, a browser gives the clipboard's own interface only to localhost. */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  document.addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }, { once: true });
  document.execCommand("copy");
}

/** Enter submits the form, and Shift+Enter starts a line. */
export function submitOnEnter(textarea) {
  textarea.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  };
}

/** Shows a fault that belongs to no answer. An empty text clears it. */
export function notify(text) {
  byId("notice").textContent = text;
}
