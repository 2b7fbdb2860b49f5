// Shows what loading and generating cost a page in Chromium: the longest task on its own thread, and the wasm memory.
//
// usage: tsx bench/page.ts gpu|cpu MODEL.gguf [NEW_TOKENS]

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { chromium } from "playwright-core";
import { ISOLATED, launchOptions, serve } from "../test/support/browser.js";

const [device, path, newTokens = "64"] = process.argv.slice(2);
if (!path || (device !== "gpu" && device !== "cpu")) throw new Error("usage: page.ts gpu|cpu MODEL.gguf [NEW_TOKENS]");

// As text, because tsx would add helpers to a function that the page does not have.
const script = `(async () => {
  const tasks = [];
  new PerformanceObserver((list) => tasks.push(...list.getEntries())).observe({ type: "longtask" });
  const { load } = await import("/dist/index.js");
  const started = performance.now();
  const model = await load(${JSON.stringify(`/models/${basename(path)}`)}, { device: "${device}" });
  const loadSeconds = (performance.now() - started) / 1000;
  const maxTokens = ${Number(newTokens)};
  if (maxTokens) await model.generateText({ tokenIds: [1] }, { maxTokens, ignoreEos: true });
  await new Promise((resolve) => setTimeout(resolve, 100));
  const { weightBytes, wasmBytes } = model.getStats().memory;
  return {
    device: model.device.name,
    storage: model.storage,
    loadSeconds,
    weightMB: weightBytes / 1e6,
    wasmMB: wasmBytes / 1e6,
    tasksOver50ms: tasks.map((task) => task.duration),
  };
})()`;

const server = await serve(
  { "/dist/": join(import.meta.dirname, "../dist"), "/models/": dirname(resolve(path)) },
  ISOLATED,
);
// Without a profile, Chromium keeps its storage in memory.
const profile = mkdtempSync(join(tmpdir(), "blueshift-"));
const browser = await chromium.launchPersistentContext(profile, launchOptions({ webgpu: true }));
try {
  const page = await browser.newPage();
  await page.goto(server.url);
  console.log(await page.evaluate(script));
} finally {
  await browser.close();
  server.close();
  rmSync(profile, { recursive: true });
}
