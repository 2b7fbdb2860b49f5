// Embedding and reranking, on the caller's thread.

import type { Connection } from "./connection.js";
import { plain, toJson } from "./json.js";
import { checkCallbacks } from "./options.js";
import type { EmbedOptions, Model, Stats } from "./types/index.js";

export function embeddings(
  connection: Connection,
  noteMemory: (memory: Stats["memory"]) => void,
): Pick<Model, "embed" | "embedBatch" | "rerank"> {
  async function ask<Method extends "embed" | "rerank">(method: Method, fields: object, given?: EmbedOptions) {
    const { signal, ...options } = given ?? {};
    checkCallbacks(signal, {});
    const answer = await connection.call(method, toJson({ ...fields, options: plain(options) }), { signal });
    noteMemory(answer.memory);
    return answer;
  }
  return {
    embed: async (text, options) => (await ask("embed", { text: text ?? null }, options)).results[0]!,
    embedBatch: async (texts, options) => (await ask("embed", { texts }, options)).results,
    rerank: async (query, texts, options) => (await ask("rerank", { query, texts }, options)).results,
  };
}
