// What the parts of a session share.

import type { Progress } from "../protocol.js";
import type { OnProgress, Stats } from "../types/index.js";
import type { Model } from "./bindings.js";
import type { Ready } from "./loading.js";

/** Works with the loaded model. It fails if there is none, and as soon as its instance has ended. */
export type Use = <T>(work: (model: Model, ready: Ready) => T | Promise<T>) => Promise<T>;

export function reporter(emit: (event: Progress) => void): OnProgress {
  return (...report) => emit({ type: "progress", report });
}

/** `cacheBytes` is for a text of so many tokens. */
export function memory({ target, model, facts }: Ready, tokens = 0): Stats["memory"] {
  const wasmBytes = target.instance.memory.buffer.byteLength;
  return { weightBytes: facts.info.weightBytes, cacheBytes: model.cacheBytes(tokens), wasmBytes, ...model.memory() };
}
