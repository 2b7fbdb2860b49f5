// A loaded model, on the caller's thread. Every way to generate is a view of one stream of events.

import { additions } from "./additions.js";
import { completions } from "./completions.js";
import type { Connection } from "./connection.js";
import { embeddings } from "./embeddings.js";
import { BlueshiftError, withCode } from "./errors.js";
import { follow, type Listening } from "./follow.js";
import { handles, snapshotId } from "./handles.js";
import { toJson } from "./json.js";
import type { Lender } from "./lender.js";
import { checkCallbacks, refuseOthers } from "./options.js";
import { promptInput } from "./pictures/gather.js";
import type { Generated, Loaded, Progress, Token } from "./protocol.js";
import type { GenerateOptions, Model, Prompt, Result, Stats, StreamEvent } from "./types/index.js";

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

type Seen = Pick<Result, "text" | "reasoning" | "toolCalls" | "tokens" | "logprobs">;

/** A plain object of closures, which still works inside a framework's proxy and when it is destructured. */
export function createModel(connection: Connection, lender: Lender, { memory, ...facts }: Loaded): Model {
  let stats: Stats = { ...NO_REPLY, memory };

  function noteReply({ result, memory }: Generated): Ending {
    const { promptTokens, cachedTokens, completionTokens, draftedTokens, acceptedTokens } = result.usage;
    const counts = { prefillTokens: promptTokens, cachedTokens, decodeTokens: completionTokens };
    stats = { ...result.performance, ...counts, draftedTokens, acceptedTokens, memory };
    return { result, stats };
  }

  async function* reply(prompt: Prompt, options?: GenerateOptions): AsyncGenerator<Token, Ending, void> {
    const { signal, onToken, onProgress, after, ...settings } = options ?? {};
    checkCallbacks(signal, { onToken, onProgress });
    const request = {
      input: promptInput(prompt, settings),
      after: after ? snapshotId(after, connection) : undefined,
    };

    // The engine runs ahead of the caller. After an abort, what it made beyond the caller's last token is dropped.
    const seen: Seen = { text: "", reasoning: "", toolCalls: [], tokens: [], logprobs: [] };
    const whole = yield* follow(
      connection,
      signal,
      (listening: Listening<Progress | Token>) => connection.call("generate", request, listening).then(noteReply),
      (event) => {
        if (event.type === "progress") return void onProgress?.(...event.report);
        add(seen, event);
        onToken?.(event.tokenId, event.token);
        return event;
      },
    );
    return seen.tokens.length < whole.result.tokens.length ? cutShort(whole, seen) : whole;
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
    ...embeddings(connection, noteMemory),
    generate,
    chat: Object.assign(generate.bind(null), { completions: completions(connection, noteReply) }),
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
      const { logits, ids, memory } = await connection.call("logits", promptInput(prompt, settings), { signal });
      noteMemory(memory);
      return { logits, tokens: [...ids], seqLen: ids.length };
    },
    async score(tokenIds, options) {
      const { signal, adapter, ...others } = options ?? {};
      refuseOthers(others);
      checkCallbacks(signal, {});
      const { results, memory } = await connection.call("score", toJson({ tokenIds, adapter }), { signal });
      noteMemory(memory);
      return results;
    },
    encode: async (text) => [...(await connection.call("encode", toJson(text)))],
    decode: async (tokenIds) => connection.call("decode", toJson(tokenIds)),
    tokenize: async (prompt, options) => connection.call("tokenize", promptInput(prompt, options ?? {})),
    countTokens: async (prompt, options) => connection.call("countTokens", promptInput(prompt, options ?? {})),
    prefetchExperts: keepExperts(false),
    pinExperts: keepExperts(true),
    clearCache: () => connection.call("clearCache", undefined).then(noteMemory),
    getStats: () => structuredClone(stats),
    unload: () => connection.close(new BlueshiftError("unloaded", "the model was unloaded; load it again")),
  };
}

function add(seen: Seen, { token, tokenId, reasoning = "", toolCalls = [], logprobs }: Token): void {
  seen.text += token;
  seen.reasoning += reasoning;
  seen.tokens.push(tokenId);
  if (logprobs) seen.logprobs.push(logprobs);
  for (const { index, id = "", name = "", arguments: more } of toolCalls) {
    (seen.toolCalls[index] ??= { id, name, arguments: "" }).arguments += more;
  }
}

function cutShort({ result, stats }: Ending, seen: Seen): Ending {
  const completionTokens = seen.tokens.length;
  const reasoningTokens = Math.min(result.usage.reasoningTokens, completionTokens);
  const totalTokens = result.usage.promptTokens + completionTokens;
  const usage = { ...result.usage, completionTokens, reasoningTokens, totalTokens };
  return {
    result: { ...result, ...seen, usage, finishReason: "aborted", stop: null },
    stats: { ...stats, decodeTokens: completionTokens },
  };
}
