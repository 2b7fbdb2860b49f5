// Many calls on one model: what they share, and that they leave each other alone. In Node, on the CPU.

import assert from "node:assert/strict";
import { test } from "node:test";
import { coded } from "./support/errors.js";
import { loadFor, path } from "./support/loading.js";
import { assertGreedy, expected } from "./support/models.js";
import { draftBothWays, GREEDY, readInManyWays } from "./support/scenarios.js";
import { llama, readerOf, readersOf } from "./support/synthetic.js";
import { assertDrafted, assertSameBits } from "./support/verdicts.js";

/** A chunk of a prompt takes it long enough to be aborted in the middle. */
const SLOW = llama({ layers: 8, hidden: 512, inner: 3072, heads: 8, kvHeads: 2, vocab: 256 });

const text = (length, seed) => ({ tokenIds: Array.from({ length }, (_, index) => 4 + ((index * seed + seed) % 251)) });

for (const name of ["llama", "gemma3", "qwen35"]) {
  test(`${name}: replies that run together are those that run alone, whatever becomes of others`, async (t) => {
    const model = await loadFor(t, name, { deterministic: true, prefixCache: 0 });
    const reply = async (seed) => {
      const options = { ...GREEDY, temperature: seed / 4, seed, maxTokens: 10 + seed };
      return (await model.generateTokenIds(text(12 * seed, seed), options)).tokenIds;
    };
    const [seeds, alone] = [Array.from({ length: 12 }, (_, index) => index + 1), []];
    for (const seed of seeds) alone.push(await reply(seed));

    const aborted = (phase) => {
      const controller = new AbortController();
      const onProgress = (now) => now === phase && controller.abort();
      return model.chatText(text(300, 17), { ignoreEos: true, signal: controller.signal, onProgress });
    };
    const logitBias = Object.fromEntries(Array.from({ length: model.info.vocabSize }, (_, id) => [id, -Infinity]));
    const [early, late, , together] = await Promise.all([
      aborted("prefill"),
      aborted("decode"),
      assert.rejects(model.generateText(text(5, 3), { logitBias }), coded("numerics")),
      Promise.all(seeds.map(reply)),
    ]);
    assert.deepEqual([early.finishReason, late.finishReason, together], ["aborted", "aborted", alone]);
  });

  test(`${name}: deterministic logits are the same bits, cold, cut, batched or cached`, async (t) => {
    assertSameBits(name, await readInManyWays(await loadFor(t, name, { deterministic: true }), expected(name)));
  });

  test(`${name}: drafts change no token, and are counted`, async (t) => {
    const model = await loadFor(t, name);
    assert.equal((await model.loadDraft(path(`${name}.gguf`))).info.format, "gguf");
    assertDrafted(name, await draftBothWays(model, expected(name)));
  });
}

test("calls at one time compute a common prefix once, unless prefixCache is 0", async (t) => {
  for (const [prefixCache, cached] of [
    [undefined, [0, 200, 200]],
    [0, [0, 0, 0]],
  ]) {
    const model = await loadFor(t, "lfm2", { prefixCache });
    const prompts = [5, 6, 7].map((id) => ({ tokenIds: [...text(200, 3).tokenIds, id, id] }));
    const replies = await Promise.all(prompts.map((prompt) => model.chatText(prompt, GREEDY)));
    assert.deepEqual(
      replies.map(({ usage }) => usage.cachedTokens),
      cached,
    );
  }
});

test("an abort ends a step that has begun", async (t) => {
  // Each prompt is one long step. Had that been finished, a retry would find it in the cache.
  const model = await loadFor(t, SLOW);
  const cached = async (prompt) => (await model.chatText(prompt, { maxTokens: 1 })).usage.cachedTokens;
  const soon = (controller) => setTimeout(() => controller.abort(), 20);

  const first = new AbortController();
  const reply = await model.chatText(text(64, 3), { signal: first.signal, onProgress: () => soon(first) });
  assert.deepEqual([reply.finishReason, await cached(text(64, 3))], ["aborted", 0]);

  const [second, sequence] = [new AbortController(), await model.createSequence()];
  soon(second);
  await assert.rejects(sequence.prefill(text(64, 5), { signal: second.signal }), coded("aborted"));
  assert.deepEqual([sequence.tokens, await cached(text(64, 5))], [[], 0]);
  assert.equal((await sequence.advance(5)).seqLen, 1);
});

test("a reply can be aborted while it waits for a step that another call runs", async (t) => {
  const model = await loadFor(t, SLOW);
  const [sequence, controller] = [await model.createSequence(), new AbortController()];
  const onToken = () => setTimeout(() => controller.abort(), 20);
  const [, { finishReason }] = await Promise.all([
    sequence.prefill(text(256, 3)),
    model.chatText(text(2, 5), { ignoreEos: true, signal: controller.signal, onToken }),
  ]);
  assert.deepEqual([finishReason, sequence.tokens.length], ["aborted", 256]);
});

test("a draft model that is refused or aborted leaves the one before, until that is unloaded", async (t) => {
  const model = await loadFor(t, "llama");
  const reply = () => model.generateTokenIds({ tokenIds: expected("llama").prompt_ids }, { ...GREEDY, draft: "model" });
  await model.loadDraft(path("lfm2"), { quantize: "q8_0" });

  const files = readersOf(path("llama"));
  const tokenizer = JSON.parse(files["tokenizer.json"].read(0, Infinity));
  const { vocab } = tokenizer.model;
  [vocab.x, vocab.y] = [vocab.y, vocab.x];
  const foreign = { ...files, "tokenizer.json": readerOf(Buffer.from(JSON.stringify(tokenizer))) };
  await assert.rejects(model.loadDraft(foreign), coded("invalid-input", /another vocabulary.*"y".*"x"/));
  await assert.rejects(model.loadDraft(path("llama"), { device: "cpu" }), coded("invalid-input", /no option "device"/));
  await assert.rejects(model.loadDraft(path("llama"), { memory: 1000 }), coded("out-of-memory"));
  const controller = new AbortController();
  const onProgress = (phase) => phase === "load" && controller.abort();
  await assert.rejects(model.loadDraft(files, { signal: controller.signal, onProgress }), coded("aborted"));

  // Another model's guesses are mostly wrong.
  const { tokenIds, stats } = await reply();
  assertGreedy("llama", tokenIds);
  assert.ok(stats.acceptedTokens < stats.draftedTokens / 2, JSON.stringify(stats));
  await model.unloadDraft();
  await assert.rejects(reply(), coded("invalid-input", /no draft model/));
});
