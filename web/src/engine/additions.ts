// Loads adapters, and a second model to draft or to compare, into a model's instance. A failure or an abort leaves the
// model as it was.

import { aborted } from "../errors.js";
import type { Call } from "../peer.js";
import type { AdditionApi, CompareApi, DraftRequest, Progress, Request } from "../protocol.js";
import type { Kind, Outcome, Source } from "../sources/source.js";
import type { Target } from "./devices.js";
import { openSource, show } from "./files.js";
import { downloadReport, Loading, type Ready, type Surroundings } from "./loading.js";
import { rehearse } from "./rehearsal.js";
import { memory, reporter, type Use } from "./use.js";

export function additionApi(use: Use, surroundings: Surroundings): AdditionApi & CompareApi {
  /** Those of the draft model, if it still reads them. */
  let draftFiles: Source | undefined;
  let secondThreads: Promise<void> | undefined;

  /** Closes the source after the work, unless it has become the draft model's. */
  const withSource = <T>(
    kind: Kind,
    request: DraftRequest,
    { signal }: Call<Progress>,
    work: (source: Source, ready: Ready, closed: AbortSignal) => Promise<T>,
  ): Promise<T> =>
    use(async (_, ready) => {
      const [{ bindings, ended }, life] = [ready.target.instance, new AbortController()];
      const end = (): void => life.abort(aborted("loading"));
      for (const cause of [signal, ended]) cause.addEventListener("abort", end);
      let source: Source | undefined;
      try {
        source = await openSource(kind, request, { ...surroundings, closed: life.signal }, () => new bindings.Sha256());
        return await work(source, ready, life.signal);
      } finally {
        for (const cause of [signal, ended]) cause.removeEventListener("abort", end);
        if (source !== draftFiles) await source?.close();
      }
    });

  async function loadSecond(
    request: Request,
    source: Source,
    main: Ready,
    closed: AbortSignal,
    { emit }: Call<Progress>,
  ) {
    const { instance, device } = main.target;
    const loading = new Loading(request, closed, reporter(emit));
    const first = await rehearse(request, leftOver(main), source, closed);
    // A thread serves one model for as long as that lives.
    await (secondThreads ??= instance.lend((device.threads ?? 1) - 1, request.assets.worker));
    const { model, facts } = await loading.finish(first);
    return { model, facts, run: first.run, readsOn: loading.readsOn };
  }

  async function replaceDraftFiles(files?: Source): Promise<void> {
    const older = draftFiles;
    draftFiles = files;
    if (files) surroundings.closeLater(files);
    await older?.close();
  }

  return {
    loadAdapter: (request, call) =>
      withSource("adapter", request, call, async (source, ready, closed) => {
        const { model, target } = ready;
        const { files, run } = await show(source, target.instance, closed);
        // What is no adapter is refused below, and may be a whole model.
        const isAdapter = await run(() => target.instance.bindings.isAdapter(files));
        const onDownload = downloadReport(reporter(call.emit));
        const { storage, warning }: Outcome = isAdapter ? await source.download(onDownload) : {};
        const adapter = await run(() => model.loadAdapter(request.name, files));
        if (closed.aborted) await run(() => model.unloadAdapter(request.name));
        closed.throwIfAborted();
        return { ...adapter, storage, warnings: warning ? [warning] : [], memory: memory(ready) };
      }),
    listAdapters: () => use((model) => model.adapters()),
    unloadAdapter: (name) =>
      use((model, ready) => {
        model.unloadAdapter(name);
        return memory(ready);
      }),

    loadDraft: (own, call) =>
      withSource("model", own, call, async (source, main, closed) => {
        const request = { ...main.request, context: undefined, preset: undefined, keepFiles: false, ...own };
        const { model, facts, run, readsOn } = await loadSecond(request, source, main, closed, call);
        await run(() => (closed.aborted ? model.free() : main.model.setDraft(model)));
        closed.throwIfAborted();
        await replaceDraftFiles(readsOn ? source : undefined);
        return { info: facts.info, plan: facts.plan, storage: facts.storage, warnings: facts.warnings };
      }),
    unloadDraft: () =>
      use((model) => {
        model.setDraft();
        return replaceDraftFiles();
      }),

    compare: ({ request, json }, call) =>
      withSource("model", request, call, async (source, main, closed) => {
        const { model, run } = await loadSecond(request, source, main, closed, call);
        return run(() => main.model.compare(model, json));
      }),
  };
}

/** A model's device, without the main memory that it is sure to take. */
function leftOver({ target, facts }: Ready): Target {
  const { weights, experts } = facts.plan.cpu;
  return { ...target, memoryBytes: target.memoryBytes && Math.max(target.memoryBytes - weights - experts, 1) };
}
