// Chooses the GPU or the CPU, and starts the variant of the engine that suits it.

import { BlueshiftError, messageOf } from "../errors.js";
import { node } from "../platform.js";
import type { Setup } from "../protocol.js";
import type { DeviceInfo } from "../types/index.js";
import type { Gpu } from "./bindings.js";
import { Instance } from "./instance.js";

const GIB = 2 ** 30;
/** Wasm addresses 4 GiB, of which the tokenizer and the activations need some. */
const WASM_BYTES = 3.75 * GIB;

export interface Target {
  instance: Instance;
  device: DeviceInfo;
  gpu?: Gpu;
  /** The main memory that the model may have, if that is known. */
  memoryBytes?: number;
}

/** What the engine is given of its surroundings. */
export interface Host {
  gpu?: GPU;
  /** A page's own thread may not wait for others. */
  inWorker: boolean;
}

export async function startGpu({ device: wanted, gpuBaseline, assets }: Setup, host: Host): Promise<Target> {
  const api = host.gpu ?? (globalThis as { navigator?: Partial<Navigator> }).navigator?.gpu;
  if (!api) throw new BlueshiftError("no-gpu", whyNoWebGpu());
  const adapter = await api.requestAdapter({ powerPreference: "high-performance" }).catch(() => null);
  if (!adapter) throw new BlueshiftError("no-gpu", "WebGPU offers no adapter; the browser may have blocked the driver");
  const { vendor, architecture, description, isFallbackAdapter } = (adapter.info as GPUAdapterInfo | undefined) ?? {};
  if (isFallbackAdapter && wanted === "auto") {
    throw new BlueshiftError("no-gpu", "the only WebGPU adapter is one in software, which is slower than the CPU");
  }

  const instance = await Instance.start("main", assets);
  // A browser does not tell a card from an integrated GPU, but NVIDIA's are cards. Apple's have no integer dot product.
  const integerDots = vendor !== "apple" && Boolean(api.wgslLanguageFeatures?.has("packed_4x8_integer_dot_product"));
  const open = (): Promise<Gpu> =>
    instance.bindings.Gpu.open(vendor === "nvidia", integerDots && !gpuBaseline, gpuBaseline);
  const gpu = await instance
    .run(() => (host.gpu || node() ? withNavigator(api, adapter, open) : open()))
    .catch((error: unknown) => Promise.reject(new BlueshiftError("no-gpu", messageOf(error))));
  const { device } = gpu;
  instance.ended.addEventListener("abort", () => device.destroy());
  void device.lost.then(({ message }) => {
    instance.end(new BlueshiftError("device-lost", `the GPU was lost (${message.trim()}); load the model again`));
  });
  const info: DeviceInfo = {
    kind: "gpu",
    name: description || [vendor, architecture].join(" ").trim() || "GPU",
    reason: wanted === "gpu" ? "The GPU was asked for." : "WebGPU offers a GPU.",
    features: gpuBaseline ? [] : [...adapter.features].sort(),
    maxBufferBytes: Math.min(device.limits.maxBufferSize, device.limits.maxStorageBufferBindingSize),
  };
  return { instance, device: info, gpu, memoryBytes: mainMemory() };
}

export async function startCpu({ threads, assets }: Setup, host: Host, reason: string): Promise<Target> {
  const memoryBytes = Math.min(mainMemory() ?? Infinity, WASM_BYTES);
  const target = (instance: Instance, features: string[], threads: number, more = ""): Target => {
    return { instance, memoryBytes, device: { kind: "cpu", name: "CPU", reason: reason + more, features, threads } };
  };
  let obstacle = whyNoThreads(host);
  if (!obstacle) {
    try {
      const [instance, count] = [await Instance.start("threads", assets), threads ?? likelyCores()];
      await instance.lend(count - 1, assets.worker);
      return target(instance, ["simd", "relaxed-simd"], count);
    } catch (error) {
      obstacle = `threads failed to start (${messageOf(error)})`;
    }
  }
  return target(await Instance.start("main", assets), ["simd"], 1, ` It has one thread, because ${obstacle}.`);
}

function whyNoWebGpu(): string {
  if (node()) return "Node has no WebGPU unless the gpu option supplies one";
  return isSecureContext ? "this browser has no WebGPU" : "WebGPU needs a page from https or localhost";
}

function whyNoThreads({ inWorker }: Host): string | undefined {
  if (!inWorker) return "the engine is not in a worker of its own";
  if (!node() && !globalThis.crossOriginIsolated) return "the page is not cross-origin isolated";
  // A module whose one function is `i8x16.relaxed_swizzle` of a local with itself.
  const [header, signature] = [
    [0, 97, 115, 109, 1, 0, 0, 0],
    [1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0],
  ];
  const probe = Uint8Array.of(...header, ...signature, 10, 11, 1, 9, 0, 32, 0, 32, 0, 253, 128, 2, 11);
  return WebAssembly.validate(probe) ? undefined : "WebAssembly has no relaxed SIMD here";
}

/** Hosts count hardware threads and efficiency cores, which add little to work that is bound by memory. */
function likelyCores(): number {
  const logical = node()?.getBuiltinModule("node:os").availableParallelism() ?? navigator.hardwareConcurrency;
  return Math.min(logical, Math.max(4, Math.floor(logical / 2)), 16);
}

/** Browsers round this to a power of two, and may say 8 for anything above. */
function mainMemory(): number | undefined {
  const gib = (globalThis as { navigator?: { deviceMemory?: number } }).navigator?.deviceMemory;
  return gib && gib < 8 ? gib * GIB : undefined;
}

/** wgpu looks for a page's `navigator.gpu`, once, as soon as `open` runs. The globals are ours for just that long. */
async function withNavigator(api: GPU, adapter: GPUAdapter, open: () => Promise<Gpu>): Promise<Gpu> {
  // The sets of Dawn's Node bindings can be iterated, but lack this method.
  (Object.getPrototypeOf(adapter.features) as { values?: unknown }).values ??= function (this: Set<string>) {
    return new Set(this).values();
  };
  const gpu = {
    requestAdapter: () => Promise.resolve(adapter),
    wgslLanguageFeatures: new Set(api.wgslLanguageFeatures),
  };
  const globals = Object.entries({ Window: Object, navigator: { gpu } });
  const originals = globals.map(([name]) => [name, Object.getOwnPropertyDescriptor(globalThis, name)] as const);
  for (const [name, value] of globals) Object.defineProperty(globalThis, name, { value, configurable: true });
  try {
    return open();
  } finally {
    for (const [name, original] of originals) {
      if (original) Object.defineProperty(globalThis, name, original);
      else Reflect.deleteProperty(globalThis, name);
    }
  }
}
