// From a request to a model: read the headers, try the device, download, and only then read the weights.

import { unless } from "../abort.js";
import { BlueshiftError, withCode, type ErrorCode } from "../errors.js";
import { nextTask } from "../platform.js";
import type { EngineApi, Loaded, Request, Setup } from "../protocol.js";
import type { Report as DownloadReport } from "../sources/download.js";
import type { Outcome, Quantized, Source } from "../sources/source.js";
import type { Inspection, OnProgress, Phase, Verification } from "../types/index.js";
import type { Files, Model, Report } from "./bindings.js";
import { startCpu, startGpu, type Host, type Target } from "./devices.js";
import { openModel, type Access } from "./files.js";
import type { Instance } from "./instance.js";
import { configure } from "./loader.js";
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

export function pull(request: Request, surroundings: Surroundings, report: OnProgress): ReturnType<EngineApi["pull"]> {
  const loading = new Loading(request, surroundings.closed, report);
  const work = async (first: Rehearsal) => {
    await loading.fetch(first);
    const { storage, warning } = loading.outcome ?? {};
    // What is only in memory goes with this engine.
    return { storage: storage === "memory" ? undefined : storage, warnings: warning ? [warning] : [] };
  };
  return onBestDevice(request, surroundings, work, loading);
}

/** A GPU that fails is the answer here, and only one that is absent is passed over. */
export function verify(request: Request, surroundings: Surroundings, report: OnProgress): Promise<Verification> {
  const loading = new Loading(request, surroundings.closed, report);
  const work = async (first: Rehearsal) => {
    const { run, loader, target } = await loading.fetch(first);
    const onBytes: Report = (loaded, total, isHashing) =>
      report(isHashing ? "verify" : "load", loaded / total, { loaded, total });
    return naming(target, await run(() => loader.verify(onBytes)));
  };
  return onBestDevice(request, surroundings, work, loading, ["no-gpu"]);
}

export function selfCheck(setup: Setup, surroundings: Surroundings): Promise<Verification> {
  const none: Files = {
    open: () => Promise.resolve(undefined),
    discard: () => Promise.resolve(false),
    sibling: () => none,
  };
  return onDevice(setup, surroundings, ["no-gpu"], async (target) => {
    const { loader } = await configure(setup, target, none);
    return naming(target, await target.instance.run(() => loader.selfCheck()));
  });
}

/** The module learns little of an adapter from a browser. */
function naming({ device }: Target, verification: Verification): Verification {
  const host = (globalThis as { navigator?: Partial<Navigator> }).navigator?.userAgent ?? "Node";
  return { ...verification, report: `${verification.report}\nHost       ${device.name}; ${host}` };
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

  private readonly reportBytes = (phase: Phase, loaded: number, total: number) =>
    this.report(phase, loaded / total, { loaded, total });

  /** Downloads the model, and gives the rehearsal of what is then stored. */
  async fetch(first: Rehearsal): Promise<Rehearsal> {
    const { request, closed, report, reportBytes } = this;
    const { target, source } = first;
    refuseUnfit(first);
    if (!this.isChecked) {
      if ((await source.measure()).downloadBytes > 0) await first.run(() => first.loader.checkTokenizer());
      report("init", 1, {});
      this.isChecked = true;
    }
    const download = () => source.download(downloadReport(report), () => quantized(first, reportBytes));
    this.outcome ??= await unless(target.instance.ended, download);
    const { successor } = this.outcome;
    const last = successor && successor !== source ? await rehearse(request, target, successor, closed) : first;
    refuseUnfit(last);
    return last;
  }

  async finish(first: Rehearsal): Promise<Ready> {
    const [{ request, report, reportBytes }, { target }, last] = [this, first, await this.fetch(first)];
    const { storage, warning } = this.outcome ?? {};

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
    const [{ info, preset }, { device }, { contextLength }] = [last, target, plan];
    const facts = { info, device, contextLength, plan, loadTimeline, storage, warnings, preset };
    this.readsOn = plan.cachedExperts !== null || info.sees || last.keepsFiles;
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

/** Rehearses a model on a device, and does some work with it. */
async function onBestDevice<T>(
  request: Request,
  surroundings: Surroundings,
  work: (rehearsal: Rehearsal) => Promise<T>,
  loading?: Loading,
  passedOver = GPU_FAILURES,
): Promise<T> {
  let source: Source | undefined;
  let current: Instance;
  try {
    return await onDevice(request, surroundings, passedOver, async (target) => {
      current = target.instance;
      source ??= await openModel(request, surroundings, () => new current.bindings.Sha256());
      return work(await rehearse(request, target, loading?.outcome?.successor ?? source, surroundings.closed));
    });
  } finally {
    if (source && loading?.readsOn) surroundings.closeLater(source);
    else await source?.close();
  }
}

/** Does some work on the GPU, and if that fails in one of some ways and the request allows it, again on the CPU. */
async function onDevice<T>(
  setup: Setup,
  surroundings: Surroundings,
  passedOver: ErrorCode[],
  work: (target: Target) => Promise<T>,
): Promise<T> {
  const { closed } = surroundings;
  const attempt = async (starting: Promise<Target>): Promise<T> => {
    const target = await starting;
    closed.addEventListener("abort", () => target.instance.end(closed.reason as BlueshiftError));
    try {
      closed.throwIfAborted();
      return await work(target);
    } catch (error) {
      target.instance.end(withCode(error, "internal"));
      throw error;
    }
  };
  if (setup.device === "cpu") return attempt(startCpu(setup, surroundings, "The CPU was asked for."));
  return attempt(startGpu(setup, surroundings)).catch((error: BlueshiftError) => {
    if (setup.device === "auto" && passedOver.includes(error.code)) {
      const cause = error.message.replace(/; (use|load) [^;]*$/, "");
      return attempt(startCpu(setup, surroundings, `The GPU was passed over: ${cause}.`));
    }
    throw error.code === "no-gpu" ? new BlueshiftError("no-gpu", `${error.message}; use the device "auto"`) : error;
  });
}
