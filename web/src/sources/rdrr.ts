// What the sources need to know of RDRR. The engine checks the manifest and the hashes.

/** The file that makes a folder an RDRR model. */
export const RDRR_MANIFEST = "manifest.json";

export const isNamedShard = (name: string) => /(^|\/)shard_\d+\.bin$/.test(name);

export interface Shard {
  size: number;
  /** Whatever the manifest says of its content. */
  hashes: unknown[];
}

/** As the engine tells it, from a byte order mark or from the first character, which is ASCII. */
const encodingOf = ([first, second]: Uint8Array) =>
  first === 0xff || second === 0 ? "utf-16le" : first === 0xfe || first === 0 ? "utf-16be" : "utf-8";

/** The shards that a manifest lists for its own folder, by name. A damaged one has none. */
export function shardsOf(manifest: Uint8Array): Map<string, Shard> {
  const found = new Map<string, Shard>();
  try {
    const { shards, weightsRef } = JSON.parse(new TextDecoder(encodingOf(manifest)).decode(manifest)) as {
      shards: { filename?: string; fileName: string; size: number; hash?: string; blake3?: string }[];
      weightsRef?: object;
    };
    for (const { filename, fileName, size, hash, blake3 } of weightsRef ? [] : shards) {
      if (!Number.isSafeInteger(size) || size <= 0 || !(hash || blake3)) continue;
      found.set(filename ?? fileName, { size, hashes: [hash, blake3] });
    }
  } catch {
    found.clear();
  }
  return found;
}
