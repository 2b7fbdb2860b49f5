// Finds the stores that outlast a page or a process.

import { BlueshiftError } from "../errors.js";
import type { StorageKind } from "../types.js";
import { openDisk } from "./disk.js";
import { openIndexedDb } from "./indexeddb.js";
import { openOpfs } from "./opfs.js";
import type { Store } from "./store.js";

const OPENERS = { opfs: openOpfs, indexeddb: openIndexedDb, disk: openDisk };

/** The best one first. A browser may have the interface and still refuse it, so each is tried. */
export async function openStores(wanted: "auto" | StorageKind): Promise<Store[]> {
  const openers = Object.entries(OPENERS).filter(([kind]) => wanted === "auto" || wanted === kind);
  const opened = await Promise.allSettled(openers.map(async ([, open]) => open()));
  const stores = opened.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
  if (stores.length === 0 && wanted !== "auto" && wanted !== "memory") {
    throw new BlueshiftError("storage", `the storage "${wanted}" is not available here; use "auto"`);
  }
  return stores;
}
