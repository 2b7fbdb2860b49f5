// Locks between the tabs and workers of an origin. The browser releases those of a tab that is killed.

import { ROOT } from "./store.js";

const LOCKS = {
  /** Held by each load, until it has read what it needs. */
  use: ["use", "shared"],
  delete: ["use", "exclusive"],
  download: ["download", "exclusive"],
  /** Held from before the download of an original until its quantised form is stored. */
  quantize: ["quantize", "exclusive"],
  /** Held while a snapshot is saved, read or deleted. */
  snapshot: ["use", "exclusive"],
} as const;

/** Waits for a model's lock, and gives what releases it. It fails only when `signal` is aborted. */
export function lock(folder: string, purpose: keyof typeof LOCKS, signal: AbortSignal): Promise<() => void> {
  const [name, mode] = LOCKS[purpose];
  return new Promise((granted, aborted) => {
    // An insecure page has no locks, and a sandboxed one is refused them. Stored pieces are right without.
    const goWithout = () => (signal.aborted ? aborted(signal.reason as Error) : granted(() => {}));
    const hold = () => new Promise<void>((release) => granted(release));
    const locks = globalThis.navigator?.locks as LockManager | undefined;
    if (locks) locks.request(`${ROOT}/${folder}/${name}`, { mode, signal }, hold).catch(goWithout);
    else goWithout();
  });
}
