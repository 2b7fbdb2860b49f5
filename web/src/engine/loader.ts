// Makes the wasm module's loader, with the caller's settings and preset.

import { messageOf } from "../errors.js";
import type { PresetValue } from "../types/index.js";
import { node } from "../platform.js";
import type { Setup } from "../protocol.js";
import type { Files, Loader } from "./bindings.js";
import type { Target } from "./devices.js";

/** One beyond what the module takes, so that it can refuse. */
const MOST_PRESET_BYTES = 2 ** 20 + 1;

export interface Configured {
  loader: Loader;
  preset: PresetValue[];
  /** Whether it reads its files after loading, for probes. */
  keepsFiles: boolean;
}

export async function configure(setup: Setup, target: Target, files: Files): Promise<Configured> {
  const { instance, device, gpu, memoryBytes } = target;
  const { context, kvType, memory, prefixCache, deterministic, preset: given } = setup;
  const loader = new instance.bindings.Loader(files, device.threads ?? 1, context, memoryBytes);
  const read = (location: string) => readPreset(location, given?.base).catch(messageOf);
  const preset = given ? await instance.run(() => loader.preset(given.name, given.json, read)) : [];
  const keepsFiles = setup.keepFiles || preset.some(({ key }) => key === "runtime.shared.debug.probes");
  loader.imageTokens(setup.imageTokens);
  if (gpu) loader.useGpu(gpu);
  if (kvType) loader.kvType(kvType);
  if (memory) loader.budget(memory);
  if (prefixCache !== undefined) loader.prefixCache(prefixCache);
  if (setup.chatTemplate !== undefined) loader.chatTemplate(setup.chatTemplate);
  if (deterministic) loader.deterministic();
  if (keepsFiles) loader.keepFiles();
  return { loader, preset, keepsFiles };
}

async function readPreset(location: string, base?: string): Promise<Uint8Array | undefined> {
  const files = !/^https?:/i.test(location) && node()?.getBuiltinModule("node:fs");
  if (files) {
    const path = location.startsWith("file:") ? new URL(location) : location;
    if (!files.statSync(path, { throwIfNoEntry: false })?.isFile()) return undefined;
    return (await files.openAsBlob(path))
      .slice(0, MOST_PRESET_BYTES)
      .arrayBuffer()
      .then((bytes) => new Uint8Array(bytes));
  }
  const response = await fetch(new URL(location, base));
  // Many hosts answer any unknown path with their page.
  if (response.status === 404 || response.headers.get("content-type")?.startsWith("text/html")) return undefined;
  if (!response.ok || !response.body) throw new Error(`the server answered HTTP ${response.status}`);
  const [reader, bytes] = [response.body.getReader(), new Uint8Array(MOST_PRESET_BYTES)];
  for (let length = 0; ;) {
    const { value } = await reader.read();
    if (!value || length === bytes.length) return reader.cancel().then(() => bytes.subarray(0, length));
    bytes.set(value.subarray(0, bytes.length - length), length);
    length = Math.min(length + value.length, bytes.length);
  }
}
