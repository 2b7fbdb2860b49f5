// Opens a Hub id or a URL: from storage if it is there and current, and else from the network.

import { BlueshiftError } from "../errors.js";
import { lock } from "../storage/locks.js";
import { folderOf, type Manifest, type Shelf, StoreShelf } from "../storage/shelf.js";
import { openStores } from "../storage/stores.js";
import { HUB, type HubAddress, parseAddress, type UrlAddress } from "./address.js";
import { FetchedSource } from "./fetched.js";
import { localSource } from "./given.js";
import { Client, sleep } from "./http.js";
import { openHub } from "./hub.js";
import { Site } from "./site.js";
import type { RemoteOptions, Source } from "./source.js";

/** How long a stored model waits for its server to say whether it has changed. */
const CHECK_MS = 3000;

export async function openRemote(text: string, options: RemoteOptions): Promise<Source> {
  const address = parseAddress(text);
  const folder = folderOf(address.id);
  // Whatever is pending fails with this signal's reason, which therefore has the code.
  const ending = new AbortController();
  const end = () => ending.abort(new BlueshiftError("aborted", `loading ${address.id} was cancelled`));
  options.signal.addEventListener("abort", end);
  if (options.signal.aborted) end();

  const cleanups: (() => unknown)[] = [end, () => options.signal.removeEventListener("abort", end)];
  const close = async () => void (await Promise.allSettled(cleanups.splice(0).map((cleanup) => cleanup())));
  try {
    cleanups.push(await lock(folder, "use", ending.signal));
    const stores = await openStores(options.storage);
    cleanups.push(...stores.map((store) => () => store.close?.()));
    // No quota bounds the disk, and a program's URLs often differ from run to run.
    const skipsDisk = "url" in address && options.storage === "auto";
    const shelves = stores
      .filter(({ kind }) => !(skipsDisk && kind === "disk"))
      .map((store) => new StoreShelf(store, folder));
    const source = await choose(address, shelves, new Client(options.headers, ending.signal), options);
    cleanups.push(() => source.close());
    return {
      name: source.name,
      format: source.format,
      open: (name) => source.open(name),
      measure: () => source.measure(),
      download: (report) => source.download(report),
      close,
    };
  } catch (error) {
    await close();
    throw error;
  }
}

async function choose(
  address: HubAddress | UrlAddress,
  shelves: Shelf[],
  client: Client,
  options: RemoteOptions,
): Promise<Source> {
  const { id } = address;
  const { signal } = client;
  // A model stays in the storage that has it, or has begun it.
  const found = await Promise.all(shelves.map(async (shelf) => ({ shelf, manifest: await shelf.manifest() })));
  const { shelf, manifest } =
    found.find((it) => it.manifest?.complete) ?? found.find((it) => it.manifest) ?? found[0] ?? {};

  if ("url" in address) {
    const site = new Site(address, client, options.sha256, manifest);
    const fetched = async () => new FetchedSource(id, await site.open(), shelf, signal);
    if (!shelf || !manifest?.complete) return fetched();
    // A server that is away, slow or unwilling leaves the stored copy in force.
    const changed = await Promise.race([site.hasChanged(manifest), sleep(CHECK_MS, signal)]).catch(() => false);
    signal.throwIfAborted();
    return changed ? fetched() : storedSource(manifest, shelf, fetched, signal);
  }

  const hub = (address.hub ?? options.hub ?? HUB).replace(/\/+$/, "");
  const fetched = async (revision: string) =>
    new FetchedSource(id, await openHub({ ...address, revision }, hub, client, options.sha256), shelf, signal);
  if (!shelf || !manifest?.complete || manifest.hub?.url !== hub) return fetched(address.revision);
  const { commit } = manifest.hub;
  return storedSource(manifest, shelf, () => fetched(commit), signal);
}

/** `fetched` is asked only for a name that nobody wanted when the model was stored. */
function storedSource(manifest: Manifest, shelf: Shelf, fetched: () => Promise<Source>, signal: AbortSignal): Source {
  let rest: Promise<Source> | undefined;
  const source = localSource(manifest.id, manifest.format, async (name) => {
    if (manifest.absent.includes(name)) return undefined;
    const file = manifest.files.find((file) => file.name === name);
    if (!file) return (await (rest ??= fetched())).open(name);
    const read = async (offset: number, length: number) => {
      signal.throwIfAborted();
      return shelf.read(file, offset, length);
    };
    return { size: file.size, read };
  });
  return { ...source, download: () => Promise.resolve({ storage: shelf.kind }) };
}
