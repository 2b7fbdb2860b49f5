// A remote model whose quantised form is to be stored. Until that is whole, its shelf holds no model that counts.

import { BlueshiftError, messageOf } from "../errors.js";
import { lock } from "../storage/locks.js";
import { folderOf, type Manifest, PIECE_BYTES, type Shelf } from "../storage/shelf.js";
import { whyNotStored } from "../storage/store.js";
import type { Quantization } from "../types/index.js";
import type { Report } from "./download.js";
import { keyOf } from "./remote-file.js";
import { GGUF, type Outcome, type Quantized, type Quantizer, type RemoteOptions, type Source } from "./source.js";
import { storedSource } from "./stored.js";

/** Raised when the quantisers or the stored form change so that older copies should be made anew. */
export const QUANTIZED_VERSION = 1;

/** The model as its server has it. */
export interface Original extends Source {
  download(report: Report): Promise<Outcome>;
  /** The files that were opened. */
  manifest(): Promise<Manifest>;
  /** Takes the files off the shelf, if they are there and can be had without it, and says whether it did. */
  vacate?(report: Report): Promise<boolean>;
}

interface Destination {
  id: string;
  type: Quantization;
  shelf: Shelf;
}

export function shrinking(
  original: Original,
  { id, type, shelf }: Destination,
  { signal, sha256 }: Pick<RemoteOptions, "signal" | "sha256">,
): Source {
  /** Whether the shelf has what is of use only to this load. */
  let isLittered = false;

  async function write(quantized: Quantized, key: string, draft: Manifest): Promise<Manifest> {
    const file = { name: GGUF, size: quantized.size, key };
    const whole = { ...draft, files: [file], complete: true };
    try {
      // The shelf must say whose these pieces are, or a killed tab would leave what nobody can list.
      if (!(await shelf.manifest())) await shelf.save(draft).catch(asStorageError);
      for (let offset = 0; offset < file.size; offset += PIECE_BYTES) {
        const piece = await quantized.read(offset, Math.min(PIECE_BYTES, file.size - offset));
        signal.throwIfAborted();
        await shelf.write(file, offset, piece).catch(asStorageError);
      }
      await shelf.save(whole).catch(asStorageError);
      return whole;
    } catch (error) {
      if (!(await holding(key))) await shelf.discard(file).catch(() => {});
      throw error;
    }
  }

  /** The shelf's manifest, if it has this very file. Another tab or process may have done the work. */
  async function holding(key: string): Promise<Manifest | undefined> {
    const found = await shelf.manifest();
    const isCurrent = found?.complete && found.quantized?.version === QUANTIZED_VERSION;
    return isCurrent && found.files[0]?.key === key ? found : undefined;
  }

  async function store(quantize: Quantizer, report: Report): Promise<Outcome> {
    const { format, files, absent, hub } = await original.manifest();
    const quantized = { type, version: QUANTIZED_VERSION, from: { format, files, absent, hub, complete: true } };
    const draft: Manifest = { version: 1, id, format: "gguf", hub, files: [], absent: [], complete: false, quantized };
    const key = keyOf(sha256, [type, QUANTIZED_VERSION, files.map(({ key }) => key).sort()]);
    const done = (manifest: Manifest): Outcome => {
      return { storage: shelf.kind, successor: storedSource(manifest, shelf, signal) };
    };

    const early = await holding(key);
    if (early) return done(early);
    await original.download(report);
    for (;;) {
      try {
        return done(await write(await quantize(), key, draft));
      } catch (error) {
        signal.throwIfAborted();
        const { code, cause } = error as BlueshiftError;
        if (code !== "storage" && code !== "unsupported") throw error;
        const late = await holding(key);
        if (late) return done(late);
        // There may be room for either form, and not for both.
        if (code === "storage" && (await original.vacate?.(report))) continue;
        isLittered = true;
        const why = code === "storage" ? whyNotStored(cause ?? error) : messageOf(error);
        return { warning: `${id} is not stored, and will be quantised again next time: ${why}.` };
      }
    }
  }

  return {
    name: original.name,
    format: original.format,
    open: (name) => original.open(name),
    discard: (name) => original.discard(name),
    measure: () => original.measure(),
    async download(report, quantize) {
      const release = await lock(folderOf(id), "quantize", signal);
      return store(quantize!, report).finally(release);
    },
    async close() {
      if (isLittered && !(await shelf.manifest())?.complete) await shelf.clear().catch(() => {});
      await original.close();
    },
  };
}

function asStorageError(cause: unknown): never {
  throw new BlueshiftError("storage", messageOf(cause), { cause });
}
