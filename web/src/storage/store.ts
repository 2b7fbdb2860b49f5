// What a storage back end offers: folders of entries of a few megabytes.

import { messageOf } from "../errors.js";
import type { StorageKind } from "../types/index.js";

/** The name of the top directory, or of the database. A layout that this code cannot read takes another name. */
export const ROOT = "blueshift-v1";

export interface Store {
  readonly kind: StorageKind;
  folders(): Promise<string[]>;
  /** The size of each entry by its name. A folder that does not exist has none. */
  sizes(folder: string): Promise<Map<string, number>>;
  /** `undefined` if there is no such entry. */
  read(folder: string, name: string, start?: number, end?: number): Promise<Uint8Array | undefined>;
  /** If it is interrupted, a small entry is left as it was, and a large one may have only its start. */
  write(folder: string, name: string, bytes: Uint8Array<ArrayBuffer>): Promise<void>;
  /** Removes one entry, or the whole folder. It need not exist. */
  remove(folder: string, name?: string): Promise<void>;
  close?(): void;
}

export function whyNotStored(error: unknown): string {
  const isFull = error instanceof Error && error.name === "QuotaExceededError";
  return isFull ? "the storage quota is full" : `the storage has failed (${messageOf(error)})`;
}
