// Stands in for the package where a test must choose what a model says: it repeats the user's last message.
// `calls` has what the page asked for, and a `fault` is the code of the error that ends the next reply.

globalThis.calls = [];

export class BlueshiftError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

const PIECES_PER_MS = 1;
const CHARS_PER_PIECE = 4;

async function* stream(messages, { signal, ...options }) {
  globalThis.calls.push({ messages, options });
  const { fault } = globalThis;
  globalThis.fault = undefined;
  if (fault) return yield { type: "error", error: new BlueshiftError(fault, `It failed with <i>${fault}</i>.`) };

  const text = messages.at(-1).content;
  const start = performance.now();
  let tokens = 0;
  for (; tokens * CHARS_PER_PIECE < text.length && !signal.aborted; tokens++) {
    if (tokens > (performance.now() - start) * PIECES_PER_MS) await new Promise((resolve) => setTimeout(resolve));
    yield { type: "token", token: text.slice(tokens * CHARS_PER_PIECE, (tokens + 1) * CHARS_PER_PIECE) };
  }
  const result = {
    finishReason: signal.aborted ? "aborted" : "eos",
    usage: { completionTokens: tokens, totalTokens: tokens },
    performance: { tokensPerSecond: (1000 * tokens) / (performance.now() - start), timeToFirstToken: 0 },
  };
  yield { type: "done", result };
}

export const load = async () => ({
  stream,
  device: { kind: "cpu", name: "Echo", reason: "It only repeats." },
  info: { sees: false },
  contextLength: 1e6,
  warnings: globalThis.warnings ?? [],
  getStats: () => ({ memory: { weightBytes: 0, cacheBytes: 0 } }),
  unload: async () => {},
});
export const inspect = async () => ({});
export const listModels = async () => [];
export const storageUsage = async () => ({ modelBytes: 0 });
export const removeModel = async () => {};
export const verify = async () => ({});
