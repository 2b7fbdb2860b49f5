// A model that is whole on a shelf.

import type { Manifest, Shelf } from "../storage/shelf.js";
import { Mender } from "./download.js";
import { localSource } from "./given.js";
import type { Origin } from "./remote-file.js";
import type { Original } from "./shrinking.js";
import type { Reader } from "./source.js";

/**
 * `origin` is asked only for a damaged file, or for a name that nobody wanted when the model was stored. A quantised
 * model has none.
 */
export function storedSource(
  manifest: Manifest,
  shelf: Shelf,
  signal: AbortSignal,
  origin?: () => Promise<Origin>,
): Original {
  const mender = new Mender(signal);
  const stored = (name: string) => manifest.files.find((file) => file.name === name);
  let opening: Promise<Origin> | undefined;
  const find = async (name: string) => origin && (await (opening ??= origin())).find(name);

  async function open(name: string): Promise<Reader | undefined> {
    if (manifest.absent.includes(name)) return undefined;
    const file = stored(name);
    if (!file) {
      const remote = await find(name);
      return remote && { size: remote.about.size, read: (offset, length) => remote.read(offset, length, true) };
    }
    const read = async (offset: number, length: number) => {
      signal.throwIfAborted();
      return shelf.read(file, offset, length);
    };
    return { size: file.size, read };
  }

  return {
    ...localSource(manifest.id, manifest.format, open),
    isQuantized: manifest.quantized !== undefined,
    manifest: () => Promise.resolve(manifest),
    download: () => Promise.resolve({ storage: shelf.kind }),
    async discard(name) {
      const file = stored(name);
      return file !== undefined && mender.mend(file, shelf, () => find(name));
    },
  };
}
