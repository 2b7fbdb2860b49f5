// Has the wasm module read a model's headers and try the device.

import type { Failure } from "../errors.js";
import type { Request } from "../protocol.js";
import type { Source } from "../sources/source.js";
import type { MemoryPlan, ModelInfo } from "../types/index.js";
import type { Target } from "./devices.js";
import { show, type Shown } from "./files.js";
import { configure, type Configured } from "./loader.js";

/** A model whose headers are read, and a device that it was tried on. */
export interface Rehearsal extends Omit<Shown, "files">, Configured {
  target: Target;
  source: Source;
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
  const { files, run, takeCause } = await show(source, target.instance, closed);
  const configured = await configure(request, target, files);
  if (request.quantize && !source.isQuantized) configured.loader.quantize(request.quantize);
  const { model: info, plan, problem } = await run(() => configured.loader.rehearse());
  return { ...configured, target, source, run, takeCause, info, plan, problem };
}
