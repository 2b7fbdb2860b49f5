// Finds the stores that outlast a page or a process, and works on all of them.

import { BlueshiftError, withCode } from "../errors.js";
import type { StorageKind } from "../types/index.js";
import { openDisk } from "./disk.js";
import { openIndexedDb } from "./indexeddb.js";
import { openOpfs } from "./opfs.js";
import { type Manifest, StoreShelf } from "./shelf.js";
import type { Store } from "./store.js";

const OPENERS = { opfs: openOpfs, indexeddb: openIndexedDb, disk: openDisk };

/** The best one first. A browser may have the interface and still refuse it, so each is tried. */
export async function openStores(wanted: "auto" | StorageKind): Promise<Store[]> {
  const openers = Object.entries(OPENERS).filter(([kind]) => wanted === "auto" || wanted === kind);
  const opened = await Promise.allSettled(openers.map(async ([, open]) => open()));
  const stores = opened.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
  if (stores.length === 0 && wanted !== "auto" && wanted !== "memory") {
    throw unavailable(wanted);
  }
  return stores;
}

export function unavailable(wanted: "auto" | StorageKind): BlueshiftError {
  if (wanted === "auto") return new BlueshiftError("storage", "no storage is available here");
  return new BlueshiftError("storage", `the storage "${wanted}" is not available here; use "auto"`);
}

export async function withStores<T>(action: (stores: Store[]) => Promise<T>): Promise<T> {
  const stores = await openStores("auto");
  try {
    return await action(stores);
  } catch (error) {
    throw withCode(error, "storage");
  } finally {
    for (const store of stores) store.close?.();
  }
}

/** All that is stored, with what it takes up. */
export function listShelves(): Promise<{ manifest: Manifest; storage: StorageKind; bytes: number }[]> {
  return withStores(async (stores) => {
    const shelves = [];
    for (const store of stores) {
      for (const folder of await store.folders()) {
        const manifest = await new StoreShelf(store, folder).manifest();
        if (!manifest) continue;
        const bytes = [...(await store.sizes(folder)).values()].reduce((sum, size) => sum + size, 0);
        shelves.push({ manifest, storage: store.kind, bytes });
      }
    }
    return shelves;
  });
}

/** Says whether any store had the folder. */
export function removeEverywhere(folder: string): Promise<boolean> {
  return withStores(async (stores) => {
    let found = false;
    for (const store of stores) {
      found ||= (await store.folders()).includes(folder);
      await store.remove(folder);
    }
    return found;
  });
}
