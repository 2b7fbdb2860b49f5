// Models to test with, and what transformers computes from them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, createWriteStream, existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";

export const ROOT = resolve(import.meta.dirname, "../../..");
export const TARGET = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target");

export const DIST = join(ROOT, "web/dist");
export const SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct";
/** Some of the tiny models, each as a folder and as a GGUF file. */
export const TINY = [
  "llama",
  "llama-odd",
  "llama-quantized",
  "gemma3",
  "gemma3-overflow",
  "lfm2",
  "lfm2-biased",
  "qwen35-moe",
  "gpt-oss",
  "deepseek-v3",
  "mamba",
  "gpt2",
].flatMap((name) => [name, `${name}.gguf`]);

/** Each of those once, as a folder and as a GGUF file in turn. */
export const EACH_TINY = TINY.filter((_, index) => index % 4 === 1 || index % 4 === 2);

/** Whether to run the slow repeats too. */
export const IS_FULL = process.env.BLUESHIFT_TEST_FULL === "1";

/** A folder that has each tiny model as `NAME/` and as `NAME.gguf`, some as `NAME-rdrr/`, and their `adapters/`. */
export function tinyModels() {
  const folder = join(TARGET, "cases");
  if (!existsSync(join(folder, "adapters"))) {
    const args = ["run", "--locked", "--quiet", "--example=write_cases", "--", folder];
    execFileSync("cargo", args, { cwd: ROOT, stdio: "inherit" });
  }
  return folder;
}

/** The folder `thinker`: the tiny Llama with a context of 4,096, and a template under which it begins by reasoning. */
export function thinker() {
  const folder = join(tinyModels(), "thinker");
  if (existsSync(folder)) return folder;
  cpSync(join(tinyModels(), "llama"), folder, { recursive: true });
  const edit = (name, change) => {
    const fields = JSON.parse(readFileSync(join(folder, name)));
    writeFileSync(join(folder, name), JSON.stringify({ ...fields, ...change(fields) }));
  };
  const opening = "{{ '<think>\\n' }}{% if enable_thinking is false %}{{ '\\n</think>\\n\\n' }}{% endif %}";
  edit("config.json", () => ({ max_position_embeddings: 4096 }));
  edit("tokenizer_config.json", (old) => ({ chat_template: old.chat_template.replace("assistant:", `$&${opening}`) }));
  return folder;
}

/** The path of `blueshift`. `cargo build` would compile most crates a second time, without the tests' features. */
export function binary() {
  if (process.env.BLUESHIFT_BINARY) return process.env.BLUESHIFT_BINARY;
  execFileSync("cargo", ["test", "--locked", "--quiet", "--no-run", "--test=cli"], { cwd: ROOT, stdio: "inherit" });
  return join(TARGET, "debug/blueshift");
}

/** The GGUF file that the command makes of a tiny model. */
export function converted(name, type) {
  const [source, out] = [name, `${name}-${type}.gguf`].map((file) => join(tinyModels(), file));
  if (!existsSync(out))
    execFileSync(binary(), ["convert", source, out, "--type", type], { stdio: ["ignore", "ignore", "inherit"] });
  return out;
}

/** A folder with SmolLM2, which is downloaded once. */
export const smollm2 = () => download(SMOLLM2, join(TARGET, "smollm2"), ["generation_config.json"]);

/** The same for an embedder or a reranker, within `published`. */
export function published(id) {
  const modules = ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"];
  return download(id, join(TARGET, "published", id), id.startsWith("cross-encoder/") ? [] : modules);
}

async function download(id, folder, more) {
  const texts = ["config", "special_tokens_map", "tokenizer", "tokenizer_config"];
  for (const name of [...texts.map((name) => `${name}.json`), ...more, "model.safetensors"]) {
    const [file, partial] = [join(folder, name), join(folder, `${name}.${process.pid}.partial`)];
    if (existsSync(file)) continue;
    const response = await fetch(`${process.env.HF_ENDPOINT ?? "https://huggingface.co"}/${id}/resolve/main/${name}`);
    assert.ok(response.ok, `the Hub answered ${response.status} for ${name}`);
    mkdirSync(dirname(file), { recursive: true });
    await pipeline(response.body, createWriteStream(partial));
    renameSync(partial, file);
  }
  return folder;
}

/** The recording for a tiny model, with or without `.gguf` or `-rdrr`, for `adapters/NAME`, or for `smollm2`. */
export function expected(name) {
  const file = /^(smollm2|adapters\/)/.test(name)
    ? `${name}.json`
    : `${name.replace(/(\.gguf|-rdrr)$/, "")}/expected.json`;
  return JSON.parse(readFileSync(join(ROOT, "crates/testkit/data", file)));
}

export function relativeError(actual, reference) {
  assert.equal(actual.length, reference.length);
  const norm = (values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  return norm(reference.map((value, index) => actual[index] - value)) / norm(reference);
}

export function logSoftmax(logits) {
  const mass = logits.reduce((sum, logit) => sum + Math.exp(logit), 0);
  return Array.from(logits, (logit) => logit - Math.log(mass));
}

/** What `assertAgrees` wants of a loaded model. */
export async function outputs(model, name, options) {
  const prompt = { tokenIds: expected(name).prompt_ids };
  const { logits } = await model.prefillWithLogits(prompt, options);
  const { tokenIds } = await model.generateTokenIds(prompt, {
    temperature: 0,
    ignoreEos: true,
    maxTokens: 6,
    ...options,
  });
  return { logits, tokenIds };
}

/** Holds a tiny model's logits and greedy tokens to the tolerances of ARCHITECTURE.md. */
export function assertAgrees(name, { logits, tokenIds }, isQuantized) {
  assertLogits(name, logits, "last_logits", isQuantized);
  assertGreedy(name, tokenIds, isQuantized);
}

export function assertLogits(name, logits, recorded = "last_logits", isQuantized = name.includes("quantized")) {
  const error = relativeError(logits, expected(name)[recorded]);
  assert.ok(error <= (isQuantized ? 0.08 : 0.03), `${name}: the logits are off by ${error}`);
}

export function assertGreedy(name, tokenIds, isQuantized = name.includes("quantized")) {
  const { greedy_ids, greedy_margins } = expected(name);
  assert.ok(tokenIds.length > 0);
  const parted = tokenIds.findIndex((id, step) => id !== greedy_ids[step]);
  const lead = isQuantized ? 0.5 : 0.15;
  assert.ok(parted < 0 || greedy_margins[parted] < lead, `${name}: the greedy tokens part at ${parted}`);
}
