// Showing a passage of the model's Markdown. The library escapes any HTML in it, and drops links that run scripts.

import { copyButton, element } from "./dom.js";
import { tintWords } from "./tints.js";
import markdownIt from "./vendor/markdown-it.js";

const markdown = markdownIt({ html: false, breaks: true }).disable("image"); // An image would be an outside request.

// The page's policy forbids style attributes, which is how the library aligns a table's cells.
for (const cell of ["th_open", "td_open"]) {
  markdown.renderer.rules[cell] = (tokens, at) => {
    const side = tokens[at].attrGet("style")?.replace("text-align:", "") ?? "left";
    return `<${tokens[at].tag} class="${side}">`;
  };
}

const shownAs = new WeakMap(); // each block's HTML, before it got its buttons

/** Blocks that have not changed are kept, so that a selection or a click outlasts the rest of the stream. */
export function showMarkdown(container, { text, runs }, isTinted) {
  const { content } = element("template", { innerHTML: markdown.render(text) });
  if (isTinted) tintWords(content, text, runs);
  const blocks = [...content.children];
  blocks.forEach((block, at) => {
    const [old, html] = [container.children[at], block.outerHTML];
    if (shownAs.get(old) === html) return;
    const shown = finished(block);
    shownAs.set(shown, html);
    if (old) old.replaceWith(shown);
    else container.append(shown);
  });
  while (container.children.length > blocks.length) container.lastChild.remove();
}

function finished(block) {
  const holder = element("div", {}, block);
  for (const link of holder.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  for (const code of holder.querySelectorAll("pre > code")) {
    const [listing, language] = [code.parentNode, code.className.replace("language-", "")];
    const frame = element("figure", {}, element("figcaption", {}, language, copyButton(() => code.textContent)));
    listing.replaceWith(frame);
    frame.append(listing);
  }
  return holder.firstChild;
}
