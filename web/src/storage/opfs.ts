// The origin private file system as a store.
//
// It uses no synchronous handles: those exist only in workers, shut other tabs out, and leave half a file when a tab
// is killed. A writable stream replaces its file at once, when it is closed.

import { ROOT, type Store } from "./store.js";

export async function openOpfs(): Promise<Store> {
  if (!("createWritable" in FileSystemFileHandle.prototype)) throw new Error("it has no writable streams");
  const top = await navigator.storage.getDirectory();
  const root = (create = false) => top.getDirectoryHandle(ROOT, { create });
  const directory = async (folder: string, create = false) =>
    (await root(create)).getDirectoryHandle(folder, { create });
  const file = async (parent: FileSystemDirectoryHandle, name: string) => (await parent.getFileHandle(name)).getFile();

  return {
    kind: "opfs",
    folders: async () => names(await ifFound(root)),
    async sizes(folder) {
      const parent = await ifFound(() => directory(folder));
      const measure = async (name: string) => [name, (await ifFound(() => file(parent!, name)))?.size ?? 0] as const;
      return new Map(await Promise.all((await names(parent)).map(measure)));
    },
    read: (folder, name, start, end) =>
      ifFound(async () => {
        const entry = await file(await directory(folder), name);
        return new Uint8Array(await entry.slice(start, end).arrayBuffer());
      }),
    async write(folder, name, bytes) {
      const handle = await (await directory(folder, true)).getFileHandle(name, { create: true });
      const stream = await handle.createWritable();
      await stream.write(bytes);
      await stream.close();
      // In a private window, Chromium has been seen to report success for a write beyond the quota.
      if ((await handle.getFile()).size !== bytes.length) throw new DOMException("short write", "QuotaExceededError");
    },
    remove: (folder, name) =>
      ifFound(async () => (await (name ? directory(folder) : root())).removeEntry(name ?? folder, { recursive: true })),
  };
}

async function names(directory: FileSystemDirectoryHandle | undefined): Promise<string[]> {
  const found: string[] = [];
  await ifFound(async () => {
    for await (const name of directory?.keys() ?? []) found.push(name);
  });
  return found;
}

async function ifFound<T>(action: () => Promise<T>): Promise<T | undefined> {
  try {
    return await action();
  } catch (error) {
    if (error instanceof DOMException && error.name === "NotFoundError") return undefined;
    throw error;
  }
}
