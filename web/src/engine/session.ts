// Answers the calls of one caller: one `inspect`, or one `load` and all that is then asked of the model.

import { heeding } from "../abort.js";
import { aborted, BlueshiftError } from "../errors.js";
import type { Call } from "../peer.js";
import type { EngineApi, Progress, Token } from "../protocol.js";
import type { Source } from "../sources/source.js";
import type { Result } from "../types.js";
import { additionApi } from "./additions.js";
import type { Aborted, Report, Snapshot } from "./bindings.js";
import { handleApi, Handles } from "./handles.js";
import { inspect, load, type Ready, type Surroundings } from "./loading.js";
import { memory, reporter, type Use } from "./use.js";

export function createSession(host: Omit<Surroundings, "closed" | "closeLater">): EngineApi {
  const life = new AbortController();
  const [sources, handles] = [new Array<Source>(), new Handles()];
  const surroundings: Surroundings = { ...host, closed: life.signal, closeLater: (source) => sources.push(source) };
  let opening: Promise<unknown> | undefined;
  let ready: Ready | undefined;

  const use: Use = (work) => {
    const loaded = ready;
    if (!loaded) throw new BlueshiftError("unloaded", "no model is loaded");
    return loaded.target.instance
      .run(() => work(loaded.model, loaded))
      .catch((error: BlueshiftError) => Promise.reject(loaded.takeCause() ?? error));
  };

  return {
    ...handleApi(use, handles),
    ...additionApi(use, surroundings),
    inspect: (request) => (opening = inspect(request, surroundings)),
    async load(request, { emit }) {
      ready = await (opening = load(request, surroundings, reporter(emit)));
      return { ...ready.facts, memory: memory(ready) };
    },
    generate: ({ json, after }, call) =>
      use(async (_, ready) => {
        const snapshot = after === undefined ? undefined : handles.snapshot(after);
        const result = await heeding(call.signal, (aborted) => generate(ready, json, snapshot, aborted, call));
        return { result, memory: memory(ready, result.usage.totalTokens) };
      }),
    logits: (json, { signal }) =>
      use(async (model, ready) => {
        const ids = model.tokenize(json);
        const logits = await heeding(signal, (aborted) => model.logits(ids, json, aborted));
        if (signal.aborted) throw aborted();
        return { ids, logits, memory: memory(ready, ids.length) };
      }),
    keepExperts: (json) => use((model, ready) => model.keepExperts(json).then(() => memory(ready))),
    tokenize: (json) => use((model) => model.tokenize(json)),
    encode: (json) => use((model) => model.encode(json)),
    decode: (json) => use((model) => model.decode(json)),
    async close() {
      life.abort(new BlueshiftError("aborted", "the engine was closed"));
      await opening?.catch(() => {});
      await Promise.all(sources.splice(0).map((source) => source.close()));
      handles.forget();
      ready = opening = undefined;
    },
  };
}

/** Whoever waits for a step runs it, for all calls. One on the CPU lets messages in between its ops. */
async function generate(
  { model, target: { instance } }: Ready,
  json: string,
  after: Snapshot | undefined,
  aborted: Aborted,
  { emit }: Call<Progress | Token>,
): Promise<Result> {
  const report = reporter(emit);
  const onPrefill: Report = (done, total) => report("prefill", done / total, {});
  const reply = after ? model.replyAfter(json, onPrefill, aborted, after) : model.reply(json, onPrefill, aborted);
  try {
    for (let made = 0; reply.running;) {
      instance.ended.throwIfAborted();
      const token = await reply.step();
      if (!token) continue;
      emit(token);
      report("decode", reply.running ? ++made / reply.mostTokens : 1, {});
    }
  } catch (error) {
    if (!instance.ended.aborted) reply.free();
    throw error;
  }
  return reply.finish();
}
