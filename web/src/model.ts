// A loaded model, on the caller's thread. Every way to generate is a view of one stream of events.

import type { Connection } from "./connection.js";
import { BlueshiftError, messageOf, withCode } from "./errors.js";
import { checkCallbacks } from "./options.js";
import type { Loaded, Progress, Token } from "./protocol.js";
import type { GenerateOptions, Model, Prompt, PromptOptions, Result, Stats, StreamEvent } from "./types.js";

/** Tokenizing takes some 60 bytes for each, and wasm memory is never given back. */
const MOST_CHARACTERS = 2 ** 22;

const NO_REPLY: Omit<Stats, "memory"> = {
  prefillTokens: 0,
  cachedTokens: 0,
  decodeTokens: 0,
  prefillTimeMs: 0,
  decodeTimeMs: 0,
  totalTimeMs: 0,
  timeToFirstToken: 0,
  tokensPerSecond: 0,
  prefillTokensPerSecond: 0,
};

interface Ending {
  result: Result;
  stats: Stats;
}

/** A plain object of closures, which still works inside a framework's proxy and when it is destructured. */
export function createModel(connection: Connection, { memory, ...facts }: Loaded): Model {
  let stats: Stats = { ...NO_REPLY, memory };

  async function* reply(prompt: Prompt, options?: GenerateOptions): AsyncGenerator<Token, Ending, void> {
    const { signal, onToken, onProgress, ...settings } = options ?? {};
    checkCallbacks(signal, { onToken, onProgress });
    const json = toJson({ prompt, options: settings });

    const stop = new AbortController();
    const abort = (): void => stop.abort();
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);

    const events: (Progress | Token)[] = [];
    let [running, wake] = [true, (): void => {}];
    const onEvent = (event: Progress | Token): void => {
      events.push(event);
      wake();
    };
    const ending = connection.call("generate", json, { signal: stop.signal, onEvent }).then(({ result, memory }) => {
      const { promptTokens: prefillTokens, cachedTokens, completionTokens: decodeTokens } = result.usage;
      stats = { ...result.performance, prefillTokens, cachedTokens, decodeTokens, memory };
      return { result, stats };
    });
    const settle = (): void => {
      running = false;
      wake();
    };
    const settled = ending.then(settle, settle);

    try {
      // The engine runs ahead of the caller. After an abort, what it made beyond the caller's last token is dropped.
      const seen = { text: "", tokens: new Array<number>() };
      while ((running || events.length > 0) && !stop.signal.aborted) {
        if (events.length === 0) await new Promise<void>((resolve) => (wake = resolve));
        for (const event of events.splice(0)) {
          if (stop.signal.aborted) break;
          connection.ended.throwIfAborted();
          if (event.type === "progress") {
            onProgress?.(...event.report);
            continue;
          }
          seen.text += event.token;
          seen.tokens.push(event.tokenId);
          onToken?.(event.tokenId, event.token);
          yield event;
        }
      }
      const whole = await ending;
      return seen.tokens.length < whole.result.tokens.length ? cutShort(whole, seen) : whole;
    } finally {
      signal?.removeEventListener("abort", abort);
      abort();
      await settled;
    }
  }

  async function complete(prompt: Prompt, options?: GenerateOptions): Promise<Ending> {
    const tokens = reply(prompt, options);
    for (;;) {
      const next = await tokens.next();
      if (next.done) return next.value;
    }
  }

  async function* generate(prompt: Prompt, options?: GenerateOptions): AsyncGenerator<string, void, void> {
    for await (const { token } of reply(prompt, options)) if (token) yield token;
  }

  const request = (prompt: Prompt, options?: PromptOptions): string => toJson({ prompt, options: options ?? {} });

  /** `cacheBytes` goes with the last reply. */
  const noteMemory = (memory: Stats["memory"]): void => {
    stats = { ...stats, memory: { ...memory, cacheBytes: stats.memory.cacheBytes } };
  };
  const keepExperts = (pin: boolean) => async (layer: number, experts: readonly number[]) =>
    noteMemory(await connection.call("keepExperts", toJson({ layer, experts, pin })));

  return {
    ...facts,
    generate,
    chat: generate,
    generateText: async (prompt, options) => (await complete(prompt, options)).result.text,
    async chatText(messages, options) {
      const { result } = await complete(messages, options);
      return { ...result, content: result.text };
    },
    async *generateTokens(prompt, options) {
      for await (const { tokenId } of reply(prompt, options)) yield tokenId;
    },
    async generateTokenIds(prompt, options) {
      const { result, stats } = await complete(prompt, options);
      return { tokenIds: result.tokens, stats };
    },
    async *stream(prompt, options): AsyncGenerator<StreamEvent, void, void> {
      try {
        const { result } = yield* reply(prompt, options);
        yield { type: "done", result };
      } catch (error) {
        yield { type: "error", error: withCode(error, "invalid-input") };
      }
    },
    async prefillWithLogits(prompt, options) {
      const { signal, ...settings } = options ?? {};
      checkCallbacks(signal, {});
      const { logits, ids, memory } = await connection.call("logits", request(prompt, settings), { signal });
      noteMemory(memory);
      return { logits, tokens: [...ids], seqLen: ids.length };
    },
    encode: async (text) => [...(await connection.call("encode", toJson(text)))],
    decode: async (tokenIds) => connection.call("decode", toJson(tokenIds)),
    countTokens: async (prompt, options) => (await connection.call("tokenize", request(prompt, options))).length,
    prefetchExperts: keepExperts(false),
    pinExperts: keepExperts(true),
    getStats: () => structuredClone(stats),
    unload: () => connection.close(new BlueshiftError("unloaded", "the model was unloaded; load it again")),
  };
}

function cutShort({ result, stats }: Ending, seen: Pick<Result, "text" | "tokens">): Ending {
  const completionTokens = seen.tokens.length;
  const usage = { ...result.usage, completionTokens, totalTokens: result.usage.promptTokens + completionTokens };
  return {
    result: { ...result, ...seen, usage, finishReason: "aborted" },
    stats: { ...stats, decodeTokens: completionTokens },
  };
}

/** Keeps what JSON would lose or garble: infinities, typed arrays, and half of a surrogate pair. */
function toJson(value: unknown): string {
  const keep = (_: string, value: unknown): unknown => {
    if (typeof value === "string") return value.toWellFormed();
    if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
    if (typeof value === "bigint") return Number(value);
    if (value instanceof Map) return Object.fromEntries(value);
    return ArrayBuffer.isView(value) ? Array.from(value as Uint32Array) : value;
  };
  let json: string;
  try {
    json = JSON.stringify(value ?? null, keep);
  } catch (error) {
    throw new BlueshiftError("invalid-input", `a prompt and its options must be plain data: ${messageOf(error)}`);
  }
  if (json.length <= MOST_CHARACTERS) return json;
  const message = `the input has ${json.length} characters, and the limit is ${MOST_CHARACTERS}; shorten it`;
  throw new BlueshiftError("context-length", message);
}
