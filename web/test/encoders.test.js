// Embeddings, reranking and pictures, in Chromium on each device and in Node.

import assert from "node:assert/strict";
import { cp, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { listModels, load } from "../dist/index.js";
import { ISOLATED, launch, serve } from "./support/browser.js";
import "./support/cache.js";
import { watch } from "./support/demo.js";
import { replay } from "./support/encoders.js";
import { coded } from "./support/errors.js";
import { mockHub } from "./support/hub.js";
import { loadFor } from "./support/loading.js";
import { DIST, IS_FULL, published, relativeError, TARGET, tinyModels } from "./support/models.js";
import { assertReplayed, assertSeen, PICTURES, runsOf, scenesOf } from "./support/recordings.js";

const SLOW = { skip: !IS_FULL && "it is one of the full tests" };
const EMBEDDERS = [
  "embedding-gemma",
  "bert-reranker",
  "bert",
  "xlm-roberta",
  "qwen3-embedding",
  "xlm-roberta-reranker",
];

let plain, isolated, browser;
before(async () => {
  const folders = {
    ...{ "/dist/": DIST, "/models/": tinyModels(), "/pictures/": PICTURES, "/published/": join(TARGET, "published") },
    "/support/": join(import.meta.dirname, "support"),
  };
  [plain, isolated, browser] = await Promise.all([serve(folders), serve(folders, ISOLATED), launch({ webgpu: true })]);
});
after(() => Promise.all([plain, isolated, browser].map((thing) => thing.close())));

/** Gives `work` a model in a page, and the means of `encoders.js` with `load` and `file`, which fetches a picture. */
async function inPage(t, { model, server = plain, ...options }, work, argument) {
  const { page } = await watch(t, browser);
  await page.goto(server.url);
  const means = await page.evaluateHandle(async () => ({
    ...(await import("/support/encoders.js")),
    load: (await import("/dist/index.js")).load,
    file: async (name) => (await fetch(`/pictures/${name}`)).blob(),
  }));
  const loaded = await means.evaluateHandle(
    ({ load }, given) => load(...given),
    [model, { device: "cpu", ...options }],
  );
  return page.evaluate(work, [loaded, means, argument]).finally(() => page.close());
}

const replayed = (t, name, options) =>
  inPage(t, options, ([model, { replay }, runs]) => replay(model, runs), runsOf(name));

async function checkScenes(t, options, scenes) {
  const work = async ([model, { look, file }, scenes]) => {
    const outcomes = [];
    for (const scene of scenes) outcomes.push(await look(model, scene, await Promise.all(scene.pictures.map(file))));
    return outcomes;
  };
  const outcomes = await inPage(t, options, work, scenes);
  t.diagnostic(
    scenes.map((scene, at) => `${scene.pictures} ${assertSeen(scene, outcomes[at]).toExponential(1)}`).join("; "),
  );
}

test("tiny embedders and rerankers match on the CPU", async (t) => {
  for (const name of EMBEDDERS) assertReplayed(name, await replayed(t, name, { model: `/models/${name}` }));
});

test("they match on WebGPU", async (t) => {
  for (const name of EMBEDDERS.slice(0, IS_FULL ? undefined : 1)) {
    assertReplayed(name, await replayed(t, name, { model: `/models/${name}`, device: "gpu" }));
  }
});

test("threads serve an embedder, and a model with its tower", async (t) => {
  const options = { server: isolated, threads: 2 };
  assertReplayed("bert", await replayed(t, "bert", { model: "/models/bert", ...options }));
  await checkScenes(t, { model: "/models/qwen3-vl", ...options }, scenesOf("qwen3-vl"));
});

test("published models match", SLOW, async (t) => {
  for (const id of ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]) {
    await published(id);
    t.diagnostic(`${id}: ${assertReplayed(id, await replayed(t, id, { model: `/published/${id}` }), 0.01)}`);
  }
});

test("a sentence-transformers folder comes from the Hub whole, and stays so when it is quantised", async (t) => {
  const hub = await mockHub({ "test/gemma": join(tinyModels(), "embedding-gemma") });
  t.after(hub.close);
  for (const options of [{}, {}, { quantize: "f32" }]) {
    const model = await load("test/gemma", { hub: hub.url, ...options });
    assertReplayed("embedding-gemma", await replay(model, runsOf("embedding-gemma")).finally(model.unload));
  }
});

test("a text alone gives what it does in a batch, under Doppler's names", async (t) => {
  const [model, [{ texts, ids, results }]] = [await loadFor(t, "embedding-gemma"), runsOf("embedding-gemma")];
  const { embedding, ...rest } = await model.embed(texts[1]);
  assert.ok(embedding instanceof Float32Array && relativeError(embedding, results[1]) < 0.005);
  assert.deepEqual(rest, { tokens: ids[1], seqLen: ids[1].length, embeddingMode: "mean" });
  assert.deepEqual([model.info.purpose, model.info.dimensions], ["embedding", results[1].length]);
  assert.ok("query" in model.info.prompts);
  assert.deepEqual(await model.embedBatch([]), []);
});

test("mistakes with texts are refused by name, and leave the model usable", async (t) => {
  const model = await loadFor(t, "bert");
  for (const [call, code, message] of [
    [() => model.embed("rain ".repeat(200)), "context-length", /100/],
    [() => model.embed(), "invalid-input", /text is null/],
    [() => model.embedBatch("rain"), "invalid-input", /texts is "rain", and must be a list/],
    [() => model.embedBatch(["rain", 1]), "invalid-input", /texts\[1\]/],
    [() => model.embed("rain", { embeddingMode: "sum" }), "invalid-input", /"mean"/],
    [() => model.embed("rain", { size: 3 }), "invalid-input", /no option "size"/],
    [() => model.embed("rain", { onProgress() {} }), "invalid-input", /no option "onProgress"/],
    [() => model.embed("rain", { signal: AbortSignal.abort() }), "aborted", /aborted/],
    [() => model.rerank("rain", ["rain"]), "unsupported", /an embedding model/],
    [() => model.generateText("Hi"), "unsupported", /an embedding model/],
    [() => model.chat.completions.create({ messages: [{ role: "user", content: "Hi" }] }), "unsupported", /embed/],
  ]) {
    await assert.rejects(call, coded(code, message));
  }
  assertReplayed("bert", await replay(model, runsOf("bert")));
});

test("each kind of picture file is seen as transformers sees it, on the CPU", (t) =>
  checkScenes(t, { model: "/models/qwen35-vl" }, scenesOf("qwen35-vl")));

test("a GGUF model with its mmproj file sees on WebGPU", SLOW, (t) => {
  const options = { model: "/models/qwen3-vl.gguf", mmproj: "/models/mmproj-qwen3-vl.gguf", device: "gpu" };
  return checkScenes(t, options, scenesOf("qwen3-vl"));
});

test("WebP is turned in each of EXIF's eight ways", async (t) => {
  const work = async ([model, { file }]) => {
    const bytes = await (await file("mirrored.webp")).bytes();
    const entry = String.fromCharCode(...bytes).indexOf("\x01\x12\0\x03\0\0\0\x01\0");
    const oriented = (orientation) => bytes.with(entry + 9, orientation);
    const stored = await createImageBitmap(new Blob([oriented(1)]));
    const [{ width: w, height: h }, canvas] = [
      stored,
      new OffscreenCanvas(stored.width, stored.height).getContext("2d"),
    ];
    canvas.drawImage(stored, 0, 0);
    const pixels = new Uint32Array(canvas.getImageData(0, 0, w, h).data.buffer);
    const logits = async (picture) => [...(await model.prefillWithLogits("?", { images: [picture] })).logits];
    // Where the stored first row and first column are to be shown, in the standard's words.
    const sides = [
      "top left",
      "top right",
      "bottom right",
      "bottom left",
      "left top",
      "right top",
      "right bottom",
      "left bottom",
    ];
    const pairs = [];
    for (const [index, [row, column]] of sides.map((text) => text.split(" ")).entries()) {
      const [width, height] = index < 4 ? [w, h] : [h, w];
      const offset = (side, n) =>
        ({ top: n * width, bottom: (height - 1 - n) * width, left: n, right: width - 1 - n })[side];
      const upright = new Uint32Array(w * h);
      pixels.forEach((pixel, at) => (upright[offset(row, Math.floor(at / w)) + offset(column, at % w)] = pixel));
      pairs.push([
        await logits(oriented(index + 1)),
        await logits({ width, height, data: new Uint8Array(upright.buffer) }),
      ]);
    }
    return pairs;
  };
  const pairs = await inPage(t, { model: "/models/qwen3-vl" }, work);
  for (const [fromFile, fromPixels] of pairs) assert.deepEqual(fromFile, fromPixels);
  assert.equal(new Set(pairs.map(String)).size, 8);
});

test("every form of a picture, in every kind of call, is the same to the cache", async (t) => {
  const work = async ([model, { file }]) => {
    const blob = await file("large.png");
    const [bytes, bitmap] = [await blob.bytes(), await createImageBitmap(blob)];
    const url = `data:image/png;base64,${btoa(String.fromCharCode(...bytes))}`;
    const text = "What is this? ".repeat(8);
    const turn = (part) => [{ role: "user", content: [part, { type: "text", text }] }];
    const usage = async (prompt, images) => (await model.chatText(prompt, { images, maxTokens: 1 })).usage;
    const [sequence, messages] = [await model.createSequence(), turn({ type: "image_url", image_url: { url } })];
    const [first, other] = [await usage(text, [blob]), await usage(text, [await file("exact.png")])];
    const same = [await usage(turn({ type: "image", image: bytes })), await usage(messages)];
    same.push(await usage(turn({ type: "image" }), [bitmap]), await usage(text, [bytes.buffer]));
    const completion = (await model.chat.completions.create({ messages, max_tokens: 1 })).usage;
    const counts = [await model.countTokens(messages), (await sequence.prefill(text, { images: [url] })).seqLen];
    return { first, other, same, completion, counts };
  };
  const { first, other, same, completion, counts } = await inPage(t, { model: "/models/qwen3-vl" }, work);
  const { promptTokens } = first;
  assert.ok(other.cachedTokens < 16, `another picture has ${other.cachedTokens} cached tokens`);
  assert.deepEqual([...counts, completion.prompt_tokens], Array(3).fill(promptTokens));
  for (const cached of [...same.map((usage) => usage.cachedTokens), completion.prompt_tokens_details.cached_tokens]) {
    assert.ok(cached >= promptTokens - 64 && cached >= 64, `${cached} of ${promptTokens}`);
  }
});

test("bad pictures are refused with the reason", async (t) => {
  const work = async ([model, { file, refusalOf, load }]) => {
    const [png, jpeg] = [await (await file("large.png")).bytes(), await file("turned.jpg")];
    const blind = await load("/models/llama", { device: "cpu" });
    const ask = (picture, who = model) => refusalOf(who.generateText("?", { images: [picture], maxTokens: 1 }));
    const pictures = [png.with(16, 1), png.slice(0, 2000), jpeg.slice(0, 30), new Blob(["GIF89a and so on"])];
    const all = [...pictures, "/pictures/large.png", new Image(), { width: 2, height: 2, data: png }, png];
    return Promise.all([...all.map((picture) => ask(picture)), ask(new Blob(), blind)]);
  };
  const refusals = await inPage(t, { model: "/models/qwen3-vl" }, work);
  [
    /^invalid-input: the picture images\[0\] has 1677\d+ by \d+ pixels, and the limit is 67108864/,
    /^invalid-input: .* cannot be decoded/,
    /^invalid-input: .* is cut short/,
    /^invalid-input: .* is not PNG, JPEG or WebP/,
    /^invalid-input: .* nothing else is fetched/,
    /^invalid-input: .* use createImageBitmap/,
    /^invalid-input: .* 3 or 4 for each/,
    /^it succeeded/,
    /^unsupported: .*cannot see/,
  ].forEach((reason, at) => assert.match(refusals[at], reason));
});

test("Node takes pixels, says what to do with a file, and stores an mmproj file by itself", async (t) => {
  const folder = await mkdtemp(join(tmpdir(), "blueshift-seer-"));
  for (const name of ["qwen3-vl.gguf", "mmproj-qwen3-vl.gguf"]) await cp(join(tinyModels(), name), join(folder, name));
  const hub = await mockHub({ "test/all": folder });
  t.after(() => Promise.all([hub.close(), rm(folder, { recursive: true })]));
  const [id, mmproj] = ["test/all:qwen3-vl.gguf", "test/all:mmproj-qwen3-vl.gguf"];
  const model = await load(id, { hub: hub.url, mmproj, imageTokens: 16 });
  t.after(model.unload);
  assert.deepEqual((await listModels()).map(({ id }) => id).sort(), [mmproj, id]);

  const red = (...pixel) => ({
    width: 320,
    height: 320,
    data: Buffer.alloc(320 * 320 * pixel.length, Buffer.from(pixel)),
  });
  const read = (picture) => model.prefillWithLogits("?", { images: [picture] });
  const [rgb, rgba] = [await read(red(200, 9, 0)), await read(red(200, 9, 0, 255))];
  assert.deepEqual(rgb, rgba);
  assert.equal(rgb.seqLen - (await model.countTokens("?")), 16 + 2);
  await assert.rejects(
    read(Buffer.from("\x89PNG")),
    coded("unsupported", /only a browser decodes.*width, height, data/),
  );
  const alone = await loadFor(t, "qwen3-vl.gguf");
  await assert.rejects(alone.countTokens("?", { images: [red(0, 0, 0)] }), coded("unsupported", /give it its mmproj/));
});
