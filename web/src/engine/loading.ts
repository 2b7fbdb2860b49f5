// From a request to a model: read the headers, try the device, download, and only then read the weights.

import { unless } from "../abort.js";
import { BlueshiftError, withCode, type ErrorCode } from "../errors.js";
import type { CallerApi, Loaded, Request } from "../protocol.js";
import { openGiven } from "../sources/given.js";
import { openPath } from "../sources/path.js";
import { openRemote } from "../sources/remote.js";
import { GGUF, type Reader, type Source } from "../sources/source.js";
import type { Inspection, ModelInfo, OnProgress } from "../types.js";
import type { Failure, Files, Loader, Model } from "./bindings.js";
import { startCpu, startGpu, type Host, type Target } from "./devices.js";
import type { Instance } from "./instance.js";

/** The failures of a GPU after which `auto` goes on to the CPU. */
const GPU_FAILURES: ErrorCode[] = ["no-gpu", "device-lost", "out-of-memory"];

const NO_TOKENIZER = "The model has no tokenizer, so it takes and gives token ids only.";

export interface Ready {
  instance: Instance;
  model: Model;
  facts: Omit<Loaded, "memory">;
}

export interface Surroundings extends Host {
  /** Ends all work, and every instance. */
  closed: AbortSignal;
  read: (range: Parameters<CallerApi["read"]>[0]) => Promise<Uint8Array>;
}

export async function inspect(request: Request, surroundings: Surroundings): Promise<Inspection> {
  let refusal: Inspection | undefined;
  try {
    return await onBestDevice(request, surroundings, async ({ target: { device }, source, info, problem }) => {
      const inspection = { model: info, ...(await source.measure()), device, fits: !problem };
      if (!problem) return inspection;
      refusal = { ...inspection, problem: problem.message };
      throw new BlueshiftError(problem.code, problem.message);
    });
  } catch (error) {
    if (refusal && (error as BlueshiftError).code === "out-of-memory") return refusal;
    throw error;
  }
}

export function load(request: Request, surroundings: Surroundings, report: OnProgress): Promise<Ready> {
  report("init", 0, {});
  // One download serves the GPU and, if that fails meanwhile, the CPU.
  let download: ReturnType<Source["download"]> | undefined;
  return onBestDevice(request, surroundings, async ({ target, source, loader, run, info, problem }) => {
    const { instance, device } = target;
    if (problem) throw new BlueshiftError(problem.code, `${source.name}: ${problem.message}`);
    if (!download) {
      if ((await source.measure()).downloadBytes > 0) await run(() => loader.checkTokenizer());
      report("init", 1, {});
      download = source.download((detail) => report("download", detail.loaded / (detail.total || 1), detail));
    }
    const { storage, warning } = await unless(instance.ended, () => download!);

    // What follows the last weight is the building of kernels and of the tokenizer.
    let warming = false;
    const onWeights = (loaded: number, total: number): void => {
      if (warming) return;
      report("load", loaded / total, { loaded, total });
      warming = loaded === total;
      if (warming) report("warmup", 0, {});
    };
    const model = await run(() => loader.load(onWeights));
    report("warmup", 1, {});
    const warnings = [warning, !model.hasTokenizer && NO_TOKENIZER].filter((warning) => typeof warning === "string");
    const facts = { info, device, contextLength: model.context, storage, warnings };
    return { instance, model, facts };
  });
}

/** A model whose headers are read, and a device that it was tried on. */
interface Rehearsal {
  target: Target;
  source: Source;
  loader: Loader;
  /** Calls the loader. */
  run: <T>(work: () => Promise<T>) => Promise<T>;
  info: ModelInfo;
  problem: Failure | null;
}

/** Does some work on the GPU, and if that fails and the request allows it, again on the CPU. */
async function onBestDevice<T>(
  request: Request,
  surroundings: Surroundings,
  work: (rehearsal: Rehearsal) => Promise<T>,
): Promise<T> {
  const { closed } = surroundings;
  let source: Source | undefined;
  let current: Instance;
  const attempt = async (starting: Promise<Target>): Promise<T> => {
    const target = await starting;
    const instance = (current = target.instance);
    closed.addEventListener("abort", () => instance.end(closed.reason as BlueshiftError));
    try {
      closed.throwIfAborted();
      source ??= await open(request, surroundings, () => new current.bindings.Sha256());
      return await work(await rehearse(request, target, source));
    } catch (error) {
      instance.end(withCode(error, "internal"));
      throw error;
    }
  };
  try {
    if (request.device === "cpu") return await attempt(startCpu(request, surroundings, "The CPU was asked for."));
    return await attempt(startGpu(request, surroundings)).catch((error: BlueshiftError) => {
      if (request.device === "auto" && GPU_FAILURES.includes(error.code)) {
        const cause = error.message.replace(/; (use|load) [^;]*$/, "");
        return attempt(startCpu(request, surroundings, `The GPU was passed over: ${cause}.`));
      }
      throw error.code === "no-gpu" ? new BlueshiftError("no-gpu", `${error.message}; use the device "auto"`) : error;
    });
  } finally {
    await source?.close();
  }
}

async function open(
  { origin, storage, headers, hub }: Request,
  { closed: signal, read }: Surroundings,
  sha256: Parameters<typeof openRemote>[1]["sha256"],
): Promise<Source> {
  if ("remote" in origin) return openRemote(origin.remote, { storage, headers, hub, signal, sha256 });
  if ("path" in origin) return openPath(origin.path);
  const reader = ([name, size]: [string, number]): [string, Reader] => {
    return [name, { size, read: (offset, length) => read({ name, offset, length }) }];
  };
  return openGiven(origin.name, origin.format, new Map([...origin.sizes].map(reader)));
}

async function rehearse({ context, cacheType }: Request, target: Target, source: Source): Promise<Rehearsal> {
  // The module learns only that a read has failed. The cause waits here.
  let cause: BlueshiftError | undefined;
  const remember = (error: unknown): never => {
    throw (cause = withCode(error, "io"));
  };
  const open: Files["open"] = async (name) => {
    const file = await source.open(name).catch(remember);
    return file && { size: file.size, read: (offset, length) => file.read(offset, length).catch(remember) };
  };
  const { instance, device, gpu, memoryBytes } = target;
  const run: Rehearsal["run"] = (work) =>
    instance.run(work).catch(({ code, message }: BlueshiftError) => {
      throw cause ?? new BlueshiftError(code, `${source.name}: ${message}`);
    });

  const files = { open, gguf: source.format === "gguf" ? await open(GGUF) : undefined };
  const loader = new instance.bindings.Loader(files, device.threads ?? 1, cacheType, context, memoryBytes);
  if (gpu) loader.useGpu(gpu);
  const { model: info, problem } = await run(() => loader.rehearse());
  return { target, source, loader, run, info, problem };
}
