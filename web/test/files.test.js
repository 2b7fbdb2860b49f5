// A model's files as people save them, and as a stranger might write them. In Node.

import assert from "node:assert/strict";
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { after, describe, test } from "node:test";
import { pathToFileURL } from "node:url";
import { load } from "../dist/index.js";
import { nameWithin } from "../src/sources/source.ts";
import { change, root } from "./support/cache.js";
import { coded } from "./support/errors.js";
import { mockHub } from "./support/hub.js";
import { loadFor, path } from "./support/loading.js";
import { assertAgrees, outputs } from "./support/models.js";

const hub = await mockHub({ "a/all": root });
after(() => hub.close());

const copy = (name, to) => (cpSync(path(name), join(root, to), { recursive: true }), join(root, to));
const urlOf = (file) => `${hub.url}/files/a/all/${pathToFileURL(file).href.slice(pathToFileURL(root).href.length + 1)}`;

async function assertLlama(source, options) {
  const model = await load(source, options);
  assertAgrees("llama", await outputs(model, "llama"));
  const { tokens } = await model.prefillWithLogits("Grüß dich");
  assert.equal(await model.decode(tokens), "<|start|><|role|>user: Grüß dich<|end|><|role|>assistant:");
  await model.unload();
}

describe("as people save them", () => {
  const resave = (folder, encoding, names = readdirSync(folder).filter((name) => name.endsWith(".json"))) => {
    const spread = (json) => JSON.stringify(JSON.parse(json), null, 1).replaceAll("\n", "\r\n");
    for (const name of names) change(join(folder, name), (json) => Buffer.from(`\ufeff${spread(json)}`, encoding));
    return folder;
  };

  test("with a byte-order mark and CRLF", async () => {
    const folder = resave(copy("llama", "marked"), "utf8");
    for (const source of [folder, urlOf(folder)]) await assertLlama(source);
  });

  test("in UTF-16, each is read as the clean file or refused for that", async () => {
    for (const name of readdirSync(path("llama")).filter((name) => name.endsWith(".json"))) {
      const folder = resave(copy("llama", `wide-${name.replace(".json", "")}`), "utf16le", [name]);
      await assertLlama(folder).catch(coded("invalid-model", new RegExp(`${name}.*UTF-`)));
    }
  });

  test("under a name with spaces, signs and other scripts", async () => {
    const folder = copy("llama", "моя 模型 #1 100%");
    const file = copy("llama.gguf", "моя 模型 #1 100%/é ?.gguf");
    const preset = join(folder, "réglages 1.json");
    writeFileSync(preset, JSON.stringify({ extends: "./база 2" }));
    writeFileSync(join(folder, "база 2.json"), Buffer.from("\ufeff{}", "utf16le"));
    await assertLlama(relative(".", folder), { preset });
    await assertLlama(pathToFileURL(folder), { preset: pathToFileURL(preset) });
    await assertLlama(urlOf(folder), { storage: "disk" });
    for (const source of [file, pathToFileURL(file), urlOf(file)]) await assertLlama(source);
  });

  test("as links in the Hub's cache", async () => {
    const [blobs, snapshot] = ["blobs", "snapshots/0a1b"].map((name) => join(root, "models--a--b", name));
    for (const folder of [blobs, snapshot]) mkdirSync(folder, { recursive: true });
    const parts = [1, 2, 3].map((number) => `split-0000${number}-of-00003.gguf`);
    const files = [
      ...readdirSync(path("llama")).map((name) => [name, `llama/${name}`]),
      ...parts.map((it) => [it, it]),
    ];
    for (const [index, [name, original]] of files.entries()) {
      writeFileSync(join(blobs, `f${index}`), readFileSync(path(original)));
      symlinkSync(`../../blobs/f${index}`, join(snapshot, name));
    }
    for (const source of [snapshot, join(snapshot, parts[0])]) await assertLlama(source);
  });
});

describe("no name leaves its folder", () => {
  const edit = (file, change) => writeFileSync(file, JSON.stringify(change(JSON.parse(readFileSync(file)))));
  const namers = {
    "an index of shards": [
      "llama-odd",
      "model.safetensors.index.json",
      (json, name) => ({ weight_map: Object.fromEntries(Object.keys(json.weight_map).map((key) => [key, name])) }),
    ],
    "a list of modules": ["embedding-gemma", "modules.json", (json, path) => json.with(1, { ...json[1], path })],
    "a manifest's tokenizer": [
      "qwen3-rdrr",
      "manifest.json",
      (json, file) => ({ ...json, tokenizer: { ...json.tokenizer, file } }),
    ],
    "an adapter's manifest": [
      "adapters/llama-doppler",
      "manifest.json",
      (json, weightsPath) => ({ ...json, weightsPath }),
    ],
  };

  for (const [index, [namer, [original, file, rename]]] of Object.entries(namers).entries()) {
    test(`that of ${namer}`, async (t) => {
      const folder = copy(original, `inner-${index}`);
      const model = original.startsWith("adapters/") && (await loadFor(t, "llama"));
      const open = (source) => (model ? model.loadAdapter("a", source) : load(source));
      for (const name of ["../outside", "..\\outside", join(root, "outside"), `${hub.url}/outside`]) {
        edit(join(folder, file), (json) => rename(json, name));
        for (const source of [folder, urlOf(folder)]) {
          await assert.rejects(open(source), { message: /outside.* is no name for a file|by a whole URL/ });
        }
      }
      assert.deepEqual(
        hub.requests.filter(({ path }) => path.includes("outside")),
        [],
      );
    });
  }

  test("whatever the engine asks for", () => {
    assert.deepEqual([nameWithin("1 a/é.json"), nameWithin("x.bin", "base")], ["1 a/é.json", "../base/x.bin"]);
    for (const name of ["", "..", "../x", "a/../../x", "/x", "a\\..\\x", "C:x", "C:/x", ".. /x", "a\0", "//host/x"]) {
      assert.throws(() => nameWithin(name), { code: "invalid-model" }, name);
      assert.throws(() => nameWithin("x", name), { code: "invalid-model" }, name);
    }
    assert.throws(() => nameWithin("x", "a/b"), { code: "invalid-model" });
  });
});
