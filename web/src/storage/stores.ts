// Finds the stores that outlast a page.

import { BlueshiftError } from "../errors.js";
import type { StorageKind } from "../types.js";
import { openIndexedDb } from "./indexeddb.js";
import { openOpfs } from "./opfs.js";
import type { Store } from "./store.js";

const OPENERS = { opfs: openOpfs, indexeddb: openIndexedDb };

/** The best one first. A browser may have the interface and still refuse it, so each is tried. */
export async function openStores(wanted: "auto" | StorageKind): Promise<Store[]> {
  const openers = Object.entries(OPENERS).filter(([kind]) => wanted === "auto" || wanted === kind);
  const opened = await Promise.all(openers.map(([, open]) => open().catch(() => undefined)));
  const stores = opened.filter((store) => store !== undefined);
  if (stores.length === 0 && wanted !== "auto" && wanted !== "memory") {
    throw new BlueshiftError("storage", `the storage "${wanted}" is not available here; use "auto"`);
  }
  return stores;
}
