// Opens a Hub id or a URL: from storage if it is there and current, and else from the network.

import { BlueshiftError } from "../errors.js";
import { lock } from "../storage/locks.js";
import { type Contents, folderOf, type Manifest, type Shelf, StoreShelf } from "../storage/shelf.js";
import { openStores } from "../storage/stores.js";
import { HUB, type HubAddress, parseAddress, storedId, type UrlAddress } from "./address.js";
import { FetchedSource } from "./fetched.js";
import { Client, sleep } from "./http.js";
import { openHub } from "./hub.js";
import type { Origin } from "./remote-file.js";
import { QUANTIZED_VERSION, shrinking } from "./shrinking.js";
import { Site } from "./site.js";
import type { RemoteOptions, Source } from "./source.js";
import { storedSource } from "./stored.js";

/** How long a stored model waits for its server to say whether it has changed. */
const CHECK_MS = 3000;

/** Where a model is, or would be, stored. */
interface Place {
  shelf?: Shelf;
  manifest?: Manifest;
}

export async function openRemote(text: string, options: RemoteOptions): Promise<Source> {
  const address = parseAddress(text);
  // Whatever is pending fails with this signal's reason, which therefore has the code.
  const ending = new AbortController();
  const end = () => ending.abort(new BlueshiftError("aborted", `loading ${address.id} was cancelled`));
  options.signal.addEventListener("abort", end);
  if (options.signal.aborted) end();

  const cleanups: (() => unknown)[] = [() => options.signal.removeEventListener("abort", end)];
  let source: Source | undefined;
  const close = async () => {
    end();
    await source?.close();
    await Promise.allSettled(cleanups.splice(0).map((cleanup) => cleanup()));
  };
  try {
    const stores = await openStores(options.storage);
    cleanups.push(...stores.map((store) => () => store.close?.()));
    // No quota bounds the disk, and a program's URLs often differ from run to run.
    const skipsDisk = "url" in address && options.storage === "auto";
    const usable = stores.filter(({ kind }) => !(skipsDisk && kind === "disk"));
    const placeOf = async (id: string): Promise<Place> => {
      cleanups.push(await lock(folderOf(id), "use", ending.signal));
      const shelves = usable.map((store) => new StoreShelf(store, folderOf(id)));
      // A model stays in the storage that has it, or has begun it.
      const found = await Promise.all(shelves.map(async (shelf) => ({ shelf, manifest: await shelf.manifest() })));
      return found.find((it) => it.manifest?.complete) ?? found.find((it) => it.manifest) ?? found[0] ?? {};
    };
    const chosen = (source = await choose(address, placeOf, { ...options, signal: ending.signal }));
    return {
      name: chosen.name,
      format: chosen.format,
      isQuantized: chosen.isQuantized,
      open: (name) => chosen.open(name),
      discard: (name) => chosen.discard(name),
      measure: () => chosen.measure(),
      download: (report, quantize) => chosen.download(report, quantize),
      close,
    };
  } catch (error) {
    await close();
    throw error;
  }
}

async function choose(
  address: HubAddress | UrlAddress,
  placeOf: (id: string) => Promise<Place>,
  options: RemoteOptions,
): Promise<Source> {
  const { signal, quantize: type } = options;
  const id = storedId(address.id, type);
  const small = type && (await placeOf(id));
  const made = small?.manifest?.complete && small.manifest.quantized;
  if (made && made.version === QUANTIZED_VERSION) {
    if (await serverOf(address, made.from, options).isCurrent())
      return storedSource(small.manifest!, small.shelf!, signal);
  }

  const ownId = storedId(address.id, options.kind === "adapter" ? "adapter" : undefined);
  const { shelf, manifest } = await placeOf(ownId);
  const server = serverOf(address, manifest, options);
  const isStored = shelf && manifest && (await server.isCurrent());
  const stored = isStored ? storedSource(manifest, shelf, signal, () => server.open(manifest.hub?.commit)) : undefined;
  if (!type || !small?.shelf) return stored ?? new FetchedSource(ownId, await server.open(), shelf, signal);

  // An original that is not stored in its own right waits where its quantised form will be.
  const original = stored ?? new FetchedSource(id, await server.open(), small.shelf, signal, true);
  return shrinking(original, { id, type, shelf: small.shelf }, options);
}

interface Server {
  /** Whether the files that were once downloaded are still the ones to use. */
  isCurrent(): Promise<boolean>;
  open(commit?: string): Promise<Origin>;
}

function serverOf(
  address: HubAddress | UrlAddress,
  stored: Contents | undefined,
  { kind = "model", headers, signal, sha256, hub: mirror }: RemoteOptions,
): Server {
  const client = new Client(headers, signal);
  const whole = stored?.complete ? stored : undefined;
  if ("url" in address) {
    const site = new Site(address, kind, client, sha256, stored);
    const isCurrent = async () => {
      if (!whole) return false;
      // A server that is away, slow or unwilling leaves the stored copy in force.
      const changed = await Promise.race([site.hasChanged(whole), sleep(CHECK_MS, signal)]).catch(() => false);
      signal.throwIfAborted();
      return !changed;
    };
    return { isCurrent, open: () => site.open() };
  }
  const hub = (address.hub ?? mirror ?? HUB).replace(/\/+$/, "");
  return {
    isCurrent: () => Promise.resolve(whole?.hub?.url === hub),
    open: (revision = address.revision) => openHub({ ...address, revision }, hub, client, sha256),
  };
}
