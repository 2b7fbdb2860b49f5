// A loaded model, on the caller's thread. Every way to generate is a view of one stream of events.

import { additions } from "./additions.js";
import type { Connection } from "./connection.js";
import { BlueshiftError, withCode } from "./errors.js";
import { handles, snapshotId } from "./handles.js";
import { toJson } from "./json.js";
import type { Lender } from "./lender.js";
import { checkCallbacks } from "./options.js";
import type { Loaded, Progress, Token } from "./protocol.js";
import type { GenerateOptions, Model, Prompt, PromptOptions, Result, Stats, StreamEvent } from "./types.js";

const NO_REPLY: Omit<Stats, "memory"> = {
  prefillTokens: 0,
  cachedTokens: 0,
  decodeTokens: 0,
  draftedTokens: 0,
  acceptedTokens: 0,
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
export function createModel(connection: Connection, lender: Lender, { memory, ...facts }: Loaded): Model {
  let stats: Stats = { ...NO_REPLY, memory };

  async function* reply(prompt: Prompt, options?: GenerateOptions): AsyncGenerator<Token, Ending, void> {
    const { signal, onToken, onProgress, after, ...settings } = options ?? {};
    checkCallbacks(signal, { onToken, onProgress });
    const request = {
      json: toJson({ prompt, options: settings }),
      after: after ? snapshotId(after, connection) : undefined,
    };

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
    const ending = connection.call("generate", request, { signal: stop.signal, onEvent }).then(({ result, memory }) => {
      const { promptTokens, cachedTokens, completionTokens, draftedTokens, acceptedTokens } = result.usage;
      const counts = { prefillTokens: promptTokens, cachedTokens, decodeTokens: completionTokens };
      stats = { ...result.performance, ...counts, draftedTokens, acceptedTokens, memory };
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
    ...handles(connection, facts.info.family, noteMemory),
    ...additions(connection, lender, noteMemory),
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
