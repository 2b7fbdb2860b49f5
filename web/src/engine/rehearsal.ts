// Has the wasm module read a model's headers and try the device.

import type { Failure } from "../errors.js";
import type { MemoryPlan } from "../memory.js";
import type { Request } from "../protocol.js";
import type { Source } from "../sources/source.js";
import type { ModelInfo } from "../types.js";
import type { Loader } from "./bindings.js";
import type { Target } from "./devices.js";
import { show, type Shown } from "./files.js";

/** A model whose headers are read, and a device that it was tried on. */
export interface Rehearsal extends Omit<Shown, "files"> {
  target: Target;
  source: Source;
  loader: Loader;
  info: ModelInfo;
  /** There is one of these two. */
  plan?: MemoryPlan;
  problem?: Failure;
}

export async function rehearse(
  request: Request,
  target: Target,
  source: Source,
  closed: AbortSignal,
): Promise<Rehearsal> {
  const { instance, device, gpu, memoryBytes } = target;
  const { files, run, takeCause } = await show(source, instance, closed);
  const { context, cacheType, quantize, memory, prefixCache, deterministic } = request;
  const loader = new instance.bindings.Loader(files, device.threads ?? 1, cacheType, context, memoryBytes);
  loader.pictureTokens(request.pictureTokens);
  if (gpu) loader.useGpu(gpu);
  if (memory) loader.budget(memory);
  if (prefixCache !== undefined) loader.prefixCache(prefixCache);
  if (deterministic) loader.deterministic();
  if (quantize && !source.isQuantized) loader.quantize(quantize);
  const { model: info, plan, problem } = await run(() => loader.rehearse());
  return { target, source, loader, run, takeCause, info, plan, problem };
}
