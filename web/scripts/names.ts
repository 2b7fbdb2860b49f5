// wasm-bindgen puts a hash into the name of each import and export. Counting them instead saves some 6 kB, gzipped.

import { EXPORT, IMPORT, sections } from "./binary.js";

const HASH = /(?<=_h?)[0-9a-f]{16}/g;

/** Changes the module in place, which is possible since the lengths stay, and gives its new script. */
export function countHashes(module: Buffer, script: string): string {
  const numbers = new Map<string, string>();
  const count = (text: string) =>
    text.replace(
      HASH,
      (hash) => numbers.get(hash) ?? numbers.set(hash, `${numbers.size}`.padStart(16, "0")).get(hash)!,
    );
  for (const { id, content } of sections(module.subarray(8))) {
    if (id === IMPORT || id === EXPORT) content.write(count(content.toString("latin1")), "latin1");
  }
  return count(script);
}
