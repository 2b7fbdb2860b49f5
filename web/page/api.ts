// The server's API. Addresses are relative, so that the page works under a proxy's path prefix.

import type { ChatCompletionChunk } from "blueshift-llm";

export class ServerError extends Error {
  constructor(
    message: string,
    readonly status?: number,
    readonly code?: string,
  ) {
    super(message);
  }
}

interface Refusal {
  error?: { message?: string; code?: string };
}

let key = "";

export const setKey = (next: string): void => void (key = next);

/** Posts `body`, if there is one. */
export async function request(path: string, body?: object, signal?: AbortSignal): Promise<Response> {
  const headers = {
    ...(body && { "Content-Type": "application/json" }),
    ...(key && { Authorization: `Bearer ${key}` }),
  };
  const sending = fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  const response = await sending.catch(() => {
    throw new ServerError("The server cannot be reached. Check that it is still running.");
  });
  if (response.ok) return response;
  // A proxy's errors are not JSON.
  const { error } = ((await response.json().catch(() => null)) ?? {}) as Refusal;
  throw new ServerError(error?.message ?? `The server answered ${response.status}.`, response.status, error?.code);
}

/** The chunk in each server-sent event, up to `[DONE]`. */
export async function* events(response: Response): AsyncGenerator<ChatCompletionChunk, void, void> {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined) throw new ServerError("The connection to the server was lost.");
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop()!;
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data) as ChatCompletionChunk & Refusal;
      if (event.error) throw new ServerError(event.error.message ?? data, undefined, event.error.code);
      yield event;
    }
  }
}
