// The package's entry. Importing it does nothing: all work starts in a call.

import { Connection } from "./connection.js";
import { aborted, BlueshiftError } from "./errors.js";
import type { Verification } from "./inspecting.js";
import { Lender } from "./lender.js";
import { createModel } from "./model.js";
import { engineOptions, listener } from "./options.js";
import type { Assets, Request, Setup } from "./protocol.js";
import type { Inspection, LoadOptions, Model, ModelSource } from "./types.js";

export { BlueshiftError, type ApiError, type ErrorCode } from "./errors.js";
export type * from "./inspecting.js";
export type * from "./memory.js";
export type * from "./openai.js";
export { deleteModel, listModels, storageUsage } from "./storage/index.js";
export { deleteSnapshot, listSnapshots } from "./storage/snapshots.js";
export type * from "./types.js";

/** Downloads what is not stored, and puts the model on a device. One that cannot run is refused before the download. */
export async function load(source: ModelSource, options?: LoadOptions): Promise<Model> {
  return connect(source, options ?? {}, async (connection, request, lender) => {
    const onEvent = listener(options?.onProgress, (error) => void connection.close(error));
    return createModel(connection, lender, await connection.call("load", request, { onEvent }));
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

/**
 * Checks each op of a model on the device against the scalar oracle, which takes the model's memory in wasm too. With no
 * model, it checks every kernel on seeded weights.
 */
export async function verify(source?: ModelSource | null, options?: LoadOptions): Promise<Verification> {
  const ending = (connection: Connection) => async (verification: Verification) => {
    await connection.close(new BlueshiftError("unloaded", "the verification is over"));
    return verification;
  };
  if (source === undefined || source === null) {
    return start(options ?? {}, new Lender(), (connection, setup) =>
      connection.call("selfCheck", setup).then(ending(connection)),
    );
  }
  return connect(source, options ?? {}, (connection, request) => {
    const onEvent = listener(options?.onProgress, (error) => void connection.close(error));
    return connection.call("verify", request, { onEvent }).then(ending(connection));
  });
}

/** Starts an engine for some work on a model. */
async function connect<T>(
  source: ModelSource,
  { mmproj: given, ...options }: LoadOptions,
  work: (connection: Connection, request: Request, lender: Lender) => Promise<T>,
): Promise<T> {
  const lender = new Lender();
  const { origin, quantize, mmproj: found } = lender.describe(source, "model");
  const tower = given ?? found;
  const mmproj = tower ? lender.describe(tower, "mmproj").origin : undefined;
  return start(options, lender, (connection, setup) =>
    work(connection, { ...setup, quantize: setup.quantize ?? quantize, origin, mmproj }, lender),
  );
}

/** Starts an engine for some work, and ends it if the work fails or is aborted. */
async function start<T>(
  options: Omit<LoadOptions, "mmproj">,
  lender: Lender,
  work: (connection: Connection, setup: Setup) => Promise<T>,
): Promise<T> {
  const settings = engineOptions(options);
  // Bundlers find the files to copy by this very pattern.
  const assets: Assets = {
    worker: address(new URL("./worker.js", import.meta.url)),
    main: address(new URL("./main.wasm", import.meta.url)),
    threads: address(new URL("./threads.wasm", import.meta.url)),
    grammar: address(new URL("./grammar.wasm", import.meta.url)),
  };
  const { signal, worker, gpu } = options;
  if (signal?.aborted) throw aborted("loading", signal.reason);

  const connection = await Connection.open(assets.worker, lender, worker ?? true, gpu as GPU | undefined);
  const fail = (error: BlueshiftError): void => void connection.close(error);
  const abort = (): void => fail(aborted("loading", signal?.reason));
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    return await work(connection, { ...settings, assets });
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
