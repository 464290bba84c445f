// Tinting each word of rendered Markdown by where most of its characters came from.

import { element } from "./dom.js";

const words = new Intl.Segmenter(undefined, { granularity: "word" });
const MOST_MARKUP = 400; // characters of source that may lie between two words, as a link's address does

/** Rendering keeps the source's words in order, so each is looked for just after the last. */
export function tintWords(root, source, runs) {
  const origins = runs.flatMap(([origin, length]) => Array(length).fill(origin));
  let cursor = 0;
  for (const node of textNodes(root)) {
    const pieces = [];
    for (const { segment: word } of words.segment(node.data)) {
      const isSpace = !word.trim();
      const skipped = isSpace ? -1 : source.slice(cursor, cursor + MOST_MARKUP + word.length).indexOf(word);
      if (skipped >= 0) cursor += skipped + word.length;
      const origin = skipped < 0 ? "target" : commonest(origins.slice(cursor - word.length, cursor));
      pieces.push(origin === "target" ? word : element("span", { className: origin }, word));
    }
    node.replaceWith(...pieces);
  }
}

function textNodes(root) {
  const [walker, nodes] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

function commonest(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((one, other) => other[1] - one[1])[0][0];
}
