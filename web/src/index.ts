// The package's entry. Importing it does nothing: all work starts in a call.

import { Connection } from "./connection.js";
import { BlueshiftError, messageOf } from "./errors.js";
import { createModel } from "./model.js";
import { engineOptions } from "./options.js";
import type { Assets, CallerApi, Origin, Progress, Request } from "./protocol.js";
import { splitStoredId } from "./sources/address.js";
import { blobReader, gather } from "./sources/given.js";
import { locate } from "./sources/locate.js";
import type { Inspection, LoadOptions, Model, ModelSource, RangeReader } from "./types.js";

export { BlueshiftError, type ErrorCode } from "./errors.js";
export type * from "./memory.js";
export { deleteModel, listModels, storageUsage } from "./storage/index.js";
export type * from "./types.js";

/** Downloads what is not stored, and puts the model on a device. One that cannot run is refused before the download. */
export async function load(source: ModelSource, options?: LoadOptions): Promise<Model> {
  return connect(source, options ?? {}, async (connection, request, fail) => {
    const onEvent = ({ report }: Progress): void => {
      try {
        options?.onProgress?.(...report);
      } catch (error) {
        fail(new BlueshiftError("invalid-input", `onProgress threw: ${messageOf(error)}`, { cause: error }));
      }
    };
    return createModel(connection, await connection.call("load", request, { onEvent }));
  });
}

/** Reads only a model's headers, and says what `load` would download and where the model would run. */
export async function inspect(source: ModelSource, options?: LoadOptions): Promise<Inspection> {
  return connect(source, options ?? {}, async (connection, request) => {
    const inspection = await connection.call("inspect", request);
    await connection.close(new BlueshiftError("unloaded", "the inspection is over"));
    return inspection;
  });
}

/** Starts an engine for some work, and ends it if the work fails or is aborted. */
async function connect<T>(
  source: ModelSource,
  options: LoadOptions,
  work: (connection: Connection, request: Request, fail: (error: BlueshiftError) => void) => Promise<T>,
): Promise<T> {
  const settings = engineOptions(options);
  // The id of a stored model ends in the type that it was quantised to.
  const named = typeof source === "string" || source instanceof URL ? splitStoredId(String(source).trim()) : undefined;
  settings.quantize ??= named?.quantize;
  const { origin, caller } = describe(named?.id ?? source);
  // Bundlers find the files to copy by this very pattern.
  const assets: Assets = {
    worker: address(new URL("./worker.js", import.meta.url)),
    main: address(new URL("./main.wasm", import.meta.url)),
    threads: address(new URL("./threads.wasm", import.meta.url)),
  };
  const { signal, worker, gpu } = options;
  const aborted = (): BlueshiftError => new BlueshiftError("aborted", "loading was aborted", { cause: signal?.reason });
  if (signal?.aborted) throw aborted();

  const connection = await Connection.open(assets.worker, caller, worker ?? true, gpu as GPU | undefined);
  const fail = (error: BlueshiftError): void => void connection.close(error);
  const abort = (): void => fail(aborted());
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    return await work(connection, { ...settings, origin, assets }, fail);
  } catch (error) {
    fail(error as BlueshiftError);
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

/** Before version 8, Vite's development server moves this script and leaves its neighbours behind. */
function address({ href }: URL): string {
  return href.replace("/node_modules/.vite/deps/", "/node_modules/blueshift-llm/dist/");
}

/** What the engine is told of a source. The caller's own files stay on this thread, and are read on request. */
function describe(source: ModelSource): { origin: Origin; caller: CallerApi } {
  const readers = new Map<string, RangeReader>();
  const read: CallerApi["read"] = async ({ name, offset, length }) => {
    try {
      const bytes = await readers.get(name)!.read(offset, length);
      if (bytes?.byteLength !== length) throw new Error(`its reader gave ${bytes?.byteLength} bytes, not ${length}`);
      // A copy, since the engine takes the buffer away.
      return (
        ArrayBuffer.isView(bytes) ? new Uint8Array(bytes.buffer, bytes.byteOffset, length) : new Uint8Array(bytes)
      ).slice();
    } catch (error) {
      throw error instanceof BlueshiftError
        ? error
        : new BlueshiftError("io", `cannot read ${name}: ${messageOf(error)}`);
    }
  };
  if (typeof source === "string" || source instanceof URL) return { origin: locate(source), caller: { read } };

  const { name, format, files } = gather(source);
  for (const [name, file] of files) readers.set(name, "read" in file ? file : blobReader(file));
  const sizes = new Map([...readers].map(([name, { size }]) => [name, size]));
  return { origin: { name, format, sizes }, caller: { read } };
}
