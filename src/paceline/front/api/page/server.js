// Calls to the server. Paths are relative, so the page works under --api-prefix and behind a proxy.

const PATIENCE_MS = 10_000;

export class ServerError extends Error {
  constructor({ message, code, type }) {
    super(message);
    Object.assign(this, { code, type });
  }
}

/** The key is kept for this tab only. A header holds bytes, and the server reads them as UTF-8. */
export function useKey(key) {
  sessionStorage.setItem("authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`);
}

export function forgetKey() {
  sessionStorage.removeItem("authorization");
}

async function call(path, options) {
  const authorization = sessionStorage.getItem("authorization");
  const response = await fetch(path, { ...options, headers: authorization ? { authorization } : {} });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({})); // A proxy's errors have other shapes.
  throw new ServerError({ message: `HTTP ${response.status}`, ...error?.message && error, code: response.status });
}

export async function get(path) {
  return (await call(path, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
}

/** Posts the body, and yields the data of each server-sent event. */
export async function* events(path, body, signal) {
  const response = await call(path, { method: "POST", body: JSON.stringify(body), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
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
