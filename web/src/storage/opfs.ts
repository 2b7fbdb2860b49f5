// The origin private file system as a store.
//
// Workers have synchronous handles, with which Chromium wrote 4 MiB pieces four times as fast, and read them twice as
// fast. One is held only for a single read or write, so that it shuts no other tab out.

import { ROOT, type Store } from "./store.js";

/** A smaller entry, such as a manifest, goes through a stream, which replaces its file at once. */
const SYNC_WRITE_BYTES = 2 ** 20;

/** TypeScript knows these only in its library for workers. */
interface SyncHandle {
  getSize(): number;
  read(into: Uint8Array, options: { at: number }): number;
  write(bytes: Uint8Array): number;
  truncate(size: number): void;
  flush(): void;
  close(): void;
}
type Handle = FileSystemFileHandle & { createSyncAccessHandle?(options?: { mode: "read-only" }): Promise<SyncHandle> };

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
    read: (folder, name, start = 0, end) =>
      ifFound(async () => read(await (await directory(folder)).getFileHandle(name), start, end)),
    write: async (folder, name, bytes) =>
      write(await (await directory(folder, true)).getFileHandle(name, { create: true }), bytes),
    remove: (folder, name) =>
      ifFound(async () => (await (name ? directory(folder) : root())).removeEntry(name ?? folder, { recursive: true })),
  };
}

async function read(file: Handle, start: number, end?: number): Promise<Uint8Array> {
  // Without modes, a handle is for one reader only.
  const { FileSystemSyncAccessHandle: Sync } = globalThis as { FileSystemSyncAccessHandle?: { prototype: object } };
  const shares = Sync && "mode" in Sync.prototype;
  const handle = shares && (await file.createSyncAccessHandle?.({ mode: "read-only" }).catch(() => undefined));
  if (!handle) return new Uint8Array(await (await file.getFile()).slice(start, end).arrayBuffer());
  try {
    const bytes = new Uint8Array((end ?? handle.getSize()) - start);
    return bytes.subarray(0, handle.read(bytes, { at: start }));
  } finally {
    handle.close();
  }
}

async function write(file: Handle, bytes: Uint8Array<ArrayBuffer>): Promise<void> {
  const handle = bytes.length >= SYNC_WRITE_BYTES && (await file.createSyncAccessHandle?.());
  if (!handle) {
    const stream = await file.createWritable();
    await stream.write(bytes);
    return stream.close();
  }
  try {
    // In a private window, Chromium returns a nonsensical count where it should throw.
    if (handle.write(bytes) !== bytes.length) throw new DOMException("the write fell short", "QuotaExceededError");
    handle.truncate(bytes.length);
    handle.flush();
  } finally {
    handle.close();
  }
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
