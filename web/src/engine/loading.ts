// From a request to a model: read the headers, try the device, download, and only then read the weights.

import { unless } from "../abort.js";
import { BlueshiftError, withCode, type ErrorCode } from "../errors.js";
import { nextTask } from "../platform.js";
import type { Loaded, Request } from "../protocol.js";
import type { Report as DownloadReport } from "../sources/download.js";
import type { Outcome, Quantized, Source } from "../sources/source.js";
import type { Inspection, OnProgress, Phase } from "../types.js";
import type { Model, Report } from "./bindings.js";
import { startCpu, startGpu, type Host, type Target } from "./devices.js";
import { openModel, type Access } from "./files.js";
import type { Instance } from "./instance.js";
import { rehearse, type Rehearsal } from "./rehearsal.js";

/** The failures of a GPU after which `auto` goes on to the CPU. */
const GPU_FAILURES: ErrorCode[] = ["no-gpu", "device-lost", "out-of-memory"];

const NO_TOKENIZER = "The model has no tokenizer, so it takes and gives token ids only.";
const NO_TOWER = "The quantised model has no vision tower; for pictures, give it mmproj or leave quantize out.";

export interface Ready {
  request: Request;
  target: Target;
  model: Model;
  facts: Omit<Loaded, "memory">;
  takeCause: Rehearsal["takeCause"];
}

/** `closed` also ends every instance. */
export interface Surroundings extends Host, Access {
  /** Has a source closed when the session is. */
  closeLater: (source: Source) => void;
}

export async function inspect(request: Request, surroundings: Surroundings): Promise<Inspection> {
  let refusal: Inspection | undefined;
  try {
    return await onBestDevice(request, surroundings, async ({ target: { device }, source, info, plan, problem }) => {
      const inspection = { model: info, ...(await source.measure()), device, fits: !problem };
      if (!problem) return { ...inspection, plan };
      refusal = { ...inspection, problem: problem.message };
      throw new BlueshiftError(problem.code, problem.message);
    });
  } catch (error) {
    if (refusal && (error as BlueshiftError).code === "out-of-memory") return refusal;
    throw error;
  }
}

export function load(request: Request, surroundings: Surroundings, report: OnProgress): Promise<Ready> {
  const loading = new Loading(request, surroundings.closed, report);
  return onBestDevice(request, surroundings, (rehearsal) => loading.finish(rehearsal), loading);
}

export function downloadReport(report: OnProgress): DownloadReport {
  return (detail) => report("download", detail.loaded / (detail.total || 1), detail);
}

/** What follows a rehearsal. One download serves the GPU and, if that fails meanwhile, the CPU. */
export class Loading {
  /** Whether the files are still needed. Experts that come and go, and a vision tower, are read while the model lives. */
  readsOn = false;
  outcome?: Outcome;
  private isChecked = false;

  constructor(
    private readonly request: Request,
    private readonly closed: AbortSignal,
    private readonly report: OnProgress,
  ) {
    report("init", 0, {});
  }

  async finish(first: Rehearsal): Promise<Ready> {
    const { request, closed, report } = this;
    const reportBytes = (phase: Phase, loaded: number, total: number) =>
      report(phase, loaded / total, { loaded, total });
    const { target, source } = first;
    const { instance, device } = target;
    refuseUnfit(first);
    if (!this.isChecked) {
      if ((await source.measure()).downloadBytes > 0) await first.run(() => first.loader.checkTokenizer());
      report("init", 1, {});
      this.isChecked = true;
    }
    const download = () => source.download(downloadReport(report), () => quantized(first, reportBytes));
    this.outcome ??= await unless(instance.ended, download);
    const { storage, warning, successor } = this.outcome;
    const last = successor && successor !== source ? await rehearse(request, target, successor, closed) : first;
    refuseUnfit(last);

    // What follows the last weight is the building of kernels and of the tokenizer.
    let warming = false;
    const onWeights: Report = (loaded, total, isVerifying) => {
      if (warming) return;
      reportBytes(isVerifying ? "verify" : "load", loaded, total);
      warming = !isVerifying && loaded === total;
      if (warming) report("warmup", 0, {});
    };
    const model = await last.run(() => last.loader.load(onWeights));
    report("warmup", 1, {});
    const warnings = [warning, !model.hasTokenizer && NO_TOKENIZER].filter((warning) => typeof warning === "string");
    const [plan, loadTimeline] = [model.plan(), model.timeline()];
    if (!plan.whole) warnings.push(`The model does not fit its device, and so runs more slowly: ${plan.summary}.`);
    if (first.info.sees && !last.info.sees) warnings.push(NO_TOWER);
    const facts = { info: last.info, device, contextLength: plan.contextLength, plan, loadTimeline, storage, warnings };
    this.readsOn = plan.cachedExperts !== null || last.info.sees;
    return { request, target, model, facts, takeCause: last.takeCause };
  }
}

function refuseUnfit({ source, problem }: Rehearsal): void {
  if (problem) throw new BlueshiftError(problem.code, `${source.name}: ${problem.message}`);
}

async function quantized(
  { loader, run }: Rehearsal,
  report: (phase: Phase, loaded: number, total: number) => void,
): Promise<Quantized> {
  const file = await run(() => loader.quantized((done, total) => report("verify", done, total)));
  const { size } = file;
  report("quantize", 0, size);
  const read = async (offset: number, length: number) => {
    // An abort is a message, which needs a turn.
    await nextTask();
    const bytes = await run(() => file.read(offset, length));
    report("quantize", offset + length, size);
    return bytes;
  };
  return { size, read };
}

/** Does some work on the GPU, and if that fails and the request allows it, again on the CPU. */
async function onBestDevice<T>(
  request: Request,
  surroundings: Surroundings,
  work: (rehearsal: Rehearsal) => Promise<T>,
  loading?: Loading,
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
      source ??= await openModel(request, surroundings, () => new current.bindings.Sha256());
      return await work(await rehearse(request, target, loading?.outcome?.successor ?? source, closed));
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
    if (source && loading?.readsOn) surroundings.closeLater(source);
    else await source?.close();
  }
}
