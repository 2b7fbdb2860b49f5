// The status panel: speed, device, memory and context.

import type { Model } from "blueshift-llm";
import { find, part } from "./dom.js";
import * as format from "./format.js";

export function showModel(model: Model | undefined, name = ""): void {
  part("model-name").textContent = name;
  part("status").hidden = !model;
  if (!model) return;
  part("device-name").textContent = format.device(model.device);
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
