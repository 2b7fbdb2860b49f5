// What the engine is told of a source. The caller's own files stay on this thread, and are read on request.

import { BlueshiftError, messageOf } from "./errors.js";
import type { CallerApi, Origin } from "./protocol.js";
import { splitStoredId } from "./sources/address.js";
import { blobReader, gather, gatherAdapter, gatherMmproj } from "./sources/given.js";
import { locate } from "./sources/locate.js";
import type { Kind } from "./sources/source.js";
import type { ModelSource, Quantization, RangeReader } from "./types/index.js";

export class Lender implements CallerApi {
  readonly #loans = new Map<number, Map<string, RangeReader>>();
  #lastLoan = 0;

  /** The id of a stored model ends in the type that it was quantised to. */
  describe(
    source: ModelSource,
    kind: Kind | "mmproj",
  ): { origin: Origin; quantize?: Quantization; mmproj?: ModelSource } {
    if (typeof source === "string" || source instanceof URL) {
      const { id, quantize } = splitStoredId(String(source).trim());
      return { origin: locate(id), quantize };
    }
    const { name, format, files, mmproj } = { model: gather, adapter: gatherAdapter, mmproj: gatherMmproj }[kind](
      source,
    );
    const readers = new Map([...files].map(([name, file]) => [name, "read" in file ? file : blobReader(file)]));
    const sizes = new Map([...readers].map(([name, { size }]) => [name, size]));
    this.#loans.set(++this.#lastLoan, readers);
    return { origin: { loan: this.#lastLoan, name, format, sizes }, mmproj };
  }

  /** Lets go of files that the engine has done with. */
  release(origin: Origin | undefined): void {
    if (origin && "loan" in origin) this.#loans.delete(origin.loan);
  }

  async read({ loan, name, offset, length }: Parameters<CallerApi["read"]>[0]): Promise<Uint8Array> {
    try {
      const bytes = await this.#loans.get(loan)!.get(name)!.read(offset, length);
      if (bytes?.byteLength !== length) throw new Error(`its reader gave ${bytes?.byteLength} bytes, not ${length}`);
      // A copy, since the engine takes the buffer away.
      return (
        ArrayBuffer.isView(bytes) ? new Uint8Array(bytes.buffer, bytes.byteOffset, length) : new Uint8Array(bytes)
      ).slice();
    } catch (error) {
      throw error instanceof BlueshiftError
        ? error
        : new BlueshiftError("io", `cannot read ${name}: ${messageOf(error)}`);
    }
  }
}
