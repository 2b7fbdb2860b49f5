// Memory as a store. It belongs to one load, so it has one folder, whatever that is called.

import type { Store } from "./store.js";

export const MEMORY_LIMIT_BYTES = 512 * 2 ** 20;

export function openMemory(): Store {
  const entries = new Map<string, Uint8Array>();
  return {
    kind: "memory",
    folders: () => Promise.resolve([]),
    sizes: () => Promise.resolve(new Map([...entries].map(([name, bytes]) => [name, bytes.length]))),
    read: (_, name, start, end) => Promise.resolve(entries.get(name)?.subarray(start, end)),
    write: (_, name, bytes) => Promise.resolve(void entries.set(name, bytes)),
    remove: (_, name) => Promise.resolve(name ? void entries.delete(name) : entries.clear()),
    close: () => entries.clear(),
  };
}
