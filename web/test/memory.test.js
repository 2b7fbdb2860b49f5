// Budgets, the reports of what a model holds, and its giving all of it back. In Node, on the CPU.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { inspect, load } from "../dist/index.js";
import "./support/cache.js";
import { mockHub } from "./support/hub.js";
import { assertAgrees, outputs, tinyModels } from "./support/models.js";
import { readerOf, readersOf } from "./support/synthetic.js";

const path = (name) => join(tinyModels(), name);
const hub = await mockHub({ "a/moe": path("qwen3-moe") });
after(() => hub.close());

/** Options under which a mixture has room for only some of its experts. */
async function tight(name) {
  const { plan } = await inspect(path(name), { context: 192 });
  return { context: 192, memory: Math.floor(plan.cpu.cache + 0.85 * plan.cpu.weights) };
}

test("the plan, the timeline and the figures of a model that fits", async () => {
  const { plan, model: info } = await inspect(path("llama"), { context: 192 });
  assert.deepEqual([plan.whole, plan.head, plan.cpuLayers, plan.gpu.total], [true, "cpu", info.layers, 0]);
  const model = await load(path("llama"), { context: 192 });
  assert.deepEqual(model.plan, plan);
  assert.match(model.loadTimeline.map(({ mark }) => mark).join(), /^start,planned,(weights,)+ready$/);
  assert.deepEqual([model.loadTimeline[0].cpu.total, model.loadTimeline.at(-1).cpu.weights], [0, plan.cpu.weights]);

  const before = model.getStats().memory.cpu.current;
  await model.prefillWithLogits({ tokenIds: Array(100).fill(5) });
  const { current, peak } = model.getStats().memory.cpu;
  assert.ok(current.cache > before.cache && peak.total >= current.total);
  assert.equal(current.total, current.weights + current.cache + current.working);
  await model.unload();
});

test("a budget that is too small, or no number, is refused", async () => {
  const { fits, plan, problem } = await inspect(path("llama"), { memory: 1000 });
  assert.deepEqual([fits, plan], [false, undefined]);
  assert.match(problem, /budget/);
  await assert.rejects(load(path("llama"), { memory: 1000 }), { code: "out-of-memory" });
  for (const memory of [0, -1, NaN, "1GB"]) {
    await assert.rejects(load(path("llama"), { memory }), { code: "invalid-input", message: /memory is/ });
  }
});

test("experts come and go within a budget, from every kind of source, in models that run at once", async () => {
  const sources = [
    ["mixtral", path("mixtral")],
    ["gpt-oss", readersOf(path("gpt-oss"))],
    ["qwen3-moe", "a/moe"],
    ["qwen3-moe", `${hub.url}/files/a/moe/`],
  ];
  const check = async ([name, source]) => {
    const options = await tight(name);
    const model = await load(source, { ...options, hub: hub.url });
    assert.match(model.warnings.join(), /experts at a time/);
    assertAgrees(name, await outputs(model, name));
    const { cpu, experts } = model.getStats().memory;
    assert.ok(experts.evictions > 0 && experts.misses > experts.evictions, JSON.stringify(experts));
    // Each page has a margin of 128 bytes.
    assert.ok(cpu.peak.weights + cpu.peak.experts + cpu.peak.cache <= options.memory + 1024);
    await model.unload();
  };
  await Promise.all(sources.map(check));
});

test("experts can be prefetched and pinned", async () => {
  const model = await load(path("qwen3-moe"), await tight("qwen3-moe"));
  const layer = model.info.layers - 1;
  await model.prefetchExperts(layer, [0]);
  await model.pinExperts(layer, [1]);
  assert.ok(model.getStats().memory.cpu.current.experts > 0);
  assertAgrees("qwen3-moe", await outputs(model, "qwen3-moe"));
  await assert.rejects(model.pinExperts(layer, [999]), { code: "invalid-input", message: /no expert 999/ });
  await assert.rejects(model.pinExperts("a", []), { code: "invalid-input", message: /layer/ });
  await model.unload();
});

test("an expert that cannot be read fails the call with the cause", async () => {
  const bytes = readFileSync(path("qwen3-moe.gguf"));
  let isGone = false;
  const read = (...range) => (isGone ? Promise.reject(new Error("the disk is gone")) : readerOf(bytes).read(...range));
  const model = await load({ size: bytes.length, read }, await tight("qwen3-moe"));
  isGone = true;
  await assert.rejects(outputs(model, "qwen3-moe"), { code: "io", message: /the disk is gone/ });
  await model.unload();
});

test(
  "unloading, and a load that fails, leave no file or thread open",
  { skip: process.platform !== "linux" },
  async () => {
    const options = await tight("qwen3-moe");
    const cycle = async (worker) => {
      await (await load(path("qwen3-moe"), { ...options, worker })).unload();
      await assert.rejects(load(path("llama"), { memory: 1000, worker }));
    };
    const held = async () => {
      // A failed load is not waited for, and has half a second to close.
      await new Promise((resolve) => setTimeout(resolve, 1500));
      return ["fd", "task"].map((kind) => readdirSync(`/proc/self/${kind}`).length);
    };
    await cycle(true);
    const before = await held();
    for (const worker of [true, false, true, false]) await cycle(worker);
    (await held()).forEach((count, index) => assert.ok(count <= before[index], `${count} after ${before}`));
  },
);
