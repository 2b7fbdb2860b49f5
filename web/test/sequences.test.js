// Sequences and snapshots, in Node on the CPU.

import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { listSnapshots, removeSnapshot } from "../dist/index.js";
import { cachedFiles, change, flipBit, listed, root } from "./support/cache.js";
import { coded } from "./support/errors.js";
import { loadFor, path } from "./support/loading.js";
import { assertGreedy, assertLogits, expected, relativeError } from "./support/models.js";
import { carrySnapshot, GREEDY } from "./support/scenarios.js";
import { assertRestored } from "./support/verdicts.js";

const argmax = (logits) => logits.indexOf(Math.max(...logits));
const PROMPT = { tokenIds: expected("llama").prompt_ids };

async function snapshotOf(model, prompt = PROMPT) {
  const sequence = await model.createSequence();
  await sequence.prefill(prompt);
  return sequence.snapshot().finally(sequence.free);
}

/** The Llama's logits for a hidden state, from the bf16 weights of its head. */
function throughHead(embedding) {
  const file = readFileSync(path("llama/model.safetensors"));
  const start = 8 + Number(file.readBigUInt64LE());
  const { shape, data_offsets } = JSON.parse(file.subarray(8, start))["lm_head.weight"];
  const weight = (at) =>
    Buffer.of(0, 0, ...file.subarray(start + data_offsets[0] + 2 * at).subarray(0, 2)).readFloatLE();
  const row = (_, id) => embedding.reduce((sum, value, index) => sum + value * weight(id * shape[1] + index), 0);
  return Array.from({ length: shape[0] }, row);
}

for (const name of ["llama", "gemma3", "lfm2", "qwen35", "mamba"]) {
  const { prompt_ids } = expected(name);

  test(`${name} decodes step by step as transformers does, and again from a snapshot`, async (t) => {
    const model = await loadFor(t, name);
    const sequence = await model.createSequence();
    sequence.prefill({ tokenIds: prompt_ids.slice(0, -2) });
    sequence.advance(prompt_ids.at(-2));
    const fork = await sequence.snapshot();
    for (let round = 0; round < 2; round++) {
      let { logits, seqLen } = await sequence.decodeStep(prompt_ids.at(-1));
      assertLogits(name, logits);
      assert.equal(seqLen, prompt_ids.length);
      for (let step = 0; step < 6; step++) ({ logits } = await sequence.decodeStep(argmax(logits)));
      assertGreedy(name, sequence.tokens.slice(seqLen));
      await sequence.restore(fork);
    }
    await sequence.reset();
    assertLogits(name, (await sequence.prefillWithLogits({ tokenIds: prompt_ids })).logits);
    const after = await sequence.snapshot();
    assertGreedy(name, (await model.generateTokenIds({ tokenIds: [] }, { ...GREEDY, after })).tokenIds);
  });

  test(`${name}: a snapshot's bytes carry its state to another load`, async (t) => {
    const [from, to] = [await loadFor(t, name), await loadFor(t, name, { kvType: "f32", worker: false })];
    assertRestored(name, await carrySnapshot(from, to, expected(name)));
  });
}

test("an embedding is what the head makes the logits of, and a mean is that of each token's", async (t) => {
  const sequence = await (await loadFor(t, "llama")).createSequence();
  assertLogits("llama", throughHead((await sequence.prefillWithEmbedding(PROMPT)).embedding));

  const [tokenIds, rows] = [[7, 8, 9], []];
  const fork = await sequence.snapshot();
  for (const id of tokenIds) rows.push((await sequence.advanceWithEmbedding(id)).embedding);
  await sequence.restore(fork);
  const { embedding } = await sequence.prefillWithEmbedding({ tokenIds }, { pooling: "mean" });
  const mean = rows[0].map((value, index) => (value + rows[1][index] + rows[2][index]) / 3);
  assert.ok(relativeError(embedding, mean) < 0.03);
});

test("a call that fails leaves its sequence as it was", async (t) => {
  const [model, other] = [await loadFor(t, "llama"), await loadFor(t, "llama")];
  const sequence = await model.createSequence();
  const foreign = await snapshotOf(other);
  await Promise.all([
    sequence.prefill({ tokenIds: PROMPT.tokenIds.slice(0, -1) }),
    assert.rejects(sequence.advance(317), coded("invalid-input", /317/)),
    assert.rejects(sequence.decodeStep("a"), coded("invalid-input", /whole number/)),
    assert.rejects(sequence.prefill({ tokenIds: [] }), coded("invalid-input", /empty/)),
    assert.rejects(sequence.prefill({ tokenIds: Array(512).fill(5) }), coded("context-length")),
    assert.rejects(sequence.prefill("Hi", { adapter: "a" }), coded("invalid-input", /no option "adapter"/)),
    assert.rejects(sequence.prefill("Hi", { signal: AbortSignal.abort() }), coded("aborted")),
    assert.rejects(sequence.prefillWithEmbedding("Hi", { pooling: "max" }), coded("invalid-input", /last, mean/)),
    assert.rejects(sequence.setAdapter("a"), coded("invalid-input", /no adapter/)),
    assert.rejects(sequence.restore(null), coded("invalid-input", /not a snapshot/)),
    assert.rejects(sequence.restore(foreign), coded("invalid-input", /another model/)),
  ]);
  assertLogits("llama", (await sequence.decodeStep(PROMPT.tokenIds.at(-1))).logits);
});

test("a handle that was freed, or whose model was unloaded, says so", async (t) => {
  const model = await loadFor(t, "llama");
  const [freed, kept] = [await model.createSequence(), await model.createSequence()];
  const pending = freed.prefillWithLogits(PROMPT);
  freed[Symbol.dispose]();
  assertLogits("llama", (await pending).logits);
  await assert.rejects(freed.advance(5), coded("invalid-input", /sequence was freed/));

  const after = new Proxy(await snapshotOf(model), {});
  const running = model.generateTokenIds({ tokenIds: [] }, { ...GREEDY, after });
  const [reply] = await Promise.all([running, after.toBytes(), after.free(), after.free()]);
  assertGreedy("llama", reply.tokenIds);
  await assert.rejects(kept.restore(after), coded("invalid-input", /snapshot was freed/));

  const snapshot = await kept.snapshot();
  await model.unload();
  for (const call of [() => kept.advance(5), snapshot.toBytes, () => snapshot.save("a"), model.createSequence]) {
    await assert.rejects(call, coded("unloaded"));
  }
  await Promise.all([kept.free(), snapshot.free()]);
});

test("handles give their state back when they are freed or collected", async (t) => {
  setFlagsFromString("--expose-gc");
  const [model, collect] = [await loadFor(t, "llama", { prefixCache: 0 }), runInNewContext("gc")];
  const take = (id) => snapshotOf(model, { tokenIds: Array(200).fill(id) });
  const cacheBytes = () => model.getStats().memory.cpu.current.cache;
  await (await take(5)).free();
  const forOne = cacheBytes();
  await take(6).then(() => {});
  await sleep();
  collect();
  await sleep(100);
  const held = await take(7);
  assert.equal(cacheBytes(), forOne);
  await take(8);
  assert.ok(cacheBytes() > forOne);
  await held.free();
});

test("bytes of another model, damaged ones and others are refused", async (t) => {
  const [model, other] = [await loadFor(t, "llama"), await loadFor(t, "lfm2")];
  const bytes = await (await snapshotOf(model)).toBytes();
  await assert.rejects(other.snapshotFromBytes(bytes), coded("invalid-input", /another model/));
  await assert.rejects(model.snapshotFromBytes(flipBit(bytes)), coded("invalid-input", /damaged/));
  await assert.rejects(model.snapshotFromBytes(bytes.subarray(0, 2000)), coded("invalid-input", /damaged/));
  await assert.rejects(model.snapshotFromBytes("text"), coded("invalid-input", /Uint8Array/));
  assert.deepEqual((await model.snapshotFromBytes(bytes.buffer)).tokens, PROMPT.tokenIds);
});

test("snapshots are saved by name, listed, replaced and deleted", async (t) => {
  const model = await loadFor(t, "llama");
  const [short, long] = [await snapshotOf(model, { tokenIds: [1, 5] }), await snapshotOf(model)];
  await Promise.all([short.save("chat"), long.save("chat"), short.save("chat/")]);
  assert.deepEqual(
    (await listSnapshots()).map(({ name, seqLen, storage }) => [name, seqLen, storage]),
    [
      ["chat", PROMPT.tokenIds.length, "disk"],
      ["chat/", 2, "disk"],
    ],
  );
  assert.deepEqual([await removeSnapshot("chat/"), await removeSnapshot("chat/"), await listed()], [true, false, []]);
  const after = await model.loadSnapshot("chat");
  assertGreedy("llama", (await model.generateTokenIds({ tokenIds: [] }, { ...GREEDY, after })).tokenIds);

  await assert.rejects(model.loadSnapshot("chat/"), coded("not-found", /"chat\/"/));
  await assert.rejects(long.save(""), coded("invalid-input", /name/));
  await assert.rejects(long.save("chat", { storage: "opfs" }), coded("storage", /opfs/));
  const [piece, ...others] = cachedFiles().filter((file) => !file.endsWith("manifest"));
  assert.deepEqual(others, []);
  change(piece, flipBit);
  await assert.rejects(model.loadSnapshot("chat"), coded("invalid-input", /damaged/));
  rmSync(piece);
  await assert.rejects(model.loadSnapshot("chat"), coded("storage", /missing/));
});

test("a path names a file", async (t) => {
  const model = await loadFor(t, "llama");
  const [snapshot, file] = [await snapshotOf(model), join(root, "chat.snapshot")];
  await snapshot.save(file);
  assert.ok(readFileSync(file).equals(await snapshot.toBytes()));
  assert.deepEqual(
    [(await model.loadSnapshot(pathToFileURL(file))).tokens, await listSnapshots()],
    [PROMPT.tokenIds, []],
  );
  await assert.rejects(model.loadSnapshot(`${file}s`), coded("not-found"));
  await assert.rejects(snapshot.save(process.env.XDG_CACHE_HOME), coded("io", /cannot be written/));
  assert.ok(!readdirSync(root).some((name) => name.endsWith(".partial")));
});
