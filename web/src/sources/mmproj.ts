// A model together with the GGUF file that has its vision tower. Each is stored in its own right.

import { BlueshiftError } from "../errors.js";
import type { Source } from "./source.js";

/** What the names of the second source's files begin with. */
export const MMPROJ = "mmproj:";

export const isNamedMmproj = (path: string) => /mmproj[^/]*$/i.test(path);

export function withMmproj(model: Source, mmproj: Source): Source {
  if (mmproj.format !== "gguf") {
    throw new BlueshiftError("invalid-input", `mmproj must be a GGUF file, and ${mmproj.name} is a folder`);
  }
  const route = <T>(name: string, work: (source: Source, name: string) => T): T =>
    name.startsWith(MMPROJ) ? work(mmproj, name.slice(MMPROJ.length)) : work(model, name);
  return {
    name: model.name,
    format: model.format,
    isQuantized: model.isQuantized,
    hasMmproj: true,
    open: (name) => route(name, (source, name) => source.open(name)),
    discard: (name) => route(name, (source, name) => source.discard(name)),
    async measure() {
      const [own, other] = await Promise.all([model.measure(), mmproj.measure()]);
      return {
        totalBytes: own.totalBytes + other.totalBytes,
        downloadBytes: own.downloadBytes + other.downloadBytes,
        stored: own.stored && other.stored,
      };
    },
    async download(report, quantize) {
      const [before, after] = await Promise.all([mmproj, model].map(async (it) => (await it.measure()).totalBytes));
      const total = before! + after!;
      const first = await mmproj.download((detail) => report({ ...detail, total }));
      const { storage, warning, successor } = await model.download(
        (detail) => report({ ...detail, loaded: before! + detail.loaded, total }),
        quantize,
      );
      return { storage, warning: warning ?? first.warning, successor: successor && withMmproj(successor, mmproj) };
    },
    close: async () => void (await Promise.all([model.close(), mmproj.close()])),
  };
}
