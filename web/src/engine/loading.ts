// From a request to a model: read the headers, try the device, download, and only then read the weights.

import { unless } from "../abort.js";
import { BlueshiftError, withCode, type ErrorCode } from "../errors.js";
import { nextTask } from "../platform.js";
import type { CallerApi, Loaded, Request } from "../protocol.js";
import { openGiven } from "../sources/given.js";
import { openPath } from "../sources/path.js";
import { openRemote } from "../sources/remote.js";
import type { Outcome, Quantized, Reader, Source } from "../sources/source.js";
import type { Inspection, OnProgress, Phase } from "../types.js";
import type { Model, Report } from "./bindings.js";
import { startCpu, startGpu, type Host, type Target } from "./devices.js";
import type { Instance } from "./instance.js";
import { rehearse, type Rehearsal } from "./rehearsal.js";

/** The failures of a GPU after which `auto` goes on to the CPU. */
const GPU_FAILURES: ErrorCode[] = ["no-gpu", "device-lost", "out-of-memory"];

const NO_TOKENIZER = "The model has no tokenizer, so it takes and gives token ids only.";

export interface Ready {
  instance: Instance;
  model: Model;
  facts: Omit<Loaded, "memory">;
  takeCause: Rehearsal["takeCause"];
}

export interface Surroundings extends Host {
  /** Ends all work, and every instance. */
  closed: AbortSignal;
  /** Has a source closed when the session is. */
  closeLater: (source: Source) => void;
  read: (range: Parameters<CallerApi["read"]>[0]) => Promise<Uint8Array>;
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
  report("init", 0, {});
  const reportBytes = (phase: Phase, loaded: number, total: number) => report(phase, loaded / total, { loaded, total });
  // One download serves the GPU and, if that fails meanwhile, the CPU.
  let isChecked = false;
  let outcome: Outcome | undefined;
  // Experts that come and go are read for as long as the model lives.
  let readsOn = false;
  const work = async (first: Rehearsal): Promise<Ready> => {
    const { target, source } = first;
    const { instance, device } = target;
    refuseUnfit(first);
    if (!isChecked) {
      if ((await source.measure()).downloadBytes > 0) await first.run(() => first.loader.checkTokenizer());
      report("init", 1, {});
      isChecked = true;
    }
    const onDownload: Parameters<Source["download"]>[0] = (detail) =>
      report("download", detail.loaded / (detail.total || 1), detail);
    outcome ??= await unless(instance.ended, () => source.download(onDownload, () => quantized(first, reportBytes)));
    const { storage, warning, successor } = outcome;
    const last = successor && successor !== source ? await rehearse(request, target, successor) : first;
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
    const facts = { info: last.info, device, contextLength: plan.contextLength, plan, loadTimeline, storage, warnings };
    readsOn = plan.cachedExperts !== null;
    return { instance, model, facts, takeCause: last.takeCause };
  };
  return onBestDevice(request, surroundings, work, { successor: () => outcome?.successor, staysOpen: () => readsOn });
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
  fate?: { successor(): Source | undefined; staysOpen(): boolean },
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
      return await work(await rehearse(request, target, fate?.successor() ?? source));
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
    if (source && fate?.staysOpen()) surroundings.closeLater(source);
    else await source?.close();
  }
}

async function open(
  { origin, storage, quantize, headers, hub }: Request,
  { closed: signal, read }: Surroundings,
  sha256: Parameters<typeof openRemote>[1]["sha256"],
): Promise<Source> {
  if ("remote" in origin) return openRemote(origin.remote, { storage, quantize, headers, hub, signal, sha256 });
  if ("path" in origin) return openPath(origin.path);
  const reader = ([name, size]: [string, number]): [string, Reader] => {
    return [name, { size, read: (offset, length) => read({ name, offset, length }) }];
  };
  return openGiven(origin.name, origin.format, new Map([...origin.sizes].map(reader)));
}
