// IndexedDB as a store. Keys are `[folder, name]`. Values are blobs, whose sizes and slices cost no read of the whole.

import { ROOT, type Store } from "./store.js";

const ENTRIES = "entries";

export async function openIndexedDb(): Promise<Store> {
  const database = await new Promise<IDBDatabase>((resolve, reject) => {
    const request = indexedDB.open(ROOT, 1);
    request.onupgradeneeded = () => request.result.createObjectStore(ENTRIES);
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error!);
  });
  database.onversionchange = () => database.close();

  /** Waits for the commit, since that is when a full quota shows. */
  const transact = <T>(mode: IDBTransactionMode, ask: (entries: IDBObjectStore) => T) =>
    new Promise<T>((resolve, reject) => {
      const transaction = database.transaction(ENTRIES, mode);
      const requests = ask(transaction.objectStore(ENTRIES));
      transaction.oncomplete = () => resolve(requests);
      transaction.onabort = () => reject(transaction.error ?? new Error("the transaction was aborted"));
    });
  // An array sorts after every string.
  const within = (folder: string) => IDBKeyRange.bound([folder], [folder, []]);

  return {
    kind: "indexeddb",
    async folders() {
      const keys = await transact("readonly", (entries) => entries.getAllKeys());
      return [...new Set((keys.result as [string, string][]).map(([folder]) => folder))];
    },
    async sizes(folder) {
      const { keys, blobs } = await transact("readonly", (entries) => ({
        keys: entries.getAllKeys(within(folder)),
        blobs: entries.getAll(within(folder)) as IDBRequest<Blob[]>,
      }));
      return new Map((keys.result as [string, string][]).map(([, name], index) => [name, blobs.result[index]!.size]));
    },
    async read(folder, name, start, end) {
      const blob = (await transact("readonly", (entries) => entries.get([folder, name]))).result as Blob | undefined;
      return blob && new Uint8Array(await blob.slice(start, end).arrayBuffer());
    },
    async write(folder, name, bytes) {
      await transact("readwrite", (entries) => entries.put(new Blob([bytes]), [folder, name]));
    },
    async remove(folder, name) {
      await transact("readwrite", (entries) => entries.delete(name ? [folder, name] : within(folder)));
    },
    close: () => database.close(),
  };
}
