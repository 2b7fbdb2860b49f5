// The status panel: speed, device, memory and context.

import type { DeviceInfo, Model } from "blueshift-llm";
import { find, part } from "../ui/dom.js";
import * as format from "../ui/format.js";

export function describeDevice({ kind, name, threads = 1 }: DeviceInfo): string {
  return kind === "gpu" ? `GPU, ${name}` : `CPU, ${format.plural(threads, "thread")}`;
}

export function showModel(model: Model | undefined, name = ""): void {
  part("model-name").textContent = name;
  part("status").hidden = !model;
  if (!model) return;
  part("device-name").textContent = describeDevice(model.device);
  part("device-reason").textContent = model.device.reason;
  showSpeed(0);
  showUsage(model, 0);
}

export function showSpeed(tokensPerSecond: number): void {
  part("speed").textContent = tokensPerSecond > 0 ? format.speed(tokensPerSecond) : "–";
}

export function showUsage(model: Model, contextTokens: number): void {
  const { weightBytes, cacheBytes } = model.getStats().memory;
  part("memory").textContent = format.bytes(weightBytes + cacheBytes);
  part("memory-parts").textContent = `${format.bytes(weightBytes)} of weights, ${format.bytes(cacheBytes)} of cache`;
  part("context-used").textContent = `${format.count(contextTokens)} of ${format.count(model.contextLength)} tokens`;
  find("context-bar", HTMLProgressElement).value = contextTokens / model.contextLength;
}
