// The calls that start an engine. Only `load` leaves it running.

import { Connection } from "./connection.js";
import { aborted, BlueshiftError } from "./errors.js";
import { Lender } from "./lender.js";
import { createModel } from "./model.js";
import { comparedText, engineOptions, listener } from "./options.js";
import type { Assets, Progress, Request, Setup } from "./protocol.js";
import type {
  CompareOptions,
  Comparison,
  Inspection,
  LoadOptions,
  Model,
  ModelSource,
  Verification,
} from "./types/index.js";

interface Engine {
  connection: Connection;
  lender: Lender;
  /** Passes the reports of a call on to `onProgress`. */
  listening: { onEvent: (event: Progress) => void };
}

/** Downloads what is not stored, and puts the model on a device. One that cannot run is refused before the download. */
export async function load(source: ModelSource, options?: LoadOptions): Promise<Model> {
  return connect(source, options ?? {}, async ({ connection, lender, listening }, request) =>
    createModel(connection, lender, await connection.call("load", request, listening)),
  );
}

/** Downloads and stores what `load` would with the same options, and does not load it. */
export async function pullModel(
  source: ModelSource,
  options?: LoadOptions,
): Promise<Pick<Model, "storage" | "warnings">> {
  return connect(
    source,
    options ?? {},
    once(({ connection, listening }, request) => connection.call("pull", request, listening)),
  );
}

/** Reads only a model's headers, and says what `load` would download and where the model would run. */
export async function inspect(source: ModelSource, options?: LoadOptions): Promise<Inspection> {
  return connect(
    source,
    options ?? {},
    once(({ connection }, request) => connection.call("inspect", request)),
  );
}

/** Has a model and the version `against` read a text, and measures how far they are apart. Both are loaded at once. */
export function verify(source: ModelSource, options: CompareOptions): Promise<Comparison>;
/**
 * Checks each op of a model on the device against the scalar oracle, which takes the model's memory in wasm too. With no
 * model, it checks every kernel on seeded weights.
 */
export function verify(source?: ModelSource | null, options?: LoadOptions): Promise<Verification>;
export async function verify(
  source?: ModelSource | null,
  given?: Partial<CompareOptions>,
): Promise<Comparison | Verification> {
  const { against, text, ...options } = given ?? {};
  if (!isAbsent(against)) return compare(source as ModelSource, against, comparedText(text), options);
  if (!isAbsent(text)) throw new BlueshiftError("invalid-input", "the option text needs the option against");
  if (isAbsent(source))
    return start(
      options,
      new Lender(),
      once(({ connection }, setup) => connection.call("selfCheck", setup)),
    );
  return connect(
    source,
    options,
    once(({ connection, listening }, request) => connection.call("verify", request, listening)),
  );
}

const isAbsent = (value: unknown) => value === undefined || value === null;

function compare(source: ModelSource, against: ModelSource, json: string, options: LoadOptions): Promise<Comparison> {
  const lender = new Lender();
  const [own, reference] = [lender.describe(source, "model"), lender.describe(against, "model")];
  const work = async ({ connection, listening }: Engine, setup: Setup) => {
    await connection.call("load", { ...setup, origin: reference.origin, quantize: reference.quantize }, listening);
    const request = { ...setup, origin: own.origin, quantize: setup.quantize ?? own.quantize };
    return connection.call("compare", { request, json }, listening);
  };
  return start(options, lender, once(work));
}

/** Work after which the engine is of no further use. */
function once<Asked, T>(work: (engine: Engine, asked: Asked) => Promise<T>): typeof work {
  return async (engine, asked) => {
    const result = await work(engine, asked);
    await engine.connection.close(new BlueshiftError("unloaded", "the call is over"));
    return result;
  };
}

/** Starts an engine for some work on a model. */
async function connect<T>(
  source: ModelSource,
  { mmproj: given, ...options }: LoadOptions,
  work: (engine: Engine, request: Request) => Promise<T>,
): Promise<T> {
  const lender = new Lender();
  const { origin, quantize, mmproj: found } = lender.describe(source, "model");
  const tower = given ?? found;
  const mmproj = tower ? lender.describe(tower, "mmproj").origin : undefined;
  return start(options, lender, (engine, setup) =>
    work(engine, { ...setup, quantize: setup.quantize ?? quantize, origin, mmproj }),
  );
}

/** Starts an engine for some work, and ends it if the work fails or is aborted. */
async function start<T>(
  options: Omit<LoadOptions, "mmproj">,
  lender: Lender,
  work: (engine: Engine, setup: Setup) => Promise<T>,
): Promise<T> {
  const settings = engineOptions(options);
  // Bundlers find the files to copy by this very pattern.
  const assets: Assets = {
    worker: address(new URL("./worker.js", import.meta.url)),
    main: address(new URL("./main.wasm", import.meta.url)),
    threads: address(new URL("./threads.wasm", import.meta.url)),
    grammar: address(new URL("./grammar.wasm", import.meta.url)),
  };
  const { signal, onProgress, worker, gpu } = options;
  if (signal?.aborted) throw aborted("loading", signal.reason);

  const connection = await Connection.open(assets.worker, lender, worker ?? true, gpu as GPU | undefined);
  const fail = (error: BlueshiftError): void => void connection.close(error);
  const abort = (): void => fail(aborted("loading", signal?.reason));
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    const listening = { onEvent: listener(onProgress, fail) };
    return await work({ connection, lender, listening }, { ...settings, assets });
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
