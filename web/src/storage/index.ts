// Lists, measures and deletes the models that this origin has stored.

import { BlueshiftError, withCode } from "../errors.js";
import { parseAddress, splitStoredId, storedId } from "../sources/address.js";
import { locate } from "../sources/locate.js";
import type { StorageUsage, StoredModel } from "../types.js";
import { lock } from "./locks.js";
import { folderOf, StoreShelf } from "./shelf.js";
import type { Store } from "./store.js";
import { openStores } from "./stores.js";

/** Long enough for a load that was just cancelled, or an `inspect`, to let go of the model. */
const DELETE_WAIT_MS = 3000;

/** The stored models, whole or in part, in the order of their ids. */
export function listModels(): Promise<StoredModel[]> {
  return withStores(async (stores) => {
    const models: StoredModel[] = [];
    for (const store of stores) {
      for (const folder of await store.folders()) {
        const manifest = await new StoreShelf(store, folder).manifest();
        if (!manifest) continue;
        const bytes = [...(await store.sizes(folder)).values()].reduce((sum, size) => sum + size, 0);
        const { id, hub, complete } = manifest;
        const { quantize } = splitStoredId(id);
        const details = { ...(hub && { hub: hub.url }), ...(quantize && { quantize }) };
        models.push({ id, ...details, storage: store.kind, bytes, complete });
      }
    }
    return models.sort((a, b) => a.id.localeCompare(b.id));
  });
}

export async function storageUsage(): Promise<StorageUsage> {
  const modelBytes = (await listModels()).reduce((sum, model) => sum + model.bytes, 0);
  const estimate = await globalThis.navigator?.storage?.estimate?.().catch(() => undefined);
  return estimate ? { modelBytes, usedBytes: estimate.usage, quotaBytes: estimate.quota } : { modelBytes };
}

/**
 * Deletes a model from every storage, and says whether it was in any. Models that are loaded keep working.
 * While a tab is still loading it, this fails with the code `storage`.
 */
export async function deleteModel(id: string | URL): Promise<boolean> {
  const { id: source, quantize } = splitStoredId(String(id).trim());
  const place = locate(source);
  if (!("remote" in place)) return false;
  const stored = storedId(parseAddress(place.remote).id, quantize);
  const folder = folderOf(stored);
  const release = await lock(folder, "delete", AbortSignal.timeout(DELETE_WAIT_MS)).catch(() => {
    const remedy = "delete it when that has ended";
    throw new BlueshiftError(
      "storage",
      `${stored} is being loaded, or its experts read, in this tab or another; ${remedy}`,
    );
  });
  return withStores(async (stores) => {
    let found = false;
    for (const store of stores) {
      found ||= (await store.folders()).includes(folder);
      await store.remove(folder);
    }
    return found;
  }).finally(release);
}

async function withStores<T>(action: (stores: Store[]) => Promise<T>): Promise<T> {
  const stores = await openStores("auto");
  try {
    return await action(stores);
  } catch (error) {
    throw withCode(error, "storage");
  } finally {
    for (const store of stores) store.close?.();
  }
}
