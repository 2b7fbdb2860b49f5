// Times the package and wllama by turns in Chromium, on the CPU, and prints tokens a second as a Markdown table.
//
// Install the peer with `npm install --prefix FOLDER @wllama/wllama`, and write the models with
// `bench/make_model.py --vocabulary`. 0 threads stand for a page that is not cross-origin isolated, and so has one.

import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { chromium, type BrowserContext } from "playwright-core";
import { ISOLATED, launchOptions, serve } from "../test/support/browser.js";

const USAGE =
  "usage: tsx bench/chromium.ts --wllama FOLDER [--threads 0,1,2] [--prompt-tokens 128] [--new-tokens 64] " +
  "[--rounds 5] MODEL.gguf...";

type Speeds = Record<"prefill" | "decode", number>;
type Time = (promptTokens: number, newTokens: number) => Promise<Speeds>;

function fail(problem: string): never {
  console.error(`${problem}\n${USAGE}`);
  process.exit(2);
}

function count(text: string, least: number): number {
  return /^\d+$/.test(text) && Number(text) >= least ? Number(text) : fail(`${text} is no whole number from ${least}`);
}

const { values, positionals: models } = parseArgs({
  allowPositionals: true,
  options: {
    wllama: { type: "string" },
    threads: { type: "string", default: "0,1,2" },
    "prompt-tokens": { type: "string", default: "128" },
    "new-tokens": { type: "string", default: "64" },
    rounds: { type: "string", default: "5" },
  },
});
if (!values.wllama || !models.length) fail("name wllama's folder and a model");
const [promptTokens, newTokens] = [count(values["prompt-tokens"], 8), count(values["new-tokens"], 2)];
const [rounds, threadCounts] = [count(values.rounds, 1), values.threads.split(",").map((text) => count(text, 0))];
const folders = {
  "/bench/": import.meta.dirname,
  "/dist/": join(import.meta.dirname, "../dist"),
  "/wllama/": resolve(values.wllama, "node_modules/@wllama/wllama"),
};
for (const path of [...Object.values(folders), ...models]) if (!existsSync(path)) fail(`${path} does not exist`);

/** Loads a model in a page of its own. */
async function open(browser: BrowserContext, engine: string, model: URL, threads: number): Promise<Time> {
  const page = await browser.newPage();
  await page.goto(model.origin);
  const call = `engines.${engine}(${JSON.stringify(model)}, ${threads})`;
  const time = await page.evaluateHandle<Time>(`import("/bench/engines.js").then((engines) => ${call})`);
  return (...args) => time.evaluate((time, args) => time(...args), args);
}

/** Ours and theirs for each round. */
async function race(engines: Time[]): Promise<Speeds[][]> {
  const results = [];
  // The first round is not counted: it lets the browser optimise the code.
  for (let round = 0; round <= rounds; round++) {
    const speeds = [];
    for (const time of engines) speeds.push(await time(promptTokens, newTokens));
    results.push(speeds);
  }
  return results.slice(1);
}

async function measure(model: string, threads: number): Promise<Speeds[][]> {
  const server = await serve({ ...folders, "/models/": dirname(resolve(model)) }, threads ? ISOLATED : {});
  // Without a profile, Chromium keeps its storage in memory, and allows little of it.
  const profile = mkdtempSync(join(tmpdir(), "blueshift-"));
  const browser = await chromium.launchPersistentContext(profile, launchOptions());
  try {
    const url = new URL(`/models/${encodeURIComponent(basename(model))}`, server.url);
    const start = (engine: string): Promise<Time> => open(browser, engine, url, threads || 1);
    return await race([await start("blueshift"), await start("wllama")]);
  } finally {
    await browser.close();
    server.close();
    rmSync(profile, { recursive: true });
  }
}

const median = (figures: number[]): number => figures.sort((a, b) => a - b)[figures.length >> 1]!;

console.log("| Model | Threads | Decode | wllama | Ratio | Prefill | wllama | Ratio |");
console.log("|---|---|---:|---:|---:|---:|---:|---:|");
for (const model of models) {
  for (const threads of threadCounts) {
    const results = await measure(model, threads);
    const cells = (["decode", "prefill"] as const).flatMap((phase) => {
      const of = (engine: number): number => median(results.map((speeds) => speeds[engine]![phase]));
      return [of(0).toFixed(1), of(1).toFixed(1), (of(0) / of(1)).toFixed(2)];
    });
    console.log(`| ${[basename(model, ".gguf"), threads || "1, not isolated", ...cells].join(" | ")} |`);
  }
}
