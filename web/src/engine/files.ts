// Opens a source, and shows its files to the wasm module.

import { unless } from "../abort.js";
import { BlueshiftError, withCode } from "../errors.js";
import type { CallerApi, DraftRequest, Request } from "../protocol.js";
import { openGiven } from "../sources/given.js";
import { MMPROJ, withMmproj } from "../sources/mmproj.js";
import { openPath } from "../sources/path.js";
import { openRemote } from "../sources/remote.js";
import { GGUF, type Kind, nameWithin, type Reader, type RemoteOptions, type Source } from "../sources/source.js";
import type { Files } from "./bindings.js";
import type { Instance } from "./instance.js";

/** What sources need of the engine's surroundings. */
export interface Access {
  /** Ends all work on them. */
  closed: AbortSignal;
  read: (range: Parameters<CallerApi["read"]>[0]) => Promise<Uint8Array>;
}

export async function openSource(
  kind: Kind,
  { origin, storage, quantize, headers, hub }: DraftRequest,
  { closed: signal, read }: Access,
  sha256: RemoteOptions["sha256"],
): Promise<Source> {
  if ("remote" in origin) return openRemote(origin.remote, { kind, storage, quantize, headers, hub, signal, sha256 });
  if ("path" in origin) return openPath(origin.path, kind);
  const reader = ([name, size]: [string, number]): [string, Reader] => {
    return [name, { size, read: (offset, length) => read({ loan: origin.loan, name, offset, length }) }];
  };
  return openGiven(origin.name, origin.format, new Map([...origin.sizes].map(reader)));
}

/** With its `mmproj` file, if it is given one. */
export async function openModel(request: Request, access: Access, sha256: RemoteOptions["sha256"]): Promise<Source> {
  const model = await openSource("model", request, access, sha256);
  if (!request.mmproj) return model;
  let mmproj: Source | undefined;
  try {
    mmproj = await openSource("model", { ...request, origin: request.mmproj, quantize: undefined }, access, sha256);
    return withMmproj(model, mmproj);
  } catch (error) {
    await Promise.all([model.close(), mmproj?.close()]);
    throw error;
  }
}

export interface Shown {
  files: Files;
  /** Makes a call into the module that reads them. */
  run: <T>(work: () => T | Promise<T>) => Promise<T>;
  /** Why a file could not be read, if that has happened since the last call. */
  takeCause: () => BlueshiftError | undefined;
}

/** Once `closed` is aborted every read fails, so that the module lets go of what it was loading. */
export async function show(source: Source, instance: Instance, closed: AbortSignal): Promise<Shown> {
  // The module learns only that a read has failed. The cause waits here.
  let cause: BlueshiftError | undefined;
  const ask = <T>(work: () => Promise<T>): Promise<T> =>
    unless(closed, work).catch((error: unknown) => Promise.reject((cause = withCode(error, "io"))));
  const folder = (path: string, sibling?: string): Files => ({
    async open(name) {
      const file = await ask(() => source.open(path + nameWithin(name, sibling)));
      return file && { size: file.size, read: (offset, length) => ask(() => file.read(offset, length)) };
    },
    discard: (name) => ask(() => source.discard(path + nameWithin(name, sibling))),
    sibling: (name) => folder("", name),
  });
  const takeCause = () => {
    const taken = cause;
    cause = undefined;
    return taken;
  };
  const run: Shown["run"] = (work) =>
    instance.run(work).catch(({ code, message }: BlueshiftError) => {
      throw takeCause() ?? new BlueshiftError(code, `${source.name}: ${message}`);
    });

  const files = folder("");
  if (source.format === "gguf") files.gguf = await files.open(GGUF);
  if (source.hasMmproj) files.mmproj = { ...folder(MMPROJ), gguf: await folder(MMPROJ).open(GGUF) };
  return { files, run, takeCause };
}
