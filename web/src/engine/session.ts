// Answers the calls of one caller: one `inspect`, or one `load` and all that is then asked of the model.

import { BlueshiftError } from "../errors.js";
import type { Call } from "../peer.js";
import { nextTask } from "../platform.js";
import type { EngineApi, Progress, Token } from "../protocol.js";
import type { Source } from "../sources/source.js";
import type { OnProgress, Result, Stats } from "../types.js";
import type { Model } from "./bindings.js";
import { inspect, load, type Ready, type Surroundings } from "./loading.js";

export function createSession(host: Omit<Surroundings, "closed" | "closeLater">): EngineApi {
  const life = new AbortController();
  let files: Source | undefined;
  const surroundings: Surroundings = { ...host, closed: life.signal, closeLater: (source) => (files = source) };
  let opening: Promise<unknown> | undefined;
  let ready: Ready | undefined;

  const use = <T>(work: (model: Model, ready: Ready) => T | Promise<T>): Promise<T> => {
    const loaded = ready;
    if (!loaded) throw new BlueshiftError("unloaded", "no model is loaded");
    return loaded.instance
      .run(() => work(loaded.model, loaded))
      .catch((error: BlueshiftError) => Promise.reject(loaded.takeCause() ?? error));
  };

  return {
    inspect: (request) => (opening = inspect(request, surroundings)),
    async load(request, { emit }) {
      ready = await (opening = load(request, surroundings, reporter(emit)));
      return { ...ready.facts, memory: memory(ready, 0) };
    },
    generate: (json, call) =>
      use(async (_, ready) => {
        const result = await generate(ready, json, call);
        return { result, memory: memory(ready, result.usage.totalTokens) };
      }),
    logits: (json, { signal }) =>
      use(async (model, ready) => {
        const ids = model.tokenize(json);
        const logits = await model.logits(ids, () => nextTask().then(() => !signal.aborted));
        if (signal.aborted) throw new BlueshiftError("aborted", "the call was aborted");
        return { ids, logits, memory: memory(ready, ids.length) };
      }),
    keepExperts: (json) => use((model, ready) => model.keepExperts(json).then(() => memory(ready, 0))),
    tokenize: (json) => use((model) => model.tokenize(json)),
    encode: (json) => use((model) => model.encode(json)),
    decode: (json) => use((model) => model.decode(json)),
    async close() {
      life.abort(new BlueshiftError("aborted", "the engine was closed"));
      await opening?.catch(() => {});
      await files?.close();
      ready = opening = files = undefined;
    },
  };
}

function reporter(emit: (event: Progress) => void): OnProgress {
  return (...report) => emit({ type: "progress", report });
}

function memory({ instance, model, facts }: Ready, tokens: number): Stats["memory"] {
  const wasmBytes = instance.memory.buffer.byteLength;
  return { weightBytes: facts.info.weightBytes, cacheBytes: model.cacheBytes(tokens), wasmBytes, ...model.memory() };
}

async function generate(ready: Ready, json: string, { signal, emit }: Call<Progress | Token>): Promise<Result> {
  const report = reporter(emit);
  const reply = ready.model.reply(json, (done, total) => report("prefill", done / total, {}));
  try {
    for (let made = 0; reply.running;) {
      // A step on the GPU waits anyway. One on the CPU would keep cancellations and other calls out.
      if (ready.facts.device.kind === "cpu") await nextTask();
      ready.instance.ended.throwIfAborted();
      if (signal.aborted) reply.cancel();
      const token = await reply.step();
      if (!token) continue;
      emit(token);
      report("decode", reply.running ? ++made / reply.mostTokens : 1, {});
    }
  } catch (error) {
    if (!ready.instance.ended.aborted) reply.free();
    throw error;
  }
  return reply.finish();
}
