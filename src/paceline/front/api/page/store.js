// What this browser keeps. Chats and images go in IndexedDB, which has room for them. Settings and unsent text go
// in localStorage, which is written at once and so outlasts a reload in mid-word.

import { notify } from "./dom.js";

const NAME = `paceline:${new URL(".", location).pathname}`; // Servers behind one proxy share an origin.

const database = settled(Object.assign(indexedDB.open(NAME, 1), {
  onupgradeneeded: ({ target }) => ["chats", "unsent images"].forEach((name) => target.result.createObjectStore(name)),
}));

export const storedChats = table("chats");
export const unsentImages = table("unsent images");

export function remembered(key) {
  return JSON.parse(localStorage.getItem(`${NAME}:${key}`));
}

/** An empty value is forgotten. */
export function remember(key, value) {
  try {
    if (value) localStorage.setItem(`${NAME}:${key}`, JSON.stringify(value));
    else localStorage.removeItem(`${NAME}:${key}`);
  } catch (error) {
    complain(error);
  }
}

function table(name) {
  const run = async (mode, action) => {
    const transaction = (await database).transaction(name, mode);
    transaction.onabort = () => complain(transaction.error); // A full disk shows only when it commits.
    const request = action(transaction.objectStore(name));
    transaction.commit();
    return settled(request);
  };
  return {
    all: async () => await run("readonly", (rows) => rows.getAll()).catch(complain) ?? [],
    get: (key) => run("readonly", (rows) => rows.get(key)).catch(complain),
    put: (key, value) => run("readwrite", (rows) => rows.put(value, key)).catch(complain),
    delete: (key) => run("readwrite", (rows) => rows.delete(key)).catch(complain),
  };
}

function settled(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

function complain(error) {
  notify(`This browser could not keep your work, so a reload may lose it: ${error.message || error.name}`);
}
