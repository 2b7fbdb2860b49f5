// The package as npm packs it, in each of the ways that people deploy it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import * as vite from "vite";
import { ISOLATED, launch, serve } from "./support/browser.js";
import { assertAgrees, DIST, expected, tinyModels } from "./support/models.js";

const project = mkdtempSync(join(tmpdir(), "blueshift-"));
const installed = join(project, "node_modules/blueshift-llm");
const inProject = (program, ...args) => String(execFileSync(program, args, { cwd: project }));
let browser;

/** Writes a page whose script imports the package from `specifier`, and runs a model that lies beside it. */
function writePage(folder, specifier, models = folder) {
  mkdirSync(folder, { recursive: true });
  cpSync(join(tinyModels(), "lfm2.gguf"), join(models, "lfm2.gguf"));
  writeFileSync(join(folder, "index.html"), '<!doctype html><script type="module" src="./main.js"></script>');
  writeFileSync(
    join(folder, "main.js"),
    `import { load } from ${JSON.stringify(specifier)};
    const prompt = { tokenIds: ${JSON.stringify(expected("lfm2").prompt_ids)} };
    globalThis.outcome = load("./lfm2.gguf", { threads: 2 }).then(async (model) => ({
      threads: model.device.threads,
      digits: await model.generateText("Hi", { constraint: { regex: "[0-9]{3}" } }),
      logits: [...(await model.prefillWithLogits(prompt)).logits],
      ...(await model.generateTokenIds(prompt, { temperature: 0, ignoreEos: true, maxTokens: 4 })),
    }));`,
  );
  return folder;
}

/** Gives the number of threads that the page got, and the origins that it and its workers asked for anything. */
async function visit(url) {
  const [page, origins] = [await browser.newPage(), new Set()];
  page.context().on("request", (request) => origins.add(new URL(request.url()).origin));
  await page.goto(url);
  await page.waitForFunction(() => "outcome" in globalThis);
  const outcome = await page.evaluate(() => globalThis.outcome);
  await page.close();
  assertAgrees("lfm2", outcome);
  assert.match(outcome.digits, /^\d{3}$/);
  return { threads: outcome.threads, origins: [...origins] };
}

before(async () => {
  writeFileSync(join(project, "package.json"), '{ "private": true, "type": "module" }');
  const [{ filename }] = JSON.parse(inProject("npm", "pack", "--json", "--silent", join(DIST, "..")));
  inProject("npm", "install", "--offline", "--no-audit", "--no-fund", `./${filename}`);
  browser = await launch();
});
after(() => browser.close().then(() => rmSync(project, { recursive: true })));

test("in Node", () => {
  const script = `
    import { load } from "blueshift-llm";
    const model = await load(${JSON.stringify(join(tinyModels(), "lfm2.gguf"))});
    const prompt = { tokenIds: ${JSON.stringify(expected("lfm2").prompt_ids)} };
    const { tokenIds } = await model.generateTokenIds(prompt, { temperature: 0, ignoreEos: true, maxTokens: 4 });
    console.log(JSON.stringify({ tokenIds, logits: [...(await model.prefillWithLogits(prompt)).logits] }));`;
  assertAgrees("lfm2", JSON.parse(inProject(process.execPath, "--input-type=module", "-e", script)));
});

test("it has its README and both licences", () => {
  for (const [name, words] of [
    ["README.md", /npm install blueshift-llm/],
    ["dist/LICENSE-MIT", /Permission is hereby granted/],
    ["dist/LICENSE-APACHE", /Apache License/],
  ]) {
    assert.match(readFileSync(join(installed, name), "utf8"), words);
  }
});

test("under Vite, in development and as built", async (t) => {
  writePage(project, "blueshift-llm", join(project, "public"));
  const config = { root: project, base: "./", logLevel: "warn", configFile: false };
  const development = await vite.createServer({ ...config, server: { host: "127.0.0.1", headers: ISOLATED } });
  t.after(() => development.close());
  assert.equal((await visit((await development.listen()).resolvedUrls.local[0])).threads, 2);

  await vite.build(config);
  const server = await serve({ "/app/": join(project, "dist") });
  t.after(server.close);
  assert.deepEqual(await visit(`${server.url}/app/`), { threads: 1, origins: [server.url] });
});

for (const [headers, threads] of [
  [{}, 1],
  [ISOLATED, 2],
]) {
  test(`from another origin, with ${threads} thread(s)`, async (t) => {
    const cdn = await serve({ "/": installed }, { "access-control-allow-origin": "*" });
    const site = await serve({ "/": writePage(join(project, "cdn"), `${cdn.url}/dist/index.js`) }, headers);
    t.after(() => [cdn, site].forEach((server) => server.close()));
    assert.equal((await visit(site.url)).threads, threads);
  });

  test(`under a strict Content Security Policy, with ${threads} thread(s), no request leaves the origin`, async (t) => {
    const folders = { "/lib/": installed, "/": writePage(join(project, "strict"), "./lib/dist/index.js") };
    const site = await serve(folders, {
      ...headers,
      "content-security-policy": "script-src 'self' 'wasm-unsafe-eval'",
    });
    t.after(site.close);
    assert.deepEqual(await visit(site.url), { threads, origins: [site.url] });
  });
}

test("importing it on a server touches no global", () => {
  const script = `
    const touched = [];
    for (const name of ["window", "self", "document", "navigator", "location", "Worker", "WebAssembly", "fetch", "indexedDB"]) {
      Object.defineProperty(globalThis, name, { get: () => void touched.push(name), configurable: true });
    }
    const before = Object.getOwnPropertyNames(globalThis);
    const exported = Object.keys(await import("blueshift-llm"));
    const added = Object.getOwnPropertyNames(globalThis).filter((name) => !before.includes(name));
    console.log(JSON.stringify({ touched, added, exported }));`;
  assert.deepEqual(JSON.parse(inProject(process.execPath, "--input-type=module", "-e", script)), {
    touched: [],
    added: [],
    exported: [
      "BlueshiftError",
      "inspect",
      "listModels",
      "listSnapshots",
      "load",
      "pullModel",
      "removeModel",
      "removeSnapshot",
      "storageUsage",
      "verify",
    ],
  });
});

test("its types stand alone", () => {
  writeFileSync(
    join(project, "use.ts"),
    `import { load, verify, type Model } from "blueshift-llm";
    const model: Model = await load("owner/name", { onProgress: (phase, progress) => phase.length + progress });
    for await (const piece of model.generate([{ role: "user", content: "Hi" }])) piece.trim();
    using sequence = await model.createSequence();
    await model.generateText("Hi", { after: await sequence.snapshot(), adapter: { name: "a" }, draft: "lookup" });
    const messages = [{ role: "user", content: "Hi" }];
    const { choices } = await model.chat.completions.create({ messages, response_format: { type: "json_object" } });
    const chunks = await model.chat.completions.create({ messages: [...messages, choices[0].message], stream: true });
    for await (const chunk of chunks) chunk.choices[0].delta.content?.trim();
    (await verify("owner/name", { against: "owner/name", quantize: "q4_0" })).klDivergence.toFixed();
    (await verify("owner/name", { device: "cpu" })).report.trim();
    // @ts-expect-error
    await load("owner/name", { device: "tpu" });`,
  );
  const tsc = fileURLToPath(import.meta.resolve("typescript/bin/tsc"));
  assert.equal(inProject(process.execPath, tsc, "--noEmit", "--strict", "--module", "nodenext", "use.ts"), "");
});
