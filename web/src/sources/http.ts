// HTTP requests that can be cancelled, do not wait for ever, and are tried again.
//
// All are GETs whose only header of ours is a single `Range`, which needs no CORS preflight and makes `fetch` ask for
// bytes that are not compressed.

import { BlueshiftError, messageOf } from "../errors.js";

/** The pauses between attempts that get no further. A server that has never answered is given up sooner. */
const FIRST_PAUSES_MS = [100, 400];
const PAUSES_MS = [200, 1000, 3000];
const SILENCE_MS = 20_000;

export interface Reply {
  status: number;
  headers: Headers;
  /** If so, most headers are hidden unless the server exposes them. */
  crossOrigin: boolean;
  /** The next bytes of the body, or `undefined` at its end. */
  next(): Promise<Uint8Array | undefined>;
}

/** A failure that another attempt may not have. */
export class Transient extends Error {}

/** No answer came, or none that the page may see: browsers do not tell the two apart. */
export class Unanswered extends Transient {}

export class Client {
  constructor(
    private readonly headers: [string, string][],
    readonly signal: AbortSignal,
    private readonly silenceMs = SILENCE_MS,
  ) {}

  /** How to get at what needs a login. */
  get tokenAdvice(): string {
    return this.headers.length > 0
      ? "check that the token in `headers` may read it"
      : 'pass a token, as in `headers: { Authorization: "Bearer …" }`';
  }

  /** One attempt. What `use` leaves of the body is not downloaded. */
  async get<T>(url: string, range: string | undefined, use: (reply: Reply) => Promise<T> | T): Promise<T> {
    this.signal.throwIfAborted();
    const request = new AbortController();
    const abort = () => request.abort();
    const patiently = async <U>(step: Promise<U>, failure: (cause: unknown) => Error) => {
      const timer = setTimeout(abort, this.silenceMs);
      try {
        return await step;
      } catch (cause) {
        this.signal.throwIfAborted();
        throw request.signal.aborted ? new Transient("the server has fallen silent") : failure(cause);
      } finally {
        clearTimeout(timer);
      }
    };

    const headers = new Headers(this.headers);
    if (range) headers.set("range", `bytes=${range}`);
    this.signal.addEventListener("abort", abort);
    try {
      // The HTTP cache would keep a second copy of the weights, and hide that a file has changed.
      const sent = fetch(url, { headers, cache: "no-store", signal: request.signal });
      const response = await patiently(sent, (cause) => new Unanswered(whyUnanswered(url, cause), { cause }));
      const { status } = response;
      if (status === 429) throw new Transient("the server has had too many requests (HTTP 429); wait a few minutes");
      if (status === 408 || status >= 500) throw new Transient(`the server answered HTTP ${status}`);
      const body = response.body?.getReader();
      const dropped = (cause: unknown) => new Transient("the connection dropped", { cause });
      const next = async () => body && (await patiently(body.read(), dropped)).value;
      return await use({ status, headers: response.headers, crossOrigin: response.type === "cors", next });
    } finally {
      this.signal.removeEventListener("abort", abort);
      abort();
    }
  }

  /** Repeats `attempt` after transient failures. With `position`, it goes on for as long as that advances. */
  async retry<T>(what: string, attempt: () => Promise<T>, position?: () => number): Promise<T> {
    const pauses = position ? PAUSES_MS : globalThis.navigator?.onLine === false ? [] : FIRST_PAUSES_MS;
    for (let failures = 0; ;) {
      const before = position?.();
      try {
        return await attempt();
      } catch (cause) {
        if (!(cause instanceof Transient)) throw cause;
        if (position?.() !== before) failures = 0;
        const pause = pauses[failures++];
        if (pause === undefined) {
          throw new BlueshiftError("network", `${what} cannot be downloaded: ${cause.message}`, { cause });
        }
        await sleep(pause, this.signal);
      }
    }
  }
}

function whyUnanswered(url: string, error: unknown): string {
  const { host, origin } = new URL(url);
  const page = globalThis.location?.origin;
  // Node has the reason one level down.
  if (!page) return `${host} cannot be reached (${messageOf((error as Error).cause ?? error)})`;
  if (!navigator.onLine) return "this device is offline";
  if (origin === page) return `${host} cannot be reached`;
  return `${host} cannot be reached, or does not allow requests from ${page} (CORS: Access-Control-Allow-Origin)`;
}

export function sleep(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      if (signal.aborted) reject(signal.reason as Error);
      else resolve();
    };
    const timer = setTimeout(end, ms);
    signal.addEventListener("abort", end);
    if (signal.aborted) end();
  });
}

/** Reads a body to its end, or until it has more than `limitBytes`. `length` counts on past what is kept. */
export async function collect(reply: Reply, limitBytes: number, keptBytes = Infinity) {
  const chunks: Uint8Array[] = [];
  let length = 0;
  for (let chunk; length <= limitBytes && (chunk = await reply.next()); length += chunk.length) {
    if (length < keptBytes) chunks.push(chunk);
  }
  return { bytes: concat(chunks), length };
}

export function concat(chunks: Uint8Array[]): Uint8Array {
  const bytes = new Uint8Array(chunks.reduce((sum, chunk) => sum + chunk.length, 0));
  let offset = 0;
  for (const chunk of chunks) {
    bytes.set(chunk, offset);
    offset += chunk.length;
  }
  return bytes;
}

/** What tells one version of a file from another. Servers mark the tag of a compressed copy, which is the same file. */
export function validatorOf({ headers }: Reply): string | undefined {
  return headers.get("etag")?.replace(/^W\/|-(gzip|br|zstd)(?="$)/g, "") ?? headers.get("last-modified") ?? undefined;
}

/** The start of the range and the size of the whole file, where they can be seen. */
export function contentRange({ headers }: Reply): { start?: number; size?: number } {
  const [, start, size] = /^bytes (\d+)-\d+\/(\d+)?/.exec(headers.get("content-range") ?? "") ?? [];
  return { start: start ? Number(start) : undefined, size: size ? Number(size) : undefined };
}
