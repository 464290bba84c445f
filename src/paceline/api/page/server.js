// Calls to the server. Paths are relative, so the page works under --api-prefix and behind a proxy.

export class ServerError extends Error {
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

/** The key is kept for this tab only. */
export function useKey(key) {
  sessionStorage.setItem("key", key);
}

async function call(path, options) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.ok) return response;
  const fallback = { error: { message: `HTTP ${response.status}`, code: response.status } };
  throw new ServerError((await response.json().catch(() => fallback)).error);
}

export async function get(path) {
  return (await call(path)).json();
}

/** Yields the data of each server-sent event. */
export async function* events(path, options) {
  const reader = (await call(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = "", read; !(read = await reader.read()).done;) {
      const lines = (rest + read.value).split("\n");
      rest = lines.pop();
      for (const line of lines.filter((line) => line.startsWith("data: {"))) {
        const event = JSON.parse(line.slice("data: ".length));
        if (event.error) throw new ServerError(event.error);
        yield event;
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
