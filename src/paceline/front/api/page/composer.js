// The box in which a question is written. Each chat has its own unsent text and images.

import { button, byId, element, notify, submitOnEnter } from "./dom.js";
import { remember, remembered, unsentImages } from "./store.js";

let chatId;
let images = [];
let takesImages = true;

/** `onSend` gets the question, unless an answer is arriving. */
export function setUpComposer(onSend, onStop) {
  const message = byId("message");
  message.readOnly = false; // The page waits for the stored chats, and text typed before then would be lost.
  submitOnEnter(message);
  message.oninput = () => remember(`unsent:${chatId}`, message.value);
  message.onpaste = (event) => {
    // A copy from a spreadsheet or a document has a picture of its text too.
    if (!event.clipboardData.getData("text/plain")) attach(event.clipboardData.files);
  };
  byId("attach").onclick = () => byId("image-files").click();
  byId("image-files").onchange = ({ target }) => attach(target.files).then(() => { target.value = ""; });
  byId("stop").onclick = onStop;
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const question = { text: message.value, images };
    if (byId("send").disabled || !(question.text.trim() || images.length)) return;
    forgetUnsent(chatId);
    message.value = "";
    showImages([]);
    onSend(question);
  };
}

export async function showUnsent(id) {
  chatId = id;
  byId("message").value = remembered(`unsent:${id}`) ?? "";
  showImages([]);
  const stored = await unsentImages.get(id);
  if (stored && chatId === id) showImages(stored);
}

export function forgetUnsent(id) {
  remember(`unsent:${id}`, "");
  unsentImages.delete(id);
}

/** Stop has a place of its own, so that a double click on Send cannot reach it. */
export function showAnswering(isAnswering) {
  if ([byId("send"), byId("stop")].includes(document.activeElement)) byId("message").focus();
  byId("send").disabled = isAnswering;
  byId("stop").hidden = !isAnswering;
}

/** Nothing is known of a model that is not loaded, so the server is left to refuse. */
export function suitComposerTo(model) {
  takesImages = !model?.meta || model.architecture.input_modalities.includes("image");
  byId("attach").hidden = !takesImages;
}

async function attach(files) {
  for (const file of [...files]) {
    if (!takesImages) return notify("This model takes no images.");
    try {
      (await createImageBitmap(file)).close();
      const url = await dataUrl(file);
      keepImages([...images, url]);
      notify("");
    } catch {
      notify(`${file.name} is not an image that can be read.`);
    }
  }
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    Object.assign(new FileReader(), { onload: ({ target }) => resolve(target.result), onerror: reject }).readAsDataURL(file);
  });
}

function keepImages(urls) {
  unsentImages.put(chatId, urls);
  showImages(urls);
}

function showImages(urls) {
  images = urls;
  byId("attachments").replaceChildren(...urls.map((src, at) => element(
    "span",
    {},
    element("img", { src, alt: "An image to send" }),
    button("×", () => keepImages(images.toSpliced(at, 1)), { ariaLabel: "Remove this image" }),
  )));
}
