// A model's adapters and its draft model, on the caller's thread.

import type { Connection } from "./connection.js";
import { aborted, type BlueshiftError } from "./errors.js";
import type { Lender } from "./lender.js";
import { checkName, draftOptions, listener, sourceOptions } from "./options.js";
import type { AdditionApi, Origin, Progress } from "./protocol.js";
import type { Model, SourceOptions, Stats } from "./types/index.js";

export function additions(
  connection: Connection,
  lender: Lender,
  noteMemory: (memory: Stats["memory"]) => void,
): Pick<Model, keyof AdditionApi> {
  /** A draft model may go on reading its experts. */
  let draftOrigin: Origin | undefined;
  const replaceDraft = (origin?: Origin): void => {
    lender.release(draftOrigin);
    draftOrigin = origin;
  };

  return {
    async loadAdapter(name, source, options) {
      const settings = { name: checkName(name), ...sourceOptions(options ?? {}) };
      const { origin } = lender.describe(source, "adapter");
      const loading = watch(options, (how) => connection.call("loadAdapter", { ...settings, origin }, how));
      const { memory, ...adapter } = await loading.finally(() => lender.release(origin));
      noteMemory(memory);
      return adapter;
    },
    listAdapters: () => connection.call("listAdapters", undefined),
    unloadAdapter: async (name) => noteMemory(await connection.call("unloadAdapter", checkName(name))),
    async loadDraft(source, options) {
      const settings = draftOptions(options ?? {});
      const { origin, quantize } = lender.describe(source, "model");
      settings.quantize ??= quantize;
      try {
        const draft = await watch(options, (how) => connection.call("loadDraft", { ...settings, origin }, how));
        replaceDraft(origin);
        return draft;
      } catch (error) {
        lender.release(origin);
        throw error;
      }
    },
    unloadDraft: () => connection.call("unloadDraft", undefined).then(() => replaceDraft()),
  };
}

/** Makes a call that loads, which the caller's signal or a failure of `onProgress` ends. The model lives on. */
async function watch<T>(
  options: SourceOptions | undefined,
  call: (how: { signal: AbortSignal; onEvent: (event: Progress) => void }) => Promise<T>,
): Promise<T> {
  const [{ signal, onProgress }, stop] = [options ?? {}, new AbortController()];
  const abort = (): void => stop.abort(aborted("loading", signal?.reason));
  if (signal?.aborted) abort();
  stop.signal.throwIfAborted();
  signal?.addEventListener("abort", abort);
  try {
    return await call({ signal: stop.signal, onEvent: listener(onProgress, (error) => stop.abort(error)) });
  } catch (error) {
    throw (error as BlueshiftError).code === "aborted" && stop.signal.aborted ? stop.signal.reason : error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
