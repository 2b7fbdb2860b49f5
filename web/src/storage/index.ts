// Lists, measures and removes the models that this origin has stored.

import { BlueshiftError } from "../errors.js";
import { parseAddress, splitStoredId, storedId } from "../sources/address.js";
import { locate } from "../sources/locate.js";
import type { StorageUsage, StoredModel } from "../types/index.js";
import { lock } from "./locks.js";
import { folderOf } from "./shelf.js";
import { listShelves, removeEverywhere } from "./stores.js";

/** Long enough for a load that was just cancelled, or an `inspect`, to let go of the model. */
const REMOVE_WAIT_MS = 3000;

/** The stored models, whole or in part, in the order of their ids. */
export async function listModels(): Promise<StoredModel[]> {
  const models = (await listShelves()).filter(({ manifest }) => !manifest.snapshot);
  const described = models.map(({ manifest: { id, hub, complete }, storage, bytes }) => {
    const { quantize, adapter } = splitStoredId(id);
    const details = { ...(hub && { hub: hub.url }), ...(quantize && { quantize }), ...(adapter && { adapter }) };
    return { id, ...details, storage, bytes, complete };
  });
  return described.sort((a, b) => a.id.localeCompare(b.id));
}

export async function storageUsage(): Promise<StorageUsage> {
  const modelBytes = (await listModels()).reduce((sum, model) => sum + model.bytes, 0);
  const estimate = await globalThis.navigator?.storage?.estimate?.().catch(() => undefined);
  return estimate ? { modelBytes, usedBytes: estimate.usage, quotaBytes: estimate.quota } : { modelBytes };
}

/**
 * Removes a model from every storage, and says whether it was in any. Models that are loaded keep working.
 * While a tab is still loading it, this fails with the code `storage`.
 */
export async function removeModel(id: string | URL): Promise<boolean> {
  const { id: source, quantize, adapter } = splitStoredId(String(id).trim());
  const place = locate(source);
  if (!("remote" in place)) return false;
  const stored = storedId(parseAddress(place.remote).id, adapter ? "adapter" : quantize);
  const folder = folderOf(stored);
  const release = await lock(folder, "delete", AbortSignal.timeout(REMOVE_WAIT_MS)).catch(() => {
    const remedy = "remove it when that has ended";
    throw new BlueshiftError(
      "storage",
      `${stored} is being loaded, or its experts read, in this tab or another; ${remedy}`,
    );
  });
  return removeEverywhere(folder).finally(release);
}
