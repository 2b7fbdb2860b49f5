// RDRR from each kind of source, and what becomes of a damaged shard. In Node.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, beforeEach, describe, test } from "node:test";
import { inspect, load } from "../dist/index.js";
import { cachedFiles, change, flipBit, listed, root } from "./support/cache.js";
import { mockHub } from "./support/hub.js";
import { assertAgrees, outputs, tinyModels } from "./support/models.js";
import { readersOf } from "./support/synthetic.js";

const SHARD = "shard_00001.bin";
const folder = join(tinyModels(), "qwen3-rdrr");
const copy = (name) => (cpSync(folder, join(root, name), { recursive: true }), join(root, name));
const editManifest = (folder, edit) =>
  change(join(folder, "manifest.json"), (json) => JSON.stringify(edit(JSON.parse(json))));

// A variant has only a manifest, which refers to the other folder.
const [base, variant] = [copy("pair/base"), join(root, "pair/variant")];
const artifactIdentity = { weightPackId: "pack", shardSetHash: "set" };
editManifest(base, (manifest) => ({ ...manifest, artifactIdentity }));
const text = readFileSync(join(base, "manifest.json"));
const manifestDigest = `sha256:${createHash("sha256").update(text).digest("hex")}`;
const weightsRef = { artifactRoot: "../base", manifestDigest, ...artifactIdentity };
mkdirSync(variant);
writeFileSync(join(variant, "manifest.json"), JSON.stringify({ ...JSON.parse(text), weightsRef }));

const hub = await mockHub({ "a/qwen3": folder, "a/pair": join(root, "pair") });
after(() => hub.close());
const reset = (faults = {}) => Object.assign(hub, { faults, requests: [] });
beforeEach(() => void reset());
const url = `${hub.url}/files/a/qwen3/`;
const OPTIONS = { hub: hub.url, storage: "disk" };
const shardRequests = () =>
  hub.requests.flatMap(({ path }) => (path.startsWith("/files/") && /shard_\d+\.bin$/.exec(path)) || []);

async function assertLoads(source, options) {
  const model = await load(source, { ...OPTIONS, ...options });
  assertAgrees("qwen3", await outputs(model, "qwen3"));
  assert.equal(model.info.format, "rdrr");
  assert.equal(await model.decode(await model.encode("Hello there")), "Hello there");
  await model.unload();
}

describe("sources", () => {
  for (const name of ["gemma3", "lfm2", "qwen35"]) {
    test(`${name} from a path agrees with transformers`, async () => {
      const model = await load(join(tinyModels(), `${name}-rdrr`));
      assertAgrees(name, await outputs(model, name));
      assert.equal(model.info.format, "rdrr");
      await model.unload();
    });
  }

  test("picked files, with the hashes checked before the weights load", async () => {
    const files = readdirSync(folder).map((name) => new File([readFileSync(join(folder, name))], name));
    const last = new Map();
    await assertLoads(files, { onProgress: (phase, progress) => last.set(phase, progress) });
    assert.deepEqual(
      [...last],
      ["init", "verify", "load", "warmup"].map((phase) => [phase, 1]),
    );
  });

  for (const source of ["a/qwen3", url, url.slice(0, -1), `${url}manifest.json`]) {
    test(`${source.replace(hub.url, "")} takes one request for each shard, and is then stored`, async () => {
      const { model, stored } = await inspect(source, OPTIONS);
      assert.deepEqual([model.format, stored, shardRequests()], ["rdrr", false, []]);
      await assertLoads(source);
      assert.deepEqual(
        shardRequests(),
        readdirSync(folder).filter((name) => name.endsWith(".bin")),
      );
      for (const faults of [{}, { down: true }]) {
        reset(faults);
        await assertLoads(source);
        assert.deepEqual(shardRequests(), []);
      }
    });
  }

  for (const faults of [
    { absent: 403 },
    { absent: "page" },
    { ignoreRange: true },
    { gzip: true },
    { storedGzip: true },
  ]) {
    test(`a host with ${JSON.stringify(faults)}`, () => (reset(faults), assertLoads(url)));
  }

  test("weightsRef leads to the folder beside the model's", async () => {
    await assertLoads(variant);
    symlinkSync(variant, join(root, "link"));
    await assertLoads(join(root, "link"));
    const beside = Object.entries(readersOf(base)).map(([name, reader]) => [`../base/${name}`, reader]);
    await assertLoads({ ...readersOf(variant), ...Object.fromEntries(beside) });
    await assertLoads(`${hub.url}/files/a/pair/variant`);
    reset({ down: true });
    await assertLoads(`${hub.url}/files/a/pair/variant`);
    await assert.rejects(load(readersOf(variant)), { message: /\.\.\/base\/manifest\.json/ });
  });
});

describe("faults", () => {
  test("a damaged or short shard on disk is refused by name", async () => {
    for (const [name, damage] of [
      ["flipped", flipBit],
      ["short", (bytes) => bytes.subarray(1)],
    ]) {
      change(join(copy(name), SHARD), damage);
      await assert.rejects(load(join(root, name)), { code: "invalid-model", message: new RegExp(SHARD) });
    }
  });

  test("a name that leaves the folder is refused, and not asked for", async () => {
    editManifest(copy("pair/leaving"), (manifest) => {
      manifest.shards[0].filename = "../base/shard_00000.bin";
      return manifest;
    });
    for (const source of [join(root, "pair/leaving"), `${hub.url}/files/a/pair/leaving/`]) {
      await assert.rejects(load(source), { code: "invalid-model", message: /\.\.\/base\/shard_00000\.bin/ });
    }
    assert.deepEqual(shardRequests(), []);
  });

  for (const [source, storage] of [
    ["a/qwen3", "disk"],
    [url, "disk"],
    [url, "memory"],
  ]) {
    for (const fault of [{ corruptAt: 1000 }, { cutTo: 1000 }]) {
      const what = `${source.replace(hub.url, "")} to ${storage} with ${JSON.stringify(fault)}`;
      const isShard = (path) => path.startsWith("/files/") && path.endsWith(SHARD);

      test(`${what} once is fetched again`, async () => {
        let count = 0;
        reset({ ...fault, only: { test: (path) => isShard(path) && count++ === 0 } });
        await assertLoads(source, { storage });
        assert.deepEqual([count, await listed()], [2, storage === "disk" ? [[source, true]] : []]);
      });

      test(`${what} each time is refused by name, and does not count as stored`, async () => {
        reset({ ...fault, only: { test: isShard } });
        await assert.rejects(load(source, { ...OPTIONS, storage }), { message: new RegExp(SHARD) });
        assert.deepEqual(await listed(), storage === "disk" ? [[source, false]] : []);
        reset();
        await assertLoads(source, { storage });
      });
    }
  }

  for (const source of ["a/qwen3", url]) {
    test(`a shard of ${source.replace(hub.url, "")} that rots in storage is replaced alone`, async () => {
      await assertLoads(source);
      const original = readFileSync(join(folder, SHARD));
      const rot = () =>
        change(
          cachedFiles().find((file) => readFileSync(file).equals(original)),
          flipBit,
        );
      rot();
      reset();
      await assertLoads(source);
      assert.deepEqual([shardRequests(), await listed()], [[SHARD], [[source, true]]]);

      rot();
      reset({ down: true });
      await assert.rejects(load(source, OPTIONS), { code: "network", message: new RegExp(SHARD) });
      assert.deepEqual(await listed(), [[source, false]]);
    });
  }
});
