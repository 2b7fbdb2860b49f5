// Saved snapshots. Each has a shelf as a model does, or in Node may be a file of the caller's choice.

import { BlueshiftError, messageOf } from "../errors.js";
import { checkName, oneOf, refuseOthers } from "../options.js";
import { node } from "../platform.js";
import { pathOfUrl } from "../sources/locate.js";
import type { Snapshot, StoredSnapshot } from "../types/index.js";
import { lock } from "./locks.js";
import { folderOf, type Manifest, PIECE_BYTES, type Shelf, StoreShelf } from "./shelf.js";
import { type Store, whyNotStored } from "./store.js";
import { listShelves, removeEverywhere, unavailable, withStores } from "./stores.js";

type Bytes = Uint8Array<ArrayBuffer>;

/** The stored snapshots, whole or in part, in the order of their names. */
export async function listSnapshots(): Promise<StoredSnapshot[]> {
  const found = (await listShelves()).flatMap(({ manifest: { snapshot, complete }, storage, bytes }) =>
    snapshot ? [{ ...snapshot, storage, bytes, complete }] : [],
  );
  return found.sort((a, b) => a.name.localeCompare(b.name));
}

/** Removes a snapshot from every storage, and says whether it was in any. It never removes a file that a path names. */
export async function removeSnapshot(name: string): Promise<boolean> {
  return alone(checkName(name), removeEverywhere);
}

export async function saveSnapshot(
  place: string | URL,
  toBytes: () => Promise<Bytes>,
  about: Pick<StoredSnapshot, "family" | "seqLen">,
  { storage, ...others }: NonNullable<Parameters<Snapshot["save"]>[1]>,
): Promise<void> {
  refuseOthers(others);
  const [wanted, path] = [oneOf("storage", storage, ["auto", "opfs", "indexeddb", "disk"]), pathOf(place)];
  if (path) return writeFile(path, await toBytes());
  const [name, bytes] = [checkName(place), await toBytes()];
  const save = async (stores: Store[], folder: string): Promise<void> => {
    const shelves = await shelvesOf(stores, folder);
    const usable = shelves.filter(({ shelf }) => wanted === "auto" || wanted === shelf.kind);
    const chosen = usable.find(({ manifest }) => manifest) ?? usable[0];
    if (!chosen) throw unavailable(wanted);
    await write(chosen.shelf, chosen.manifest, { name, ...about, savedAt: Date.now() }, bytes);
    for (const { shelf } of shelves.filter((other) => other !== chosen && other.manifest)) await shelf.clear();
  };
  return alone(name, (folder) => withStores((stores) => save(stores, folder)));
}

export async function readSnapshot(place: string | URL): Promise<Uint8Array> {
  const path = pathOf(place);
  if (path) return readFile(path);
  const name = checkName(place);
  const read = async (stores: Store[], folder: string): Promise<Uint8Array> => {
    const shelves = (await shelvesOf(stores, folder)).filter(({ manifest }) => manifest);
    if (shelves.length === 0) throw new BlueshiftError("not-found", `no snapshot is stored as ${JSON.stringify(name)}`);
    const whole = shelves.find(({ manifest }) => manifest?.complete);
    const file = whole?.manifest?.files[0];
    const bytes = file && (await whole.shelf.read(file, 0, file.size).catch(() => undefined));
    if (bytes) return bytes;
    throw new BlueshiftError("storage", `a part of the snapshot ${JSON.stringify(name)} is missing; save it again`);
  };
  return alone(name, (folder) => withStores((stores) => read(stores, folder)));
}

const idOf = (name: string) => `snapshot:${encodeURIComponent(name)}`;

/** Where there are no locks, this still keeps the calls of one thread apart. */
let last: Promise<unknown> | undefined;

function alone<T>(name: string, work: (folder: string) => Promise<T>): Promise<T> {
  const [folder, earlier] = [folderOf(idOf(name)), last];
  const locked = async (): Promise<T> => {
    await earlier;
    const release = await lock(folder, "snapshot", new AbortController().signal);
    return work(folder).finally(release);
  };
  const result = locked();
  last = Promise.allSettled([result]).then(() => {});
  return result;
}

function shelvesOf(stores: Store[], folder: string): Promise<{ shelf: Shelf; manifest?: Manifest }[]> {
  const shelves = stores.map((store) => new StoreShelf(store, folder));
  return Promise.all(shelves.map(async (shelf) => ({ shelf, manifest: await shelf.manifest() })));
}

/** An older snapshot stays until this one is whole. */
async function write(
  shelf: Shelf,
  older: Manifest | undefined,
  snapshot: Required<Manifest>["snapshot"],
  bytes: Bytes,
) {
  // A snapshot ends in its own hash.
  const key = Array.from(bytes.subarray(-16), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const file = { name: "snapshot", size: bytes.length, key };
  const contents = {
    version: 1 as const,
    id: idOf(snapshot.name),
    format: "folder" as const,
    files: [file],
    absent: [],
  };
  try {
    await shelf.save({ ...contents, snapshot, complete: false });
    for (let offset = 0; offset < bytes.length; offset += PIECE_BYTES) {
      await shelf.write(file, offset, bytes.subarray(offset, offset + PIECE_BYTES));
    }
    await shelf.save({ ...contents, snapshot, complete: true });
  } catch (cause) {
    if (!older?.complete) await shelf.clear().catch(() => {});
    else if ((await shelf.manifest())?.files[0]?.key !== key) await shelf.discard(file).catch(() => {});
    throw new BlueshiftError("storage", `the snapshot was not saved: ${whyNotStored(cause)}`, { cause });
  }
}

/** The file that a place names, if it is not a name in storage. */
function pathOf(place: string | URL): string | undefined {
  const [paths, text] = [node()?.getBuiltinModule("node:path"), String(place)];
  if (!paths || !(/^(file:|\.\.?[/\\])/i.test(text) || paths.isAbsolute(text))) return undefined;
  return /^file:/i.test(text) ? pathOfUrl(text) : paths.resolve(text);
}

/** The file is replaced only once all is written. */
async function writeFile(path: string, bytes: Bytes): Promise<void> {
  const [fs, partial] = [process.getBuiltinModule("fs/promises"), `${path}.${crypto.randomUUID()}.partial`];
  try {
    await fs.writeFile(partial, bytes, { flush: true });
    await fs.rename(partial, path);
  } catch (cause) {
    await fs.rm(partial, { force: true }).catch(() => {});
    throw new BlueshiftError("io", `${path} cannot be written (${messageOf(cause)})`, { cause });
  }
}

async function readFile(path: string): Promise<Uint8Array> {
  try {
    return await process.getBuiltinModule("fs/promises").readFile(path);
  } catch (cause) {
    const code = (cause as NodeJS.ErrnoException).code === "ENOENT" ? "not-found" : "io";
    throw new BlueshiftError(code, `${path} cannot be read (${messageOf(cause)})`, { cause });
  }
}
