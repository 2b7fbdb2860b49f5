// Presets, probes, the profile and `verify`: in Node, in a tab on both devices, and in the demo's inspector.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { load, verify } from "../dist/index.js";
import { launch, serve } from "./support/browser.js";
import { startDemo } from "./support/demo.js";
import { loadFor, path } from "./support/loading.js";
import { DIST, expected, IS_FULL, logSoftmax, relativeError, ROOT, tinyModels } from "./support/models.js";

const samplesOf = (name) => JSON.parse(readFileSync(join(ROOT, "crates/testkit/data", name, "stages.json"))).samples;
const SHORT = { runtime: { inference: { batching: { maxTokens: 3 }, sampling: { temperature: 0 } } } };

let folder, host, browser;
before(async () => {
  folder = await mkdtemp(join(tmpdir(), "blueshift-presets-"));
  await writeFile(join(folder, "short.json"), `\ufeff${JSON.stringify(SHORT, null, 2).replaceAll("\n", "\r\n")}`);
  await writeFile(join(folder, "own.json"), JSON.stringify({ extends: ["modes/production", "./short"] }));
  host = await serve(
    { "/dist/": DIST, "/models/": tinyModels(), "/presets/": folder },
    { "access-control-allow-origin": "*" },
  );
  browser = await launch({ webgpu: true });
});
after(() => Promise.all([browser.close(), host.close(), rm(folder, { recursive: true })]));

test("a preset is a name, a path, a URL or an object, and a call wins over it", async () => {
  const { prompt_ids: tokenIds, greedy_ids } = expected("llama");
  for (const preset of [
    join(folder, "own.json"),
    new URL(`${host.url}/presets/own`),
    { ...SHORT, extends: "production" },
  ]) {
    const model = await load(path("llama"), { preset });
    assert.deepEqual((await model.generateTokenIds({ tokenIds })).tokenIds, greedy_ids.slice(0, 3));
    assert.deepEqual((await model.generateTokenIds({ tokenIds }, { maxTokens: 5 })).tokenIds, greedy_ids.slice(0, 5));
    assert.equal(model.preset.find(({ key }) => key.endsWith("topK")).source, "default");
    await model.unload();
  }
  const refusal = (message) => ({ code: "invalid-input", message });
  await assert.rejects(load(path("llama"), { preset: "modes/debgu" }), refusal(/modes\/debgu/));
  await assert.rejects(load(path("llama"), { preset: { runtime: { inferense: {} } } }), refusal(/"inference"/));
});

test("a misspelt stage or option of a probe is refused", async (t) => {
  const model = await load(path("llama"));
  t.after(model.unload);
  await assert.rejects(model.chatText("Hi", { probes: [{ stage: "atn_out" }] }), {
    message: /did you mean "attn_out"/,
  });
  await assert.rejects(model.chatText("Hi", { probes: [{ stage: "attn_out", dim: [0] }] }), { message: /"dim"/ });
});

test("verify checks a model, or every kernel", async () => {
  for (const source of [path("qwen35"), undefined]) {
    const { ok, firstFailure, checks, report } = await verify(source);
    assert.deepEqual([ok, firstFailure], [true, null]);
    assert.ok(checks.some(({ kernel }) => kernel === "delta") && /Result +ok/.test(report), report);
  }
});

test("verify measures a model against another version of it", async (t) => {
  const [text, against] = ["The ferry leaves", path("llama")];
  const models = [await loadFor(t, "llama"), await loadFor(t, "llama", { quantize: "q4_0" })];
  const { tokens } = await models[0].prefillWithLogits(text, { useChatTemplate: false });
  let [error, divergence] = [0, 0];
  for (let end = 1; end <= tokens.length; end++) {
    const read = async (model) => (await model.prefillWithLogits({ tokenIds: tokens.slice(0, end) })).logits;
    const [reference, rounded] = await Promise.all(models.map(read));
    const [p, q] = [reference, rounded].map(logSoftmax);
    error += relativeError(rounded, reference) / tokens.length;
    divergence += p.reduce((sum, own, id) => sum + Math.exp(own) * (own - q[id]), 0) / tokens.length;
  }
  const found = await verify(against, { against, text, quantize: "q4_0" });
  assert.deepEqual([found.tokens, found.layerErrors.length], [tokens.length, models[0].info.layers]);
  assert.ok(Math.abs(found.logitError / error - 1) < 0.1, `${found.logitError}, not ${error}`);
  assert.ok(Math.abs(found.klDivergence / divergence - 1) < 0.2, `${found.klDivergence}, not ${divergence}`);

  const same = await verify(against, { against });
  assert.deepEqual([same.tokens, same.maxKlDivergence, same.topTokenAgreement], [128, 0, 1]);
  await assert.rejects(verify(path("mamba"), { against }), { code: "invalid-input", message: /two versions of one/ });
});

test("a comparison with no model, no reference or no text is refused", async () => {
  const [against, refusal] = [path("llama"), (message) => ({ code: "invalid-input", message })];
  await assert.rejects(verify(null, { against }), refusal(/a model is a Hub id/));
  await assert.rejects(verify(against, { text: "Hi" }), refusal(/needs the option against/));
  await assert.rejects(verify(against, { against, text: 5 }), refusal(/text is 5/));
});

for (const [name, device] of [
  ["gemma3", "cpu"],
  ["qwen35", "gpu"],
]) {
  test(`in a tab on the ${device}, ${name}'s stages are those of transformers, and it is profiled`, async (t) => {
    const page = await browser.newPage();
    const lines = [];
    page.on("console", (message) => lines.push(message.text()));
    t.after(() => page.close());
    await page.goto(host.url);
    const [samples, { prompt_ids: tokenIds, greedy_ids }] = [samplesOf(name), expected(name)];
    const stages = [...new Set(samples.map(({ stage }) => stage))];
    // On the GPU, that compiles every kernel a second time.
    const verifies = IS_FULL || device === "cpu";
    const { tokens, probes, profile, verification } = await page.evaluate(
      async ({ name, device, stages, tokenIds, verifies }) => {
        const { load, verify } = await import("/dist/index.js");
        const options = { device, storage: "memory" };
        const model = await load(`/models/${name}/`, { ...options, keepFiles: true, preset: "/presets/short" });
        const probes = stages.map((stage) => ({ stage, tokens: [0, 70, -1] }));
        const result = await model.chatText({ tokenIds }, { probes, profile: true, trace: { categories: ["sample"] } });
        await model.unload();
        const plain = result.probes.map((reading) => ({ ...reading, values: [...reading.values] }));
        return { ...result, probes: plain, verification: verifies && (await verify(`/models/${name}/`, options)) };
      },
      { name, device, stages, tokenIds, verifies },
    );
    assert.deepEqual(tokens, greedy_ids.slice(0, 3));
    for (const { stage, layer, position, stride, rms, values } of samples) {
      const reading = probes.find((own) => own.stage === stage && own.layer === layer && own.position === position);
      const squares = values.reduce((sum, value, i) => sum + (value - reading.values[i * stride]) ** 2, 0);
      assert.ok(Math.sqrt(squares / values.length) <= 0.02 * rms, `${stage} of layer ${layer} at ${position}`);
    }
    assert.ok(profile.kernels.some(({ name, phase, why }) => phase === "decode" && /^lm_head/.test(name) && why));
    assert.ok(
      profile.layers.some(({ totalMs }) => totalMs > 0) && JSON.parse(profile.traceJson).traceEvents.length > 50,
    );
    assert.ok(lines.includes(`[sample] step=2 id=${greedy_ids[2]}`), lines.join("\n"));
    if (verifies) assert.ok(verification.ok && verification.report.includes("Chrome"), verification.report);
  });
}

test("the demo's inspector shows a reply, its activations, its profile and the self-check", async (t) => {
  const demo = await startDemo(DIST);
  const { page, load, button, field } = await demo.visit(t, { model: `${host.url}/models/llama.gguf`, device: "cpu" });
  t.after(demo.close);
  await button("Inspect").click();
  await button("Check this device").click();
  await page.locator("#self-check-result").getByText("This device computes the right thing").waitFor();
  await button("Models").click();
  await load();

  await button("Inspect").click();
  await field("Tokens").fill("4");
  await button("Inspect a reply").click();
  const tokens = page.locator("#reply-tokens button");
  await tokens.last().click();
  const alternatives = await page.getByRole("list", { name: "Likeliest tokens" }).getByRole("listitem").allInnerTexts();
  assert.deepEqual([await tokens.count(), alternatives.length], [4, 5]);
  assert.ok(alternatives[0].endsWith(await tokens.last().getAttribute("title")));
  await page.locator("#heat").hover({ position: { x: 1, y: 220 } });
  await page.getByText("Layer 2, token 0 of the prompt: root mean square").waitFor();
  const [prefill, decode] = await page.locator("#profile-chart ol").allInnerTexts();
  assert.match(prefill, /_proj: tiles/);
  assert.match(decode, /_proj: stream/);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Save a trace").click()]);
  assert.ok(JSON.parse(readFileSync(await download.path())).traceEvents.length > 50);
  await button("Back to the chat").click();
  await button("Send").waitFor();
});
