// The option `quantize`, and what it stores. In Node.

import assert from "node:assert/strict";
import { cpSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, beforeEach, test } from "node:test";
import { inspect, listModels, load, pullModel, removeModel } from "../dist/index.js";
import { cachedFiles, change, listed, root } from "./support/cache.js";
import { mockHub } from "./support/hub.js";
import { path } from "./support/loading.js";
import { converted, expected, IS_FULL, outputs, relativeError, TINY, tinyModels } from "./support/models.js";

const hub = await mockHub({ "a/llama": path("llama"), "a/tiny": tinyModels(), "a/changing": join(root, "changing") });
after(() => hub.close());
const reset = (faults = {}) => Object.assign(hub, { faults, requests: [] });
beforeEach(() => void reset());

async function run(source, { like = "llama", ...options } = {}) {
  const phases = new Map();
  const onProgress = (phase, progress) => phases.set(phase, progress);
  const model = await load(source, { hub: hub.url, storage: "disk", onProgress, ...options });
  const { logits } = await outputs(model, like);
  const words = await model.encode("Hello, wörld! 123\n").catch((error) => error.code);
  const turn = await model.countTokens("Hi").catch((error) => error.code);
  await model.unload();
  return { ...model, logits, text: [words, turn], phases: [...phases.keys()].join(), ends: [...phases.values()] };
}

/** The tolerance of block formats in ARCHITECTURE.md, which 8 bits keep even against the original weights. */
function assertNear(name, { logits }) {
  const error = relativeError(logits, expected(name).last_logits);
  assert.ok(error < 0.08, `${name}: the logits are off by ${error}`);
}

test("only the smaller form is stored, and the next load just reads it", async () => {
  const options = { hub: hub.url, quantize: "q8_0" };
  const [plain, before] = [await inspect("a/llama", { hub: hub.url }), await inspect("a/llama", options)];
  assert.deepEqual([before.stored, before.downloadBytes], [false, plain.totalBytes]);
  assert.ok(before.model.weightBytes < 0.6 * plain.model.weightBytes);

  const first = await run("a/llama", options);
  assertNear("llama", first);
  assert.deepEqual([first.phases, first.storage, first.warnings], ["init,download,quantize,load,warmup", "disk", []]);
  assert.deepEqual(first.ends, [1, 1, 1, 1, 1]);
  assert.equal(first.info.weightBytes, before.model.weightBytes);
  const [{ bytes, ...model }, ...others] = await listModels();
  assert.deepEqual([model, others], [{ ...options, id: "a/llama#q8_0", storage: "disk", complete: true }, []]);
  assert.ok(bytes < 0.65 * plain.totalBytes);

  reset();
  assert.equal((await inspect("a/llama", options)).stored, true);
  for (const again of [await run("a/llama", { quantize: "Q8_0" }), await run(model.id)]) {
    assert.deepEqual([again.phases, again.logits, hub.requests], ["init,load,warmup", first.logits, []]);
  }
});

test("pullModel stores what load would, which then makes no request", async () => {
  for (const quantize of [undefined, "q8_0"]) {
    const phases = new Set();
    const pulled = await pullModel("a/llama", { hub: hub.url, quantize, onProgress: (phase) => phases.add(phase) });
    assert.deepEqual([pulled, phases.has("load")], [{ storage: "disk", warnings: [] }, false]);
    reset();
    const model = await run("a/llama", { quantize });
    assertNear("llama", model);
    assert.deepEqual([model.phases, hub.requests], ["init,load,warmup", []]);
  }
  assert.deepEqual(await listed(), [
    ["a/llama", true],
    ["a/llama#q8_0", true],
  ]);
  for (const source of [path("llama"), `${hub.url}/files/a/llama/`]) {
    assert.equal((await pullModel(source)).storage, undefined);
  }
});

test("it stores the very file that the command writes", async () => {
  await run("a/llama", { quantize: "q4_k_m" });
  const file = readFileSync(converted("llama", "q4_k_m"));
  assert.ok(cachedFiles().some((piece) => readFileSync(piece).equals(file)));
});

const FOLDERS = IS_FULL ? TINY.filter((name) => !name.endsWith(".gguf")) : ["llama-odd", "qwen35-moe"];
for (const name of [...FOLDERS, "gemma3.gguf"]) {
  test(`${name} is the same whether it is stored or quantised as it loads`, async () => {
    const options = { quantize: "q8_0", like: name };
    const [direct, stored] = [await run(path(name), options), await run(`${hub.url}/files/a/tiny/${name}`, options)];
    assert.deepEqual([direct.storage, stored.storage, stored.warnings], [undefined, "disk", direct.warnings]);
    assert.deepEqual(stored.text, direct.text);
    assert.ok(relativeError(stored.logits, direct.logits) < 0.03);
  });
}

test("each type is a model of its own, and a stored original is used and left alone", async () => {
  await run("a/llama");
  reset();
  for (const quantize of ["q8_0", "q4_0"]) await run("a/llama", { quantize });
  assert.deepEqual(hub.requests, []);
  assert.deepEqual(
    await listed(),
    ["a/llama", "a/llama#q4_0", "a/llama#q8_0"].map((id) => [id, true]),
  );
  assert.deepEqual([await removeModel("a/llama#q4_0"), await removeModel("a/llama")], [true, true]);
  assert.deepEqual(await listed(), [["a/llama#q8_0", true]]);
});

test("it is made anew for a changed file, another version, or a lost piece", async () => {
  const [url, options] = [`${hub.url}/files/a/changing/m.gguf`, { quantize: "q8_0", like: "lfm2" }];
  cpSync(path("llama.gguf"), join(root, "changing/m.gguf"));
  await run(url, { quantize: "q8_0" });
  const direct = await run(path("lfm2.gguf"), options);
  const [manifest, piece] = [/manifest$/, /\.0$/].map((name) => () => cachedFiles().find((file) => name.test(file)));
  for (const spoil of [
    () => cpSync(path("lfm2.gguf"), join(root, "changing/m.gguf")),
    () => change(manifest(), (json) => String(json).replace(/("q8_0","version":)\d+/, "$10")),
    () => change(piece(), (bytes) => bytes.subarray(1)),
  ]) {
    spoil();
    const model = await run(url, options);
    assert.ok(relativeError(model.logits, direct.logits) < 0.03);
    assert.match(model.phases, /quantize/);
    assert.equal(cachedFiles().length, 2);
  }
  for (const faults of [{}, { down: true }]) {
    reset(faults);
    assert.equal((await run(url, options)).phases, "init,load,warmup");
  }
});

for (const worker of [true, false]) {
  test(`an abort leaves no model, and the next load downloads nothing again, with worker: ${worker}`, async () => {
    const stop = new AbortController();
    const onProgress = (phase) => phase === "quantize" && stop.abort();
    const options = { quantize: "q4_k_m", worker };
    await assert.rejects(run("a/llama", { ...options, signal: stop.signal, onProgress }), { code: "aborted" });
    assert.deepEqual(await listed(), [["a/llama#q4_k_m", false]]);
    assert.equal((await inspect("a/llama", { ...options, hub: hub.url })).downloadBytes, 0);
    await run("a/llama", options);
    assert.deepEqual(await listed(), [["a/llama#q4_k_m", true]]);
    assert.ok(cachedFiles().every((file) => statSync(file).size < statSync(path("llama/model.safetensors")).size));
  });
}

test("loads that have no lock do not harm each other", async () => {
  for (const model of await Promise.all([1, 2, 3].map(() => run("a/llama", { quantize: "q8_0" })))) {
    assertNear("llama", model);
  }
  assert.deepEqual(await listed(), [["a/llama#q8_0", true]]);
});

test("with no storage it runs all the same", async () => {
  const inMemory = await run("a/llama", { quantize: "q8_0", storage: "memory" });
  assert.deepEqual([inMemory.storage, inMemory.warnings, await listed()], ["memory", [], []]);
  writeFileSync((process.env.XDG_CACHE_HOME = join(root, "not a folder")), "");
  const model = await run("a/llama", { quantize: "q8_0" });
  assert.deepEqual([model.storage, model.logits], [undefined, inMemory.logits]);
  assert.match(model.warnings.join(), /a\/llama#q8_0 is not stored/);
  assertNear("llama", model);
});

test("an unknown type is refused with those that there are", async () => {
  for (const quantize of ["q3", true, ""]) {
    await assert.rejects(load("a/llama", { hub: hub.url, quantize }), { code: "invalid-input", message: /q4_k_m/ });
  }
  assert.deepEqual(hub.requests, []);
});
