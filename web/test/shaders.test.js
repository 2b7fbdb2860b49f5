// Every kernel that the engine would choose for any kind of adapter is valid WGSL to Chromium's compiler.
//
// There is only a software adapter here, so it is disguised as others. Shaders are checked, and not run.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { launch, serve } from "./support/browser.js";
import { DIST, EACH_TINY, IS_FULL, TINY, tinyModels } from "./support/models.js";

const ADAPTERS = [
  { vendor: "nvidia", threads: 1024, sharedBytes: 49152 },
  { vendor: "apple", threads: 1024, sharedBytes: 32768 },
  { vendor: "intel", threads: 256, sharedBytes: 32768 },
  { vendor: "qualcomm", threads: 256, sharedBytes: 16384 },
];

/** Shaders that are only included by others, and those for matrix units, which browsers do not have. */
const NO_KERNELS = [
  ...["dots", "epilogue", "formats", "heads", "macros", "mail", "ranks", "shelf", "spans", "step"],
  ...["matmul_units", "prefill_units", "units"],
];

/** A LoRA adapter brings kernels of its own, and deterministic runs choose others. */
const WITH_LORA = { "llama-quantized.gguf": "llama-quantized", gemma3: "gemma3", lfm2: "lfm2", gpt2: "gpt2" };
const LOADS = [
  ...[...(IS_FULL ? TINY : EACH_TINY), "bert", "embedding-gemma", "qwen3-vl"].map((name) => [name, false]),
  ["llama-quantized.gguf", true],
  ["qwen35-moe", true],
].map(([name, deterministic]) => ({ name, deterministic, lora: WITH_LORA[name] }));

/** Unless the run is full, the first adapter loads every model, and the others take turns. */
const RUNS = ADAPTERS.flatMap((adapter, at) =>
  LOADS.filter((_, index) => IS_FULL || at === 0 || index % 3 === at - 1).map((load) => ({ adapter, ...load })),
);

/** A shader that several adapters share is checked once. */
async function compileAll(runs) {
  const pretend = (object, fields) => {
    for (const [name, value] of Object.entries(fields)) {
      Object.defineProperty(object, name, { value, configurable: true });
    }
  };
  let threads, sharedBytes;
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = async function () {
    const device = await requestDevice.call(this);
    pretend(device, { limits: device.limits });
    pretend(device.limits, {
      maxComputeInvocationsPerWorkgroup: threads,
      maxComputeWorkgroupSizeX: threads,
      maxComputeWorkgroupStorageSize: sharedBytes,
    });
    return device;
  };
  const [checks, seen, { createShaderModule }] = [[], new Set(), GPUDevice.prototype];
  GPUDevice.prototype.createShaderModule = function ({ code, label }) {
    if (!seen.has(code)) {
      const check = createShaderModule.call(this, { code }).getCompilationInfo();
      checks.push(check.then(({ messages }) => [label, messages.map(({ message }) => message)]));
    }
    seen.add(code);
    return createShaderModule.call(this, { code: "@compute @workgroup_size(1) fn main() {}" });
  };
  const { load } = await import("/dist/index.js");
  for (const { adapter, name, deterministic, lora } of runs) {
    ({ threads, sharedBytes } = adapter);
    pretend(GPUAdapterInfo.prototype, { vendor: adapter.vendor, isFallbackAdapter: false });
    const model = await load(`/models/${name}`, { device: "gpu", worker: false, deterministic });
    if (lora) await model.loadAdapter(lora, `/models/adapters/${lora}`);
    await Promise.all(checks);
    await model.unload();
  }
  return Promise.all(checks);
}

test("every shader variant compiles in Chromium", async (t) => {
  const [server, browser] = await Promise.all([
    serve({ "/dist/": DIST, "/models/": tinyModels() }),
    launch({ webgpu: true }),
  ]);
  t.after(() => Promise.all([server.close(), browser.close()]));
  const page = await browser.newPage();
  await page.goto(server.url);
  const compiled = await page.evaluate(compileAll, RUNS);
  t.diagnostic(`${compiled.length} shaders`);
  assert.deepEqual(compiled.filter(([, messages]) => messages.length > 0).slice(0, 3), []);

  const templates = readdirSync(new URL("../../crates/gpu/src/shaders", import.meta.url)).map((file) =>
    file.replace(".wgsl", ""),
  );
  const kernels = templates.filter((name) => !NO_KERNELS.includes(name));
  assert.deepEqual(new Set(compiled.map(([label]) => label)), new Set(kernels));
});
