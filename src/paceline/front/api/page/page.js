// The page's entry point, which joins its parts. The address names the open chat, so Back and a reload find it.

import { fillAnswer } from "./answering.js";
import { showChatList, unfoldChatList } from "./chat_list.js";
import { chats, followOtherTabs, messagesOf, newAnswer, newChat, remove, save } from "./chats.js";
import { forgetUnsent, setUpComposer, showAnswering, showUnsent, suitComposerTo } from "./composer.js";
import { chosenModel, connect, fetchProps, look } from "./connection.js";
import { byId, notify } from "./dom.js";
import { showFigures, showSetup } from "./figures.js";
import { settings, showServerDefaults } from "./settings.js";
import { remember, remembered } from "./store.js";
import { scrollToEnd, showLiveAnswer, showTranscript } from "./transcript.js";

const REDRAW_MS = 50;
const SAVE_MS = 1000;

let chat; // the open one, which is stored once it has a turn
let live; // its answer that is arriving, if any: { answer, stopper }

function show() {
  showChatList(chat.id, deleteChat);
  showTranscript(chat.turns, live?.answer, { askAgain, startAfresh });
  showFigures(chat.turns.at(-1)?.answer.figures);
  showAnswering(Boolean(live));
}

function openFromAddress() {
  stop();
  const stored = chats.get(location.hash.slice(1));
  chat = stored ?? newChat();
  showUnsent(stored?.id ?? "new");
  show();
  scrollToEnd();
}

function open(id = "") {
  if (location.hash.slice(1) !== id) history.pushState(null, "", id ? `#${id}` : location.pathname);
  notify("");
  unfoldChatList(false);
  openFromAddress();
  byId("message").focus();
}

function stop() {
  if (!live) return;
  live.answer.ending = live.answer.ending === "interrupted" ? "stopped" : live.answer.ending;
  live.stopper.abort();
  live = undefined;
}

async function ask(question) {
  const [asked, answer, stopper] = [chat, newAnswer(), new AbortController()];
  const { system, ...sampling } = settings();
  asked.turns.push({ question, answer });
  save(asked);
  if (location.hash !== `#${asked.id}`) {
    history.replaceState(null, "", `#${asked.id}`);
    showUnsent(asked.id);
  }
  live = { answer, stopper };
  notify("");
  show();
  scrollToEnd();

  const keep = () => chats.get(asked.id) === asked && save(asked); // It may be deleted, or another tab may take it up.
  const whileLive = (action) => () => live?.answer === answer && action();
  const saveSoon = atMostEvery(SAVE_MS, whileLive(keep));
  const redrawSoon = atMostEvery(REDRAW_MS, whileLive(() => {
    showLiveAnswer(answer);
    showFigures(answer.figures);
  }));
  const request = { model: chosenModel()?.id, messages: messagesOf(asked.turns, system), ...sampling };
  await fillAnswer(answer, request, stopper.signal, () => {
    saveSoon();
    redrawSoon();
  });

  keep();
  if (live?.answer === answer) {
    live = undefined;
    show();
  }
  await look();
  if (answer.figures.speed) {
    answer.figures.costs = (await fetchProps())?.paceline.costs;
    keep();
    showFigures(chat.turns.at(-1)?.answer.figures);
  }
}

/** The last turn is replaced. An earlier one starts a new chat, so that the turns after it are not lost. */
function askAgain(at, question) {
  stop();
  if (at === chat.turns.length - 1) {
    chat.turns.pop();
  } else {
    const earlier = structuredClone(chat.turns.slice(0, at));
    open();
    chat.turns = earlier;
  }
  ask(question);
}

function startAfresh(question) {
  open();
  if (question) ask(question);
}

async function deleteChat(id) {
  await remove(id);
  forgetUnsent(id);
  if (id === chat.id) open();
  else showChatList(chat.id, deleteChat);
}

/** Returns a function that has `action` run soon, and once for all the calls until then. */
function atMostEvery(ms, action) {
  let timer;
  return () => {
    timer ??= setTimeout(() => {
      timer = undefined;
      action();
    }, ms);
  };
}

setUpComposer(ask, () => {
  stop();
  show();
});
byId("new-chat").onclick = () => open();
byId("tints").checked = Boolean(remembered("tints"));
byId("tints").onchange = () => {
  remember("tints", byId("tints").checked);
  show();
};
addEventListener("popstate", () => location.hash !== `#${chat.id}` && openFromAddress());
followOtherTabs((id) => {
  if (id !== chat.id) return showChatList(chat.id, deleteChat);
  if (!chats.has(id)) return open();
  stop();
  chat = chats.get(id);
  show();
});
openFromAddress();
connect(async () => {
  const model = chosenModel();
  suitComposerTo(model);
  const props = await fetchProps(model);
  if (model?.id !== chosenModel()?.id) return;
  showSetup(props);
  showServerDefaults(props);
});
