// The list of chats, with the latest first.

import { chats } from "./chats.js";
import { button, byId, element } from "./dom.js";

const TITLE_LENGTH = 80;

export function showChatList(openId, onDelete) {
  const latestFirst = [...chats.values()].sort((one, other) => other.updated - one.updated);
  byId("chats").firstChild.replaceChildren(...latestFirst.map(({ id, turns }) => {
    const title = turns[0].question.text.trim().slice(0, TITLE_LENGTH) || "An image";
    const link = element("a", { href: `#${id}`, title, ariaCurrent: id === openId ? "page" : null }, title);
    link.onclick = () => unfoldChatList(false);
    const askToDelete = () => confirm(`Delete the chat “${title}”?`) && onDelete(id);
    return element("li", {}, link, button("×", askToDelete, { ariaLabel: `Delete ${title}` }));
  }));
}

/** On a narrow screen the list is folded away. */
export function unfoldChatList(isUnfolded) {
  byId("show-chats").ariaExpanded = isUnfolded;
  byId("chats").classList.toggle("unfolded", isUnfolded);
}

byId("show-chats").onclick = () => unfoldChatList(byId("show-chats").ariaExpanded !== "true");
