// Answers the calls of one caller: one `inspect`, `pull` or `verify`, or one `load` and all that is then asked of it.

import { heeding } from "../abort.js";
import { aborted, BlueshiftError } from "../errors.js";
import type { Rgba } from "../pictures/decode.js";
import type { Input } from "../pictures/gather.js";
import type { EngineApi } from "../protocol.js";
import type { Source } from "../sources/source.js";
import { additionApi } from "./additions.js";
import type { Aborted, Model } from "./bindings.js";
import { complete, generate } from "./generation.js";
import { handleApi, Handles } from "./handles.js";
import { inspect, load, pull, selfCheck, verify, type Ready, type Surroundings } from "./loading.js";
import { withPixels } from "./pictures.js";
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
  const useWith = <T>(input: Input, work: (input: Input<Rgba>, ready: Ready) => T | Promise<T>) =>
    use((_, ready) => withPixels(input, ready, (decoded) => work(decoded, ready)));
  const forTexts = <T>(signal: AbortSignal, work: (model: Model, aborted: Aborted) => Promise<T>) =>
    use(async (model, ready) => {
      const results = await heeding(signal, (aborted) => work(model, aborted));
      if (signal.aborted) throw aborted();
      return { results, memory: memory(ready) };
    });

  return {
    ...handleApi(use, handles),
    ...additionApi(use, surroundings),
    inspect: (request) => (opening = inspect(request, surroundings)),
    pull: (request, { emit }) => (opening = pull(request, surroundings, reporter(emit))),
    verify: (request, { emit }) => (opening = verify(request, surroundings, reporter(emit))),
    selfCheck: (setup) => (opening = selfCheck(setup, surroundings)),
    async load(request, { emit }) {
      ready = await (opening = load(request, surroundings, reporter(emit)));
      return { ...ready.facts, memory: memory(ready) };
    },
    generate: ({ input, after }, call) =>
      useWith(input, async (input, ready) => {
        const snapshot = () => (after === undefined ? undefined : handles.snapshot(after));
        const result = await heeding(call.signal, (aborted) => generate(ready, input, snapshot, aborted, call));
        return { result, memory: memory(ready, result.usage.totalTokens) };
      }),
    complete: (input, call) =>
      useWith(input, async (input, ready) => {
        const ending = await heeding(call.signal, (aborted) => complete(ready, input, aborted, call));
        return { ...ending, memory: memory(ready, ending.result.usage.totalTokens) };
      }),
    logits: (input, { signal }) =>
      useWith(input, async (input, ready) => {
        const ids = ready.model.tokenize(input);
        const logits = await heeding(signal, (aborted) => ready.model.logits(input, aborted));
        if (signal.aborted) throw aborted();
        return { ids, logits, memory: memory(ready, ids.length) };
      }),
    score: (json, { signal }) => forTexts(signal, (model, aborted) => model.score(json, aborted)),
    embed: (json, { signal }) => forTexts(signal, (model, aborted) => model.embed(json, aborted)),
    rerank: (json, { signal }) => forTexts(signal, (model, aborted) => model.rerank(json, aborted)),
    keepExperts: (json) => use((model, ready) => model.keepExperts(json).then(() => memory(ready))),
    clearCache: () =>
      use((model, ready) => {
        model.clearCache();
        return memory(ready);
      }),
    tokenize: (input) => useWith(input, (input, { model }) => model.tokenized(input)),
    countTokens: (input) => useWith(input, (input, { model }) => model.tokenize(input).length),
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
