// Runs tiny checkpoints through the core as WebAssembly, and compares with what transformers computes from them.
//
// usage: node check.mjs MODULE.wasm CASES
// CASES is a folder that the test kit's `write_cases` example has filled.

import assert from "node:assert/strict";
import { randomFillSync } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

const [modulePath, cases] = process.argv.slice(2);
const module = new WebAssembly.Module(readFileSync(modulePath));

/** Runs a fresh instance over a map from file names to bytes, and gives its response. */
function run(files) {
  let response;
  const bytes = (pointer, length) => new Uint8Array(instance.exports.memory.buffer, pointer, length);
  const text = (pointer, length) => new TextDecoder().decode(bytes(pointer, length));
  const imports = {
    host: {
      now_ms: () => performance.now(),
      file_size: (name, nameLength) => files.get(text(name, nameLength))?.length ?? -1,
      read: (name, nameLength, offset, into, length) =>
        bytes(into, length).set(files.get(text(name, nameLength)).subarray(offset, offset + length)),
      respond: (json, length) => {
        response = JSON.parse(text(json, length));
        assert.equal(response.error, undefined);
      },
    },
  };
  // Dependencies declare wasm-bindgen imports. The one that is really called seeds their hash tables.
  for (const { module: space, name } of WebAssembly.Module.imports(module)) {
    (imports[space] ??= {})[name] ??= name.includes("getRandomValues")
      ? (into, length) => void randomFillSync(bytes(into, length))
      : () => assert.fail(`the core called ${name}`);
  }
  const instance = new WebAssembly.Instance(module, imports);
  instance.exports.run();
  return response;
}

function check(name, files, tolerance) {
  const expected = JSON.parse(readFileSync(new URL(`../testkit/data/${name}/expected.json`, import.meta.url)));
  const request = { prompt_ids: expected.prompt_ids, steps: expected.greedy_ids.length, turn: "Grüß dich" };
  const actual = run(new Map([...files, ["request.json", Buffer.from(JSON.stringify(request))]]));

  assert.equal(actual.logits.length, expected.last_logits.length);
  const differences = actual.logits.map((logit, id) => (logit ?? NaN) - expected.last_logits[id]);
  const error = Math.hypot(...differences) / Math.hypot(...expected.last_logits);
  assert.ok(error <= tolerance.logits, `the logits are off by ${error}`);
  const parted = expected.greedy_ids.findIndex((id, step) => id !== actual.greedy_ids[step]);
  assert.ok(parted < 0 || expected.greedy_margins[parted] < tolerance.lead, `the greedy tokens part at ${parted}`);
  assert.equal(actual.turn, "<|start|><|role|>user: Grüß dich<|end|><|role|>assistant:");
}

for (const name of ["gemma3", "lfm2"]) {
  test(`${name}, from safetensors`, () => {
    const files = readdirSync(join(cases, name)).map((file) => [file, readFileSync(join(cases, name, file))]);
    check(name, files, { logits: 0.03, lead: 0.15 });
  });
}

test("llama with every block type, from GGUF", () => {
  const files = [["model.gguf", readFileSync(join(cases, "llama-quantized.gguf"))]];
  check("llama-quantized", files, { logits: 0.08, lead: 0.5 });
});
