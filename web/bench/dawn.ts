// Times the package on a real GPU through Dawn, which is Chromium's WebGPU, beside the native build. It also compares
// the package's logits with those of the scalar oracle.
//
// usage: tsx bench/dawn.ts [--blueshift BINARY] [--repeats N] MODEL...

import { execFileSync } from "node:child_process";
import { basename, resolve } from "node:path";
import { parseArgs } from "node:util";
import { create, globals } from "webgpu";
import type { Model, Stats } from "blueshift-llm";

const [PROMPT_TOKENS, NEW_TOKENS] = [512, 128];
/** One prompt for the decode kernels, and one for the tiled ones. */
const ORACLE_TOKENS = [3, 17];

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    blueshift: { type: "string", default: resolve(import.meta.dirname, "../../target/release/blueshift") },
    repeats: { type: "string", default: "7" },
  },
});
const { load } = (await import(import.meta.resolve("../dist/index.js"))) as typeof import("blueshift-llm");
Object.assign(globalThis, globals);
const gpu = create([]);

function native<T>(args: string[], env = {}): T {
  const options = { env: { ...process.env, ...env }, maxBuffer: 2 ** 26 };
  return JSON.parse(String(execFileSync(values.blueshift, [...args, "--json"], options))) as T;
}

const randomIds = (length: number): number[] => Array.from({ length }, () => 1 + Math.floor(Math.random() * 300));

/** The median, after a run that warms up. Fresh ids keep the cache out of it. */
async function time(
  model: Model,
  promptTokens: number,
  maxTokens: number,
  figure: (stats: Stats) => number,
): Promise<number> {
  const figures = [];
  for (let run = 0; run <= Number(values.repeats); run++) {
    const options = { maxTokens, temperature: 0, ignoreEos: true };
    figures.push(figure((await model.generateTokenIds({ tokenIds: randomIds(promptTokens) }, options)).stats));
  }
  const sorted = figures.slice(1).sort((a, b) => a - b);
  return sorted[sorted.length >> 1] ?? NaN;
}

async function errorAgainstOracle(model: Model, path: string, tokenIds: number[]): Promise<number> {
  const args = ["logits", path, "--device=cpu", `--prompt-ids=${tokenIds.join()}`];
  const expected = native<{ logits: number[] }>(args, { BLUESHIFT_ISA: "scalar" }).logits;
  const { logits } = await model.prefillWithLogits({ tokenIds });
  const norm = (values: number[]): number => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  return norm(expected.map((value, id) => logits[id]! - value)) / norm(expected);
}

console.log("| Model | Decode | Native | Prefill | Native | Load | Wasm memory | Error against the oracle |");
console.log("|---|---:|---:|---:|---:|---:|---:|---:|");
for (const path of positionals.map((path) => resolve(path))) {
  const started = performance.now();
  const model = await load(path, { gpu, device: "gpu" });
  const loadS = (performance.now() - started) / 1000;
  const decode = await time(model, 1, NEW_TOKENS + 1, (stats) => stats.tokensPerSecond);
  const prefill = await time(model, PROMPT_TOKENS, 1, (stats) => stats.prefillTokensPerSecond);
  const wasmMb = model.getStats().memory.wasmBytes / 1e6;
  const errors = [];
  for (const tokens of ORACLE_TOKENS) errors.push(await errorAgainstOracle(model, path, randomIds(tokens)));
  await model.unload();

  const own = native<{ decode_tokens_per_s: number; prefill_tokens_per_s: number }>([
    "bench",
    path,
    "--device=gpu",
    `--repeats=${values.repeats}`,
  ]);
  const speeds = [decode, own.decode_tokens_per_s, prefill, own.prefill_tokens_per_s].map((speed) =>
    Math.round(speed).toLocaleString("en"),
  );
  const rest = [`${loadS.toFixed(1)} s`, `${Math.round(wasmMb)} MB`, Math.max(...errors).toPrecision(2)];
  console.log(`| ${[basename(path), ...speeds, ...rest].join(" | ")} |`);
  console.error(`on ${model.device.name}`);
}
// Dawn keeps the process alive for as long as it exists.
process.exit();
