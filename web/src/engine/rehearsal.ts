// Gives a source's files to the wasm module, which reads their headers and tries the device.

import { BlueshiftError, withCode } from "../errors.js";
import type { MemoryPlan } from "../memory.js";
import type { Request } from "../protocol.js";
import { GGUF, type Source } from "../sources/source.js";
import type { ModelInfo } from "../types.js";
import type { Failure, Files, Loader } from "./bindings.js";
import type { Target } from "./devices.js";

/** A model whose headers are read, and a device that it was tried on. */
export interface Rehearsal {
  target: Target;
  source: Source;
  loader: Loader;
  /** Calls the loader. */
  run: <T>(work: () => Promise<T>) => Promise<T>;
  /** Why a file could not be read, if that has happened since the last call. */
  takeCause: () => BlueshiftError | undefined;
  info: ModelInfo;
  /** There is one of these two. */
  plan?: MemoryPlan;
  problem?: Failure;
}

export async function rehearse(request: Request, target: Target, source: Source): Promise<Rehearsal> {
  // The module learns only that a read has failed. The cause waits here.
  let cause: BlueshiftError | undefined;
  const remember = (error: unknown): never => {
    throw (cause = withCode(error, "io"));
  };
  const folder = (path: string): Files => ({
    async open(name) {
      const file = await source.open(path + name).catch(remember);
      return file && { size: file.size, read: (offset, length) => file.read(offset, length).catch(remember) };
    },
    discard: (name) => source.discard(path + name).catch(remember),
    sibling: (name) => folder(`../${name}/`),
  });
  const { instance, device, gpu, memoryBytes } = target;
  const takeCause = () => {
    const taken = cause;
    cause = undefined;
    return taken;
  };
  const run: Rehearsal["run"] = (work) =>
    instance.run(work).catch(({ code, message }: BlueshiftError) => {
      throw takeCause() ?? new BlueshiftError(code, `${source.name}: ${message}`);
    });

  const { context, cacheType, quantize, memory } = request;
  const files = folder("");
  if (source.format === "gguf") files.gguf = await files.open(GGUF);
  const loader = new instance.bindings.Loader(files, device.threads ?? 1, cacheType, context, memoryBytes);
  if (gpu) loader.useGpu(gpu);
  if (memory) loader.budget(memory);
  if (quantize && !source.isQuantized) loader.quantize(quantize);
  const { model: info, plan, problem } = await run(() => loader.rehearse());
  return { target, source, loader, run, takeCause, info, plan, problem };
}
