// The engine in Chromium: its numbers on each device, and what happens when a device fails.

import assert from "node:assert/strict";
import { basename, join } from "node:path";
import { after, before, test } from "node:test";
import { ISOLATED, launch, serve } from "./support/browser.js";
import { WEATHER } from "./support/scenarios.js";
import {
  assertAdapted,
  assertConstrained,
  assertDrafted,
  assertRestored,
  assertSameBits,
  assertUndisturbed,
} from "./support/verdicts.js";
import { assertAgrees, DIST, EACH_TINY, expected, IS_FULL, thinker, TINY, tinyModels } from "./support/models.js";

/** Software WebGPU is slow to compile kernels. Later tests run other families on it. */
const ON_GPU = IS_FULL ? EACH_TINY : ["llama-quantized.gguf"];

let plain, isolated, withGpu, withoutGpu;
before(async () => {
  const folders = { "/dist/": DIST, "/models/": tinyModels(), "/support/": join(import.meta.dirname, "support") };
  [plain, isolated] = await Promise.all([serve(folders), serve(folders, ISOLATED)]);
  [withGpu, withoutGpu] = await Promise.all([launch({ webgpu: true }), launch()]);
});
after(() => Promise.all([plain, isolated, withGpu, withoutGpu].map((thing) => thing.close())));

/** A page that has the package as `blueshift`, and `run`, which gives what `assertAgrees` wants. */
async function open(t, browser, server = plain) {
  const page = await browser.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  t.after(() => page.close().then(() => assert.deepEqual(errors, [])));
  await page.goto(server.url);
  await page.evaluate(async () => {
    globalThis.blueshift = await import("/dist/index.js");
    globalThis.run = async (model, tokenIds) => ({
      device: model.device,
      logits: [...(await model.prefillWithLogits({ tokenIds })).logits],
      ...(await model.generateTokenIds({ tokenIds }, { temperature: 0, ignoreEos: true, maxTokens: 6 })),
    });
  });
  return page;
}

async function check(page, name, options) {
  const outcome = await page.evaluate(
    async ([name, tokenIds, options]) => {
      const model = await globalThis.blueshift.load(`/models/${name}`, options);
      return globalThis.run(model, tokenIds).finally(model.unload);
    },
    [name, expected(name).prompt_ids, options],
  );
  assertAgrees(name, outcome, options?.quantize);
  return outcome.device;
}

const failure = (page, name, options) =>
  page.evaluate(
    ([name, options]) =>
      globalThis.blueshift.load(`/models/${name}`, options).catch(({ code, message }) => ({ code, message })),
    [name, options],
  );

for (const name of ON_GPU) {
  test(`${name} agrees with transformers on WebGPU`, async (t) => {
    assert.equal((await check(await open(t, withGpu), name, { device: "gpu" })).kind, "gpu");
  });
}

for (const [where, device, start] of [
  ["threads", "cpu", (t) => open(t, withoutGpu, isolated)],
  ...(IS_FULL ? [["WebGPU", "gpu", (t) => open(t, withGpu)]] : []),
]) {
  test(`RDRR, and a model that is quantised here, agree with transformers on ${where}`, async (t) => {
    const page = await start(t);
    await check(page, "qwen3-rdrr", { device });
    await check(page, "qwen3-rdrr", { device, quantize: "q8_0" });
  });
}

for (const [where, device, start] of [
  ["WebGPU", "gpu", (t) => open(t, withGpu)],
  ["threads", "cpu", (t) => open(t, withoutGpu, isolated)],
]) {
  test(`aborts, adapters, deterministic logits, snapshots, drafts and a constraint on ${where}`, async (t) => {
    const [base, adapted] = [expected("lfm2"), expected("adapters/lfm2")];
    const outcomes = await (
      await start(t)
    ).evaluate(
      async ([device, base, adapted]) => {
        const scenarios = await import("/support/scenarios.js");
        const model = await globalThis.blueshift.load("/models/lfm2", { device, threads: 2, deterministic: true });
        await model.loadAdapter("a", "/models/adapters/lfm2");
        await model.loadDraft("/models/lfm2.gguf");
        return {
          aborted: await scenarios.abortBeside(model, base),
          adapted: await scenarios.mixAdapters(model, "a", base, adapted),
          bits: await scenarios.readInManyWays(model, base),
          restored: await scenarios.carrySnapshot(model, model, base),
          drafted: await scenarios.draftBothWays(model, base),
          digits: await model.generateText({ tokenIds: [1, 5] }, { constraint: { regex: "[0-9]{3}" } }),
        };
      },
      [device, base, adapted],
    );
    assertUndisturbed("lfm2", outcomes.aborted);
    assertAdapted("lfm2", "lfm2", outcomes.adapted);
    assertSameBits("lfm2", outcomes.bits);
    assertRestored("lfm2", outcomes.restored);
    assertDrafted("lfm2", outcomes.drafted);
    assert.match(outcomes.digits, /^\d{3}$/);
  });
}

for (const [where, device, start] of [
  ["one thread", "cpu", (t) => open(t, withoutGpu)],
  ["threads", "cpu", (t) => open(t, withoutGpu, isolated)],
  ...(IS_FULL ? [["WebGPU", "gpu", (t) => open(t, withGpu)]] : []),
]) {
  test(`constraints and tool calls on ${where}, for which alone the grammar module is fetched`, async (t) => {
    const page = await start(t);
    let fetches = 0;
    await page.context().route("**/grammar.wasm", (route) => (++fetches === 1 ? route.abort() : route.continue()));
    await page.evaluate(
      async ([url, device]) => {
        globalThis.model = await globalThis.blueshift.load(url, { device, threads: 2 });
        await globalThis.model.chat.completions.create({ messages: [{ role: "user", content: "Hi" }], max_tokens: 2 });
      },
      [`/models/${basename(thinker())}`, device],
    );
    assert.equal(fetches, 0);
    // A call that is up to the model needs it too.
    const offer = (tool) => globalThis.model.generateText("Hi", { tools: [tool] }).catch(({ code }) => code);
    assert.equal(await page.evaluate(offer, WEATHER), "network");
    assertConstrained(
      await page.evaluate(async () => (await import("/support/scenarios.js")).constrain(globalThis.model)),
    );
    assert.equal(fetches, 2);
  });
}

for (const [name, share] of [
  ["llama", 2],
  ["qwen3-moe", 3],
]) {
  test(`${name} runs on WebGPU in 1/${share} of its size`, async (t) => {
    const { plan, budget, stats, ...outcome } = await (
      await open(t, withGpu)
    ).evaluate(
      async ([url, share, tokenIds]) => {
        const { inspect, load } = globalThis.blueshift;
        const budget = (await inspect(url)).model.weightBytes / share;
        const model = await load(url, { device: "gpu", context: 192, memory: budget });
        return { plan: model.plan, budget, ...(await globalThis.run(model, tokenIds)) };
      },
      [`/models/${name}`, share, expected(name).prompt_ids],
    );
    assertAgrees(name, outcome);
    const { weights, experts, cache } = stats.memory.gpu.peak;
    assert.ok(!plan.whole && plan.gpuLayers > 0 && weights + experts + cache <= budget, JSON.stringify(stats.memory));
    assert.ok(name === "llama" ? plan.cpuLayers > 0 : stats.memory.experts.evictions > 0, plan.summary);
  });
}

test("two models share a GPU, and each gives its memory back, as a failed load does", async (t) => {
  const page = await open(t, withGpu);
  const { outcomes, failure, alive } = await page.evaluate(
    async (prompts) => {
      const { load } = globalThis.blueshift;
      const [devices, alive, options] = [new Set(), [], { device: "gpu", worker: false }];
      const { createBuffer, destroy } = GPUDevice.prototype;
      GPUDevice.prototype.createBuffer = function (descriptor) {
        devices.add(this);
        return createBuffer.call(this, descriptor);
      };
      GPUDevice.prototype.destroy = function () {
        devices.delete(this);
        destroy.call(this);
      };

      const models = await Promise.all(["llama", "llama-odd"].map((name) => load(`/models/${name}`, options)));
      const bytes = new Uint8Array(await (await fetch("/models/llama.gguf")).arrayBuffer());
      let isGone = false;
      const read = (at, length) => (isGone ? Promise.reject(new Error("gone")) : bytes.subarray(at, at + length));
      const onProgress = (phase, progress) => (isGone ||= phase === "load" && progress > 0);
      const failure = await load({ size: bytes.length, read }, { ...options, onProgress }).catch(({ code }) => code);
      const outcomes = [];
      for (const [index, model] of models.entries()) {
        alive.push(devices.size);
        outcomes.push(await globalThis.run(model, prompts[index]));
        await model.unload();
      }
      return { outcomes, failure, alive: [...alive, devices.size] };
    },
    ["llama", "llama-odd"].map((name) => expected(name).prompt_ids),
  );
  assert.deepEqual([failure, alive], ["io", [2, 1, 0]]);
  assertAgrees("llama", outcomes[0]);
  assertAgrees("llama-odd", outcomes[1]);
});

// The tests of Node run all of them on the CPU.
test("models agree with transformers on one thread", async (t) => {
  const page = await open(t, withoutGpu);
  for (const name of IS_FULL ? TINY : ["llama-quantized.gguf", "lfm2"]) {
    const { kind, threads, reason } = await check(page, name);
    assert.deepEqual([kind, threads], ["cpu", 1]);
    assert.match(reason, /no adapter.*not cross-origin isolated/);
  }
});

test("every model agrees with transformers on three threads, which end with it", async (t) => {
  const page = await open(t, withoutGpu, isolated);
  for (const name of IS_FULL ? TINY : EACH_TINY) assert.equal((await check(page, name, { threads: 3 })).threads, 3);
  await Promise.all(page.workers().map((worker) => new Promise((resolve) => worker.once("close", resolve))));
});

test("the engine runs on the page's own thread if asked to", async (t) => {
  const page = await open(t, withoutGpu, isolated);
  page.on("worker", () => assert.fail("a worker was started"));
  assert.equal((await check(page, "lfm2", { worker: false })).threads, 1);
});

test("with no adapter the GPU is refused, and the next load works", async (t) => {
  const page = await open(t, withoutGpu);
  assert.equal((await failure(page, "llama", { device: "gpu" })).code, "no-gpu");
  await check(page, "llama");
});

test("auto passes over an adapter in software", async (t) => {
  assert.match((await check(await open(t, withGpu), "llama")).reason, /software/);
});

test("when the GPU's process dies, pending and later calls fail, and the next load works", async (t) => {
  const browser = await launch({ webgpu: true });
  const page = await open(t, browser);
  t.after(() => browser.close());
  await page.evaluate(async () => {
    globalThis.model = await globalThis.blueshift.load("/models/llama-odd", { device: "gpu", context: 4096 });
    globalThis.sequence = await globalThis.model.createSequence();
    await new Promise((onToken) => {
      const reply = globalThis.model.generateText("Hi", { ignoreEos: true, onToken });
      globalThis.pending = reply.catch((error) => error.code);
    });
  });
  await (await browser.newBrowserCDPSession()).send("Browser.crashGpuProcess");
  assert.equal(await page.evaluate(() => globalThis.pending), "device-lost");
  assert.equal(
    await page.evaluate(() => globalThis.model.generateText("Hi").catch((error) => error.code)),
    "device-lost",
  );
  assert.equal(await page.evaluate(() => globalThis.sequence.advance(5).catch((error) => error.code)), "device-lost");
  await check(page, "llama-odd", { device: "gpu" });
});

/** Makes the page's adapter pass for hardware, and fail in some way once it has allocated `bytes`. */
function breakGpu([fault, bytes]) {
  Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false, configurable: true });
  const { createBuffer, popErrorScope } = GPUDevice.prototype;
  let short = false;
  GPUDevice.prototype.createBuffer = function (descriptor) {
    if ((bytes -= descriptor.size) < 0) {
      if (fault === "loss") this.destroy();
      else short = true;
    }
    return createBuffer.call(this, descriptor);
  };
  GPUDevice.prototype.popErrorScope = function () {
    const [verdict, failed] = [popErrorScope.call(this), short];
    short = false;
    return failed ? Promise.resolve(new GPUOutOfMemoryError("no room")) : verdict;
  };
}

// The model's weights take 0.8 MB, and are allocated twice: in the trial before the download, and for good.
for (const [fault, bytes, code, reason] of [
  ["shortage", 100_000, "out-of-memory", /too little memory/],
  ["shortage", 1_200_000, "out-of-memory", /too little memory/],
  ["loss", 1_200_000, "device-lost", /lost|failed/],
]) {
  test(`a ${fault} after ${bytes} bytes fails a load on the GPU, and auto goes on to the CPU`, async (t) => {
    const [strict, lenient] = [await open(t, withGpu), await open(t, withGpu)];
    for (const page of [strict, lenient]) await page.evaluate(breakGpu, [fault, bytes]);
    const error = await failure(strict, "llama", { device: "gpu", worker: false });
    assert.equal(error.code, code);
    assert.match(error.message, reason);
    const device = await check(lenient, "llama", { worker: false });
    assert.equal(device.kind, "cpu");
    assert.match(device.reason, reason);
  });
}

test("gpuBaseline asks for no feature, and no limit beyond the defaults", async (t) => {
  const page = await open(t, withGpu);
  const { features, maxBufferBytes } = await page.evaluate(
    async () => (await globalThis.blueshift.inspect("/models/llama", { device: "gpu", gpuBaseline: true })).device,
  );
  assert.deepEqual([features, maxBufferBytes], [[], 128 * 2 ** 20]);
});

test("a context that the GPU cannot address is refused before the download", async (t) => {
  const page = await open(t, withGpu);
  const { inspection, stored } = await page.evaluate(async () => {
    const { inspect, load, listModels } = globalThis.blueshift;
    const options = { device: "gpu", context: 2 ** 24 };
    await load("/models/llama", options).catch(() => {});
    return { inspection: await inspect("/models/llama", options), stored: await listModels() };
  });
  assert.deepEqual([inspection.fits, inspection.device.kind, stored], [false, "gpu", []]);
  assert.match(inspection.problem, /a context of at most \d+ tokens/);
});

test("when wasm memory runs out, the call fails and the next load works, with and without threads", async (t) => {
  // 32 MiB is enough for a tiny model, but not for the tokens of a long text.
  const browser = await launch({ args: ["--js-flags=--wasm-max-mem-pages=512"] });
  const pages = [await open(t, browser), await open(t, browser, isolated)];
  t.after(() => browser.close());
  for (const page of pages) {
    const code = await page.evaluate(async () => {
      const model = await globalThis.blueshift.load("/models/llama");
      return model.generateText("word ".repeat(800_000)).catch((error) => error.code);
    });
    assert.equal(code, "out-of-memory");
    // A tokenizer whose file fits, and whose parts do not: this fails in the middle of a future.
    const loading = await page.evaluate(async () => {
      const file = (name) => fetch(`/models/llama/${name}`).then((response) => response.blob());
      const tokenizer = JSON.parse(await (await file("tokenizer.json")).text());
      tokenizer.model.merges = Array(1_000_000).fill("h e");
      const files = {
        "config.json": await file("config.json"),
        "model.safetensors": await file("model.safetensors"),
        "tokenizer.json": new Blob([JSON.stringify(tokenizer)]),
      };
      return globalThis.blueshift.load(files).catch((error) => error.code);
    });
    assert.equal(loading, "out-of-memory");
    await check(page, "llama");
  }
});

test("a missing or damaged wasm file gives a readable error", async (t) => {
  const page = await open(t, withoutGpu);
  for (const [response, code] of [
    [{ status: 404 }, "network"],
    [{ body: "<!doctype html>", contentType: "text/html" }, "network"],
    [{ body: "not a module" }, "internal"],
  ]) {
    await page.context().route("**/main.wasm", (route) => route.fulfill(response), { times: 1 });
    assert.equal((await failure(page, "llama")).code, code);
  }
  await check(page, "llama");
});
