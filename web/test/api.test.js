// The package's calls, in Node on the CPU.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { openAsBlob, readFileSync } from "node:fs";
import { after, before, describe, test } from "node:test";
import { inspect, load } from "../dist/index.js";
import { coded } from "./support/errors.js";
import { path } from "./support/loading.js";
import { assertAgrees, expected, logSoftmax, TINY } from "./support/models.js";
import { collect } from "./support/scenarios.js";
import { llama, readerOf, readersOf, safetensors } from "./support/synthetic.js";

const GREEDY = { temperature: 0, ignoreEos: true };

async function assertLoads(name, source, options) {
  const model = await load(source, options);
  const { prompt_ids: tokenIds, greedy_ids } = expected(name);
  const reply = await model.generateTokenIds({ tokenIds }, { ...GREEDY, maxTokens: greedy_ids.length });
  assertAgrees(name, { ...(await model.prefillWithLogits({ tokenIds })), ...reply });
  await model.unload();
}

describe("loading", () => {
  for (const name of TINY) {
    test(`${name} agrees with transformers`, () => assertLoads(name, path(name)));
  }

  test("on the caller's thread, two models at once", async () => {
    await Promise.all(["lfm2", "gemma3.gguf"].map((name) => assertLoads(name, path(name), { worker: false })));
  });

  test("from a Blob, a reader, and named readers", async () => {
    await assertLoads("llama", await openAsBlob(path("llama.gguf")));
    await assertLoads("llama", readerOf(readFileSync(path("llama.gguf"))));
    await assertLoads("llama", readersOf(path("llama")));
  });

  test("from the first part of a split GGUF model", async () => {
    await assertLoads("llama", path("split-00001-of-00003.gguf"));
    await assert.rejects(load(path("split-00002-of-00003.gguf")), { message: /give the first/ });
    await assert.rejects(load(await openAsBlob(path("split-00001-of-00003.gguf"))), { message: /2 of 3.*missing/ });
  });

  test("each type of cache takes its share of memory", async () => {
    const sizes = [];
    for (const kvType of ["f16", "f32", "q8_0"]) {
      const model = await load(path("llama"), { kvType });
      await model.generateTokenIds({ tokenIds: [1, 5, 6] }, { ...GREEDY, maxTokens: 2 });
      sizes.push(model.getStats().memory.cacheBytes);
      await model.unload();
    }
    assert.deepEqual(sizes, [sizes[0], sizes[0] * 2, (sizes[0] * 36) / 64]);
    await assertLoads("llama", path("llama"), { kvType: "f32" });
  });

  test("weights that lie beyond 4 GB in their file", async () => {
    const bytes = readFileSync(path("llama/model.safetensors"));
    const [end, gap] = [8 + Number(bytes.readBigUInt64LE()), 5e9];
    const header = JSON.parse(bytes.subarray(8, end));
    for (const tensor of Object.values(header)) tensor.data_offsets &&= tensor.data_offsets.map((at) => at + gap);
    const file = safetensors(header, gap, bytes.subarray(end));
    await assertLoads("llama", { ...readersOf(path("llama")), "model.safetensors": file });
  });

  test("a model with no tokenizer says so", async () => {
    const { "config.json": config, "model.safetensors": weights } = readersOf(path("llama"));
    const model = await load({ "config.json": config, "model.safetensors": weights });
    assert.match(model.warnings.join(), /no tokenizer/);
    await assert.rejects(model.generateText("Hi"), coded("unsupported"));
    await model.unload();
  });

  test("with another chat template, which completions use too", async () => {
    const model = await load(path("llama"), { chatTemplate: "x!" });
    const { usage } = await model.chat.completions.create({ messages: [{ role: "user", content: "" }], max_tokens: 1 });
    assert.deepEqual([usage.prompt_tokens, await model.countTokens("Hi", { chatTemplate: "x" })], [2, 1]);
    await model.unload();
  });

  test("progress goes through its phases, each up to 1", async () => {
    const reports = [];
    await (await load(path("llama"), { onProgress: (...report) => reports.push(report) })).unload();
    const last = new Map(reports.map(([phase, progress]) => [phase, progress]));
    assert.deepEqual(Object.fromEntries(last), { init: 1, load: 1, warmup: 1 });
  });

  test("a model that cannot fit is refused before a weight is read", async () => {
    const files = llama({ layers: 32, hidden: 4096, inner: 14336, heads: 32, kvHeads: 8, vocab: 128_256 });
    const { fits, problem, model, device } = await inspect(files);
    assert.deepEqual([fits, device.kind, model.layers], [false, "cpu", 32]);
    assert.match(problem, /14\.0 GiB for weights/);
    await assert.rejects(load(files), coded("out-of-memory", /too large/));
    assert.equal(files["model.safetensors"].dataRead, 0);
  });

  test("bad sources and options are refused by name", async () => {
    const gguf = readFileSync(path("llama.gguf"));
    const config = { "config.json": new Blob(['{ "model_type": "t5" }']) };
    const failing = { size: gguf.length, read: () => Promise.reject(new Error("the disk is gone")) };
    for (const [source, options, code, message] of [
      [readerOf(gguf.subarray(0, 400_000)), {}, "invalid-model", /truncated|cut short|incomplete/],
      [config, {}, "unsupported", /t5/],
      [failing, {}, "io", /the disk is gone/],
      [{ size: gguf.length, read: () => new Uint8Array(3) }, {}, "io", /gave 3 bytes/],
      [path("absent.gguf"), {}, "not-found", /absent/],
      [undefined, {}, "invalid-input"],
      [path("llama"), { device: "tpu" }, "invalid-input", /device is "tpu"/],
      [path("llama"), { contxt: 1 }, "invalid-input", /contxt/],
      [path("llama"), { context: 0.5 }, "invalid-input", /context is 0.5/],
      [path("llama"), { prefixCache: true }, "invalid-input", /prefixCache is boolean.*bytes/],
      [path("llama"), { deterministic: 1 }, "invalid-input", /deterministic is 1/],
      [path("llama"), { device: "gpu" }, "no-gpu", /gpu option/],
      [path("llama"), { onProgress: () => assert.fail("oops") }, "invalid-input", /onProgress threw: oops/],
    ]) {
      await assert.rejects(load(source, options), coded(code, message));
    }
  });

  test("an abort ends a load at any point, even when its reader never answers", async () => {
    await assert.rejects(load(path("llama"), { signal: AbortSignal.abort() }), { name: "AbortError", code: "aborted" });
    for (const worker of [true, false]) {
      for (const phase of ["init", "load", "warmup"]) {
        const controller = new AbortController();
        const onProgress = (now) => now === phase && controller.abort();
        await assert.rejects(load(path("llama"), { worker, onProgress, signal: controller.signal }), coded("aborted"));
      }
      const controller = new AbortController();
      const stuck = { size: 1e6, read: () => new Promise(() => controller.abort()) };
      await assert.rejects(load(stuck, { worker, signal: controller.signal }), coded("aborted"));
    }
  });

  test("a process ends by itself with a model still loaded", () => {
    const script = `
      const { load } = await import(${JSON.stringify(new URL("../dist/index.js", import.meta.url))});
      const model = await load(${JSON.stringify(path("llama"))});
      console.log((await model.encode("a")).join());`;
    assert.equal(
      String(execFileSync(process.execPath, ["--input-type=module", "-e", script], { timeout: 120_000 })),
      "101\n",
    );
  });
});

describe("a model", () => {
  let model;
  before(async () => (model = await load(path("llama"))));
  after(() => model.unload());
  const { prompt_ids, greedy_ids, last_logits } = expected("llama");
  const prompt = { tokenIds: prompt_ids };
  const firstLogprob = logSoftmax(last_logits)[greedy_ids[0]];
  const options = { ...GREEDY, maxTokens: 8 };
  const messages = [{ role: "user", content: "Grüß dich" }];

  test("every way to generate gives the same reply", async () => {
    const tokens = greedy_ids.slice(0, 8);
    const [heard, events] = [[], await collect(model.stream(prompt, options))];
    const { type, result } = events.pop();
    assert.deepEqual([type, result.tokens, result.finishReason], ["done", tokens, "length"]);
    assert.deepEqual(
      events.map((event) => event.tokenId),
      tokens,
    );
    assert.equal(events.map((event) => event.token).join(""), result.text);
    assert.equal(result.usage.totalTokens, prompt_ids.length + 8);
    assert.equal((await collect(model.generate(prompt, options))).join(""), result.text);
    assert.equal(await model.generateText(prompt, { ...options, onToken: (id) => heard.push(id) }), result.text);
    assert.deepEqual(heard, tokens);
    assert.deepEqual(await collect(model.generateTokens({ tokenIds: Uint32Array.from(prompt_ids) }, options)), tokens);
    assert.deepEqual([model.getStats().prefillTokens, model.getStats().decodeTokens], [prompt_ids.length, 8]);

    const { content, usage } = await model.chatText(messages, options);
    assert.equal((await collect(model.chat(messages, options))).join(""), content);
    assert.equal(await model.generateText("Grüß dich", options), content);
    assert.equal(await model.generateText(new Proxy({ messages }, {}), options), content);
    assert.equal(await model.countTokens(messages), usage.promptTokens);
  });

  test("prompts go through the template unless told not to", async () => {
    const text = async (...request) => model.decode((await model.prefillWithLogits(...request)).tokens);
    assert.equal(await text(messages), "<|start|><|role|>user: Grüß dich<|end|><|role|>assistant:");
    assert.equal(await text("Hi", { useChatTemplate: false }), "<|start|>Hi");
    assert.equal(
      await text("Hi", {
        chatTemplate: "{{ tools[0].name }} {{ enable_thinking }}",
        tools: [{ name: "f" }],
        think: true,
      }),
      "f True",
    );
    // Byte b is token 4 + b, and half a surrogate pair is U+FFFD.
    assert.deepEqual(
      await model.encode("\ud83d"),
      [0xef, 0xbf, 0xbd].map((byte) => 4 + byte),
    );
    assert.equal(model.contextLength, 512);
  });

  test("sampling options take effect", async () => {
    const ids = async (more) => (await model.generateTokenIds(prompt, { ...options, ...more })).tokenIds;
    const { result } = (await collect(model.stream(prompt, { ...options, temperature: 2 }))).pop();
    assert.deepEqual(await ids({ temperature: 2, seed: result.seed }), result.tokens);
    for (const filter of [{ topK: 1 }, { topP: 0 }, { minP: 1 }]) {
      assert.deepEqual(await ids({ temperature: 5, ...filter }), greedy_ids.slice(0, 8));
    }
    assert.notEqual((await ids({ logitBias: { [greedy_ids[0]]: -Infinity } }))[0], greedy_ids[0]);
    assert.deepEqual(await ids({ stopTokenIds: [greedy_ids[0]] }), [greedy_ids[0]]);

    const logitBias = { [4 + "a".charCodeAt(0)]: 100 };
    assert.equal(await model.generateText(prompt, { ...options, logitBias }), "aaaaaaaa");
    assert.equal(await model.generateText(prompt, { ...options, logitBias, stopSequences: ["aaa"] }), "");
    for (const penalty of ["presencePenalty", "frequencyPenalty"]) {
      assert.equal((await ids({ logitBias, [penalty]: 200 })).filter((id) => id in logitBias).length, 1);
    }

    const [{ logprobs }] = await collect(model.stream(prompt, { ...options, logprobs: 2 }));
    assert.ok(Math.abs(logprobs.logprob - firstLogprob) < 0.05);
    assert.deepEqual([logprobs.top.length, logprobs.top[0].tokenId], [2, greedy_ids[0]]);
  });

  test("tokenize gives a prompt's text and ids, with the template's variables", async () => {
    const { text, tokenIds } = await model.tokenize("Hi", { chatTemplate: "{{ a.b }}!", variables: { a: { b: "x" } } });
    assert.deepEqual([text, tokenIds], ["x!", [..."x!"].map((letter) => 4 + letter.charCodeAt(0))]);
    await assert.rejects(model.tokenize("Hi", { variables: [] }), coded("invalid-input", /variables.*an object/));
  });

  test("a result has the log-probabilities, and the stop sequence that was met", async () => {
    const { logprobs, stop } = await model.chatText(prompt, { ...options, logprobs: 1 });
    assert.deepEqual([logprobs.length, logprobs[0].top[0].tokenId, stop], [8, greedy_ids[0], null]);
    assert.ok(Math.abs(logprobs[0].logprob - firstLogprob) < 0.05);
    const stopping = { logitBias: { [4 + "a".charCodeAt(0)]: 100 }, stopSequences: ["b", "aa"] };
    assert.equal((await model.chatText(prompt, { ...options, ...stopping })).stop, "aa");
  });

  test("score gives each token's log-probability", async () => {
    const scores = await model.score([...prompt_ids, greedy_ids[0]]);
    assert.equal(scores.length, prompt_ids.length);
    assert.ok(Math.abs(scores.at(-1) - firstLogprob) < 0.05);
    await assert.rejects(model.score([1, 317]), coded("invalid-input", /317/));
    await assert.rejects(model.score([1, 5], { window: 8 }), coded("invalid-input", /no option "window"/));
    await assert.rejects(model.score(prompt_ids, { signal: AbortSignal.abort() }), coded("aborted"));
  });

  test("after clearCache a prompt is computed whole", async () => {
    const cached = async () => (await model.chatText(prompt, { maxTokens: 1 })).usage.cachedTokens;
    await cached();
    assert.ok((await cached()) > 0);
    await model.clearCache();
    assert.equal(await cached(), 0);
  });

  test("an abort ends a reply at the token that the caller saw", async () => {
    const controller = new AbortController();
    const events = [];
    for await (const event of model.stream(prompt, { ...GREEDY, signal: controller.signal })) {
      if (events.push(event) === 3) controller.abort();
    }
    const { result } = events.pop();
    assert.deepEqual([events.length, result.tokens, result.finishReason], [3, greedy_ids.slice(0, 3), "aborted"]);
    assert.equal(await model.generateText(prompt, { signal: AbortSignal.abort() }), "");
    await assert.rejects(model.prefillWithLogits(prompt, { signal: AbortSignal.abort() }), coded("aborted"));
  });

  test("calls may overlap, and one that is left early disturbs none", async () => {
    const left = model.generateTokens("Something else", GREEDY);
    await left.next();
    const replies = [1, 2, 3].map(() => model.generateTokenIds(prompt, options));
    const [{ logits }] = await Promise.all([model.prefillWithLogits(prompt), left.return()]);
    for (const { tokenIds } of await Promise.all(replies)) assertAgrees("llama", { logits, tokenIds });
  });

  test("bad requests are refused by name, and the model lives on", async () => {
    const circular = [{ role: "user" }];
    circular[0].content = circular;
    for (const [prompt, options, code, message] of [
      [{ tokenIds: [1, 317] }, {}, "invalid-input", /317/],
      [{ tokenIds: [1, -1] }, {}, "invalid-input", /tokenIds\[1\] is -1/],
      [{ tokenIds: [] }, {}, "invalid-input", /empty/],
      [{ tokenIds: Array(513).fill(5) }, {}, "context-length", /513/],
      ["a".repeat(5e6), {}, "context-length", /characters/],
      [undefined, {}, "invalid-input", /prompt is null/],
      [[{ content: "Hi" }], {}, "invalid-input", /prompt\[0\].*role/],
      [circular, {}, "invalid-input", /plain data/],
      ["Hi", { max_tokens: 3 }, "invalid-input", /no option "max_tokens"/],
      ["Hi", { onBatch() {} }, "invalid-input", /no option "onBatch"/],
      ["Hi", { temperature: NaN }, "invalid-input", /temperature/],
      ["Hi", { topP: 2 }, "invalid-input", /top-p/],
      ["Hi", { seed: -1 }, "invalid-input", /seed is -1/],
      ["Hi", { stopSequences: "\n" }, "invalid-input", /stopSequences.*a list/],
      ["Hi", { draft: true }, "invalid-input", /draft is true.*"lookup" or "model"/],
      ["Hi", { draft: "model" }, "invalid-input", /loadDraft/],
      ["Hi", { adapter: "pirate" }, "invalid-input", /no adapter.*pirate/],
      ["Hi", { adapter: { name: "pirate", weight: 2 } }, "invalid-input", /name, scale/],
      ["Hi", { after: {} }, "invalid-input", /not a snapshot/],
      ["Hi", { signal: true }, "invalid-input", /AbortSignal/],
    ]) {
      await assert.rejects(model.generateText(prompt, options), coded(code, message));
      const [{ type, error }, ...more] = await collect(model.stream(prompt, options));
      assert.deepEqual([type, error.code, more], ["error", code, []]);
    }
    await assert.rejects(model.encode(5), coded("invalid-input"));
    await assert.rejects(model.decode([1e6]), coded("invalid-input"));
    assert.deepEqual((await model.generateTokenIds(prompt, options)).tokenIds, greedy_ids.slice(0, 8));
  });
});

for (const worker of [true, false]) {
  test(`unloading fails pending and later calls, with worker: ${worker}`, async () => {
    const model = await load(path("llama"), { worker });
    const stream = model.generateTokens("Hi", { ...GREEDY, ignoreEos: true, maxTokens: 490 });
    await stream.next();
    // Tokens that have already arrived are still given.
    const drain = async () => (await stream.next()).done || drain();
    const pending = [model.generateText("Hi", GREEDY), drain()].map((call) => assert.rejects(call, coded("unloaded")));
    await Promise.all([model.unload(), model.unload(), ...pending]);
    await assert.rejects(model.encode("Hi"), coded("unloaded"));
  });
}
