// The progress card. While it shows, the rest of the picker is locked, so one task runs at a time.

import type { LoadOptions, OnProgress, Phase } from "blueshift-llm";
import { announce, find, part } from "../ui/dom.js";
import { bytes, facts, wait } from "../ui/format.js";

const TITLES: Partial<Record<Phase, string>> = {
  init: "Reading the model's headers",
  download: "Downloading",
  verify: "Checking the hashes",
  quantize: "Quantising",
  load: "Loading the weights",
  warmup: "Warming up",
};

const card = part("progress");
const bar = find("progress-bar", HTMLProgressElement);

export const isBusy = () => !card.hidden;

export async function withProgress<T>(task: (options: LoadOptions) => Promise<T>): Promise<T> {
  const cancel = new AbortController();
  part("cancel").onclick = () => cancel.abort();
  part("progress-title").textContent = "";
  onProgress("init", 0, {});
  setBusy(true);
  part("cancel").focus();
  card.scrollIntoView({ block: "nearest" });
  try {
    return await task({ signal: cancel.signal, onProgress });
  } finally {
    setBusy(false);
    part("load").focus();
  }
}

function setBusy(busy: boolean): void {
  card.hidden = !busy;
  for (const id of ["model-fields", "local", "stored", "switch-view"]) part(id).toggleAttribute("disabled", busy);
}

const onProgress: OnProgress = (phase, progress, { loaded = 0, total, bytesPerSecond }) => {
  const title = TITLES[phase] ?? "Working";
  if (part("progress-title").textContent !== title) announce(title);
  part("progress-title").textContent = title;
  if (total) bar.value = progress;
  else bar.removeAttribute("value");
  const rate = bytesPerSecond
    ? [`${bytes(bytesPerSecond)}/s`, `${wait(((total ?? 0) - loaded) / bytesPerSecond)} left`]
    : [];
  part("progress-detail").textContent = total ? facts(`${bytes(loaded)} of ${bytes(total)}`, ...rate) : "";
};
