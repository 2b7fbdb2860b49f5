// LoRA adapters against PEFT, from every kind of source. In Node, on the CPU.

import assert from "node:assert/strict";
import { cpSync, openAsBlob, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { listModels, removeModel } from "../dist/index.js";
import { listed, root } from "./support/cache.js";
import { coded } from "./support/errors.js";
import { mockHub } from "./support/hub.js";
import { loadFor, path } from "./support/loading.js";
import { assertAgrees, assertGreedy, assertLogits, expected, logSoftmax, outputs } from "./support/models.js";
import { GREEDY, mixAdapters } from "./support/scenarios.js";
import { readerOf, readersOf } from "./support/synthetic.js";
import { assertAdapted } from "./support/verdicts.js";

const adapter = (name) => path(`adapters/${name}`);
for (const folder of [path("llama"), adapter("llama")]) cpSync(folder, join(root, "both"), { recursive: true });
const hub = await mockHub({ "a/all": adapter(""), "a/both": join(root, "both"), "a/models": path("") });
after(() => hub.close());
const url = (name) => `${hub.url}/files/a/all/${name}`;
const PROMPT = { tokenIds: expected("adapters/llama").prompt_ids };

/** As a user would pick them. */
const picked = (folder, ...names) =>
  (names.length > 0 ? names : readdirSync(folder)).map((name) => new File([readFileSync(join(folder, name))], name));

for (const name of ["llama-patterns", "llama-quantized", "gemma3", "qwen35", "mamba"]) {
  test(`${name} agrees with PEFT, in one batch with another scale and with no adapter`, async (t) => {
    const adapted = expected(`adapters/${name}`);
    const model = await loadFor(t, `${adapted.case}.gguf`);
    await model.loadAdapter("a", adapter(name));
    assertAdapted(adapted.case, name, await mixAdapters(model, "a", expected(adapted.case), adapted));
  });
}

test("score applies an adapter", async (t) => {
  const [model, { last_logits, greedy_ids }] = [await loadFor(t, "llama"), expected("adapters/llama")];
  await model.loadAdapter("a", adapter("llama"));
  const scores = await model.score([...PROMPT.tokenIds, greedy_ids[0]], { adapter: "a" });
  assert.ok(Math.abs(scores.at(-1) - logSoftmax(last_logits)[greedy_ids[0]]) < 0.1);
});

test("every format loads from a path, a URL and files", async (t) => {
  const model = await loadFor(t, "llama");
  const byName = {
    peft: ["llama", "llama/adapter_config.json", "llama/adapter_model.safetensors"],
    gguf: ["llama.gguf"],
    doppler: ["llama.json", "llama-doppler", "llama-doppler/manifest.json"],
    rdrr: ["llama-rdrr"],
  };
  const weights = readerOf(readFileSync(adapter("llama-doppler/weights/a.safetensors")));
  const given = {
    peft: [picked(adapter("llama")), readersOf(adapter("llama"))],
    gguf: [await openAsBlob(adapter("llama.gguf"))],
    doppler: [
      picked(adapter(""), "llama.json")[0],
      { "pirate.json": await openAsBlob(adapter("llama-doppler/manifest.json")), "weights/a.safetensors": weights },
    ],
    rdrr: [picked(adapter("llama-rdrr"))],
  };
  for (const [format, names] of Object.entries(byName)) {
    for (const source of [...names.map(adapter), ...names.map(url), ...given[format]]) {
      const { rank, ...info } = await model.loadAdapter("a", source);
      assert.deepEqual([info.format, rank], [format, expected("adapters/llama").settings.r], String(source));
      assertLogits("adapters/llama", (await model.prefillWithLogits(PROMPT, { adapter: "a" })).logits);
      await model.unloadAdapter("a");
    }
  }
});

test("an adapter of the Hub or a URL is stored, apart from the model in its folder", async (t) => {
  const [model, phases] = [await loadFor(t, "llama"), new Set()];
  const options = { hub: hub.url, storage: "disk", onProgress: (phase) => phases.add(phase) };
  const sources = ["a/both", "a/all:llama", url("llama.json")];
  for (const source of sources) assert.equal((await model.loadAdapter(source, source, options)).storage, "disk");
  await model.loadDraft("a/both", { hub: hub.url });
  const stored = await listModels();
  assert.deepEqual(
    [stored.map(({ id, adapter }) => [id, adapter]), [...phases]],
    [
      [
        ["a/all:llama#adapter", true],
        ["a/both", undefined],
        ["a/both#adapter", true],
        [`${sources[2]}#adapter`, true],
      ],
      ["download"],
    ],
  );

  hub.faults = { status: 404 };
  t.after(() => (hub.faults = {}));
  for (const { id } of stored.filter(({ adapter }) => adapter)) {
    await model.loadAdapter(id, id, options);
    assertAgrees("adapters/llama", await outputs(model, "adapters/llama", { adapter: id }));
    assert.equal(await removeModel(id), true);
  }
  assert.deepEqual(await listed(), [["a/both", true]]);
});

test("sequences and snapshots keep their adapter, even an unloaded one", async (t) => {
  const model = await loadFor(t, "llama");
  const weights = () => model.getStats().memory.cpu.current.weights;
  const bare = weights();
  const { storage, warnings, ...info } = await model.loadAdapter("a", adapter("llama"));
  assert.deepEqual([await model.listAdapters(), storage, warnings], [[info], undefined, []]);
  assert.ok(weights() > bare);

  const sequence = await model.createSequence();
  await sequence.setAdapter("a");
  await model.unloadAdapter("a");
  assert.deepEqual(await model.listAdapters(), []);
  assertLogits("adapters/llama", (await sequence.prefillWithLogits(PROMPT)).logits);
  const snapshot = await sequence.snapshot();
  const bytes = await snapshot.toBytes();
  await assert.rejects(model.snapshotFromBytes(bytes), coded("invalid-input", /adapter that is not loaded/));

  await Promise.all([snapshot.free(), sequence.setAdapter(null), sequence.reset()]);
  assertLogits("llama", (await sequence.prefillWithLogits({ tokenIds: expected("llama").prompt_ids })).logits);
  assert.equal(weights(), bare);

  await model.loadAdapter("b", adapter("llama"));
  const after = await model.snapshotFromBytes(bytes);
  assertGreedy("adapters/llama", (await model.generateTokenIds({ tokenIds: [] }, { ...GREEDY, after })).tokenIds);
});

test("what cannot be loaded is refused with the reason, and the model lives on", async (t) => {
  const model = await loadFor(t, "llama");
  await model.loadAdapter("a", adapter("llama"));
  const settings = { ...expected("adapters/llama").settings, use_dora: true };
  const dora = { ...readersOf(adapter("llama")), "adapter_config.json": new Blob([JSON.stringify(settings)]) };
  const controller = new AbortController();
  const stuck = { size: 1e6, read: () => new Promise(() => controller.abort()) };
  for (const [name, source, options, code, message] of [
    ["a", adapter("llama"), {}, "invalid-input", /already loaded/],
    [5, adapter("llama"), {}, "invalid-input", /name is 5/],
    ["b", adapter("lfm2"), {}, "invalid-model", /adapters.lfm2: /],
    ["b", dora, {}, "unsupported", /DoRA/],
    ["b", `${hub.url}/files/a/models/llama.gguf`, { storage: "disk" }, "invalid-model", /not an adapter/],
    ["b", url("absent/"), {}, "not-found", /adapter_config\.json/],
    ["b", picked(adapter("llama"), "adapter_model.safetensors"), {}, "invalid-input", /whole folder/],
    ["b", adapter("llama"), { quantize: "q8_0" }, "invalid-input", /no option "quantize"/],
    ["b", stuck, { signal: controller.signal }, "aborted"],
    ["b", url("llama"), { onProgress: () => assert.fail("oops") }, "invalid-input", /onProgress threw: oops/],
  ]) {
    await assert.rejects(model.loadAdapter(name, source, options), coded(code, message));
  }
  await assert.rejects(model.unloadAdapter("b"), coded("invalid-input", /no adapter/));
  await assert.rejects(
    model.generateText("Hi", { adapter: { name: "a", scale: Infinity } }),
    coded("invalid-input", /finite/),
  );
  assert.deepEqual([(await model.listAdapters()).length, await listed()], [1, []]);
  assertAgrees("adapters/llama", await outputs(model, "adapters/llama", { adapter: "a" }));
});
