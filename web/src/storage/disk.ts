// A folder in the user's cache as a store, in Node. Entries appear by renaming, so processes need no lock.

import { ROOT, type Store } from "./store.js";

export function openDisk(): Store {
  const fs = process.getBuiltinModule("fs/promises");
  const paths = process.getBuiltinModule("path");
  const caches = process.env.XDG_CACHE_HOME || paths.join(process.getBuiltinModule("os").homedir(), ".cache");
  const at = (...names: string[]) => paths.join(caches, ROOT, ...names);
  const names = async (path: string) => (await ifFound(fs.readdir(path))) ?? [];

  return {
    kind: "disk",
    folders: () => names(at()),
    async sizes(folder) {
      const measure = async (name: string) => [name, (await ifFound(fs.stat(at(folder, name))))?.size ?? 0] as const;
      return new Map(await Promise.all((await names(at(folder))).map(measure)));
    },
    async read(folder, name, start = 0, end) {
      const file = await ifFound(fs.open(at(folder, name)));
      if (!file) return undefined;
      try {
        const bytes = new Uint8Array((end ?? (await file.stat()).size) - start);
        return bytes.subarray(0, (await file.read(bytes, 0, bytes.length, start)).bytesRead);
      } finally {
        await file.close();
      }
    },
    async write(folder, name, bytes) {
      const draft = at(folder, `${name}.${crypto.randomUUID()}`);
      await fs.mkdir(at(folder), { recursive: true });
      await fs.writeFile(draft, bytes, { flush: true });
      await fs.rename(draft, at(folder, name));
    },
    remove: (folder, name = "") => fs.rm(at(folder, name), { recursive: true, force: true }),
  };
}

function ifFound<T>(pending: Promise<T>): Promise<T | undefined> {
  return pending.catch((error: NodeJS.ErrnoException) => {
    if (error.code === "ENOENT" || error.code === "ENOTDIR") return undefined;
    throw error;
  });
}
