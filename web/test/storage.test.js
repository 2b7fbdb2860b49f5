// Downloads and storage in Chromium, through the public API. The models come from another origin.

import assert from "node:assert/strict";
import { appendFileSync, cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, afterEach, beforeEach, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import { launchOptions, serve } from "./support/browser.js";
import { mockHub } from "./support/hub.js";
import { assertAgrees, DIST, expected, tinyModels } from "./support/models.js";

const MIB = 2 ** 20;
const cases = tinyModels();
const root = mkdtempSync(join(tmpdir(), "blueshift-storage-"));
const copy = (name, to) => (cpSync(join(cases, name), join(root, to), { recursive: true }), join(root, to));

// Padding makes it several pieces long.
appendFileSync(copy("llama.gguf", "padded/m-Q4_K_M.gguf"), Buffer.alloc(12 * MIB, 1));
const hub = await mockHub({
  "a/llama": join(cases, "llama"),
  "a/padded": join(root, "padded"),
  "a/rdrr": join(cases, "qwen3-rdrr"),
  "a/changing": join(root, "changing"),
});
const url = (path) => `${hub.url}/files/a/${path}`;
const sent = () => hub.requests.reduce((sum, log) => sum + log.sent, 0);
const reset = (faults = {}) => Object.assign(hub, { faults, requests: [] });

const options = launchOptions();
// Under this name the server is not a secure context.
options.args.push("--host-resolver-rules=MAP insecure.test 127.0.0.1");
const context = await chromium.launchPersistentContext(join(root, "profile"), options);
after(async () => {
  await context.close();
  hub.close();
  rmSync(root, { recursive: true });
});

// Each test has an origin, and so a storage, of its own.
let site, page;
beforeEach(async () => {
  reset();
  site = await serve({ "/dist/": DIST, "/models/": cases });
  page = await newTab();
});
afterEach(async () => {
  await Promise.all(
    context
      .pages()
      .slice(1)
      .map((tab) => tab.close()),
  );
  site.close();
});

async function newTab(address = site.url, window = context) {
  const tab = await window.newPage();
  await tab.goto(address);
  await tab.evaluate(async () => void (globalThis.api = await import("/dist/index.js")));
  return tab;
}

/** Calls a function of the package. Its error arrives with its code. */
async function call(tab, name, ...args) {
  const { value, error } = await tab.evaluate(
    ([name, args]) =>
      globalThis.api[name](...args).then(
        (value) => ({ value }),
        ({ code, message }) => ({ error: { code, message } }),
      ),
    [name, args],
  );
  if (error) throw Object.assign(new Error(error.message), error);
  return value;
}

/** Loads a model, and checks that it computes what the tiny model `like` does. */
async function load(source, { tab = page, like = "llama", ...options } = {}) {
  await tab.evaluate(() => {
    const run = async (source, options, prompt) => {
      const reports = (globalThis.reports = []);
      const onProgress = (phase, _, detail) => phase === "download" && reports.push(detail);
      const { signal } = (globalThis.loading = new AbortController());
      const model = await globalThis.api.load(source, { ...options, onProgress, signal });
      const { logits } = await model.prefillWithLogits(prompt);
      const { tokenIds } = await model.generateTokenIds(prompt, { temperature: 0, maxTokens: 1 });
      await model.unload();
      return { logits: [...logits], tokenIds, storage: model.storage, warnings: model.warnings, reports };
    };
    globalThis.api = { ...globalThis.api, run };
  });
  const prompt = { tokenIds: expected(like).prompt_ids };
  const model = await call(tab, "run", source, { device: "cpu", hub: hub.url, ...options }, prompt);
  assertAgrees(like, model, options.quantize);
  return model;
}

const inspect = (source, options) => call(page, "inspect", source, { device: "cpu", hub: hub.url, ...options });
const listed = async (tab = page) =>
  (await call(tab, "listModels")).map(({ id, storage, complete }) => [id, storage, complete]);
const cancel = (tab) => tab.evaluate(() => globalThis.loading.abort());

/** Starts a load that hangs with its first two pieces stored. Gives the error that it ends with. */
async function stall(source, options) {
  reset({ stallAfter: 10 * MIB });
  const ended = load(source, options).then(assert.fail, (error) => error);
  while (!((await call(page, "storageUsage")).modelBytes >= 8 * MIB)) await sleep(20);
  return { ended };
}

for (const storage of ["opfs", "indexeddb"]) {
  describe(storage, () => {
    test("a model is inspected, stored, loaded offline and deleted", async () => {
      const before = await inspect("a/llama", { storage });
      assert.deepEqual([before.stored, before.downloadBytes, await listed()], [false, before.totalBytes, []]);
      assert.ok(sent() < before.totalBytes / 10, `${sent()} bytes`);

      reset();
      const model = await load("a/llama", { storage });
      assert.deepEqual([model.storage, model.warnings, sent()], [storage, [], before.totalBytes]);
      assert.equal(model.reports.at(-1).loaded, before.totalBytes);
      assert.ok(hub.requests.every(({ method }) => method === "GET"));
      assert.deepEqual(await listed(), [["a/llama", storage, true]]);
      const usage = await call(page, "storageUsage");
      assert.ok(usage.modelBytes >= before.totalBytes && usage.quotaBytes > usage.modelBytes);

      reset({ down: true });
      const { stored, downloadBytes } = await inspect("a/llama");
      const again = await load("a/llama", { tab: await newTab() });
      assert.deepEqual([stored, downloadBytes, again.storage, again.reports, hub.requests], [true, 0, storage, [], []]);

      assert.equal(await call(page, "removeModel", "a/llama"), true);
      assert.deepEqual([await listed(), (await call(page, "storageUsage")).modelBytes], [[], 0]);
    });

    test("a download resumes after its tab is closed", async () => {
      const tab = await newTab();
      await stall("a/padded", { storage, tab });
      await tab.close();
      reset();
      assert.deepEqual(await listed(), [["a/padded", storage, false]]);
      const { totalBytes, downloadBytes } = await inspect("a/padded");
      assert.equal(downloadBytes, totalBytes - 8 * MIB);
      reset();
      assert.equal((await load("a/padded")).reports[0].loaded, 8 * MIB);
      assert.ok(sent() < downloadBytes + MIB);
    });

    test("two tabs download once", async () => {
      const tab = await newTab();
      reset({ delayMs: 5 });
      const models = await Promise.all([load("a/padded", { storage }), load("a/padded", { storage, tab })]);
      for (const model of models) assert.equal(model.storage, storage);
      assert.ok(sent() < 14 * MIB, `${sent()} bytes`);
    });

    test("a full quota leaves nothing behind, and the model runs", async () => {
      const devtools = await context.newCDPSession(page);
      await devtools.send("Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize: 6 * MIB });
      const model = await load("a/padded", { storage });
      assert.deepEqual([model.storage, await listed()], [undefined, []]);
      assert.match(model.warnings.join(), /a\/padded is not stored.*quota is full/);
      await devtools.send("Storage.overrideQuotaForOrigin", { origin: site.url });
      assert.equal((await load("a/padded", { storage })).storage, storage);
    });

    test("a snapshot outlives its tab, and a failed save leaves the one before", async () => {
      const tokenIds = expected("llama").prompt_ids;
      const save = (tab, tokenIds) =>
        tab.evaluate(
          async ([tokenIds, storage]) => {
            const model = await globalThis.api.load("/models/llama", {
              storage: "memory",
              context: 8192,
              kvType: "f32",
            });
            const sequence = await model.createSequence();
            await sequence.prefill({ tokenIds });
            return (await sequence.snapshot())
              .save("a/b", { storage })
              .catch(({ code, message }) => `${code}: ${message}`);
          },
          [tokenIds, storage],
        );
      // IndexedDB does not notice a quota that changes after its first write.
      const devtools = await context.newCDPSession(page);
      await devtools.send("Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize: MIB });
      const tab = await newTab();
      assert.equal(await save(tab, tokenIds.slice(0, -1)), undefined);
      await tab.close();
      const before = await call(page, "listSnapshots");
      assert.deepEqual(
        before.map((it) => [it.name, it.family, it.seqLen, it.storage, it.complete]),
        [["a/b", "llama", tokenIds.length - 1, storage, true]],
      );

      assert.match(await save(page, Array(1000).fill(5)), /^storage: .*not saved.*quota is full/);
      assert.deepEqual([await call(page, "listSnapshots"), await listed()], [before, []]);

      const outcome = await page.evaluate(async (last) => {
        const model = await globalThis.api.load("/models/llama", { storage: "memory" });
        const [after, sequence] = [await model.loadSnapshot("a/b"), await model.createSequence()];
        await sequence.restore(after);
        const reply = await model.generateTokenIds({ tokenIds: [last] }, { after, temperature: 0, maxTokens: 4 });
        return { ...reply, logits: [...(await sequence.decodeStep(last)).logits] };
      }, tokenIds.at(-1));
      assertAgrees("llama", outcome);
      assert.equal(outcome.stats.cachedTokens, tokenIds.length - 1);
      assert.deepEqual([await call(page, "removeSnapshot", "a/b"), await call(page, "listSnapshots")], [true, []]);
    });

    test("RDRR is stored once its shards are right", async () => {
      reset({ corruptAt: 5, only: /shard_00001/ });
      await assert.rejects(load(url("rdrr"), { storage }), { code: "invalid-model", message: /shard_00001\.bin/ });
      assert.deepEqual(await listed(), [[url("rdrr"), storage, false]]);
      reset();
      await load(url("rdrr"), { like: "qwen3" });
      reset({ down: true });
      assert.equal((await load(url("rdrr"), { like: "qwen3" })).storage, storage);
    });

    test("two tabs quantise once, and only that form is kept", async () => {
      const [tab, options] = [await newTab(), { storage, quantize: "q8_0" }];
      await Promise.all([load("a/padded", options), load("a/padded", { ...options, tab })]);
      assert.ok(sent() < 14 * MIB, `${sent()} bytes`);
      assert.deepEqual(await listed(), [["a/padded#q8_0", storage, true]]);
      assert.ok((await call(page, "storageUsage")).modelBytes < MIB);
      reset({ down: true });
      assert.deepEqual([(await load("a/padded", options)).storage, hub.requests], [storage, []]);
    });

    test("the quantised form is stored wherever there is room for it alone", async () => {
      const devtools = await context.newCDPSession(page);
      const { totalBytes, model } = await inspect("a/llama", { quantize: "q8_0" });
      const attempt = async (quotaSize) => {
        await call(page, "removeModel", "a/llama#q8_0");
        await devtools.send("Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize });
        const { warnings } = await load("a/llama", { storage, quantize: "q8_0" });
        return [warnings.join(), await listed()];
      };
      const [warning, none] = await attempt(model.weightBytes / 2);
      assert.match(warning, /a\/llama#q8_0 is not stored.*quota is full/);
      assert.deepEqual(none, []);
      for (const quota of [totalBytes - 1, totalBytes + model.weightBytes / 2]) {
        assert.deepEqual(await attempt(quota), ["", [["a/llama#q8_0", storage, true]]]);
      }
    });

    test("a URL gives the new file online, and the stored one otherwise", async () => {
      const address = url("changing/m.gguf");
      copy("llama.gguf", "changing/m.gguf");
      await load(`${address}?token=first`, { storage });
      assert.deepEqual((await load(`${address}?token=second`)).reports, []);
      copy("lfm2.gguf", "changing/m.gguf");
      await load(address, { like: "lfm2" });
      for (const faults of [{ down: true }, { silent: true }]) {
        reset(faults);
        await load(address, { like: "lfm2" });
      }
      assert.deepEqual(await listed(), [[address, storage, true]]);
      reset();
      const { totalBytes } = await inspect(address);
      assert.ok((await call(page, "storageUsage")).modelBytes < totalBytes + 1000);
    });
  });
}

describe("tabs", () => {
  test("one that waits can be cancelled, or takes over", async () => {
    const [second, third] = [await newTab(), await newTab()];
    const { ended } = await stall("a/padded");
    reset();
    const cancelled = assert.rejects(load("a/padded", { tab: second }), { code: "aborted" });
    const heir = load("a/padded", { tab: third });
    while ((await page.evaluate(() => navigator.locks.query())).pending.length < 2) await sleep(20);
    await cancel(second);
    await cancelled;
    await cancel(page);
    assert.equal((await ended).code, "aborted");
    assert.ok((await heir).reports[0].loaded >= 8 * MIB);
  });

  test("a model that is being loaded cannot be deleted", async () => {
    const tab = await newTab();
    const { ended } = await stall("a/padded");
    await assert.rejects(call(tab, "removeModel", "a/padded"), { code: "storage", message: /is being loaded/ });
    await cancel(page);
    await ended;
    assert.deepEqual([await call(tab, "removeModel", "a/padded"), await listed()], [true, []]);
  });
});

describe("faults", () => {
  const refusals = [
    ["a/llama", { gated: "secret" }, "unauthorized", /gated; accept the terms/],
    ["a/llama", { status: 404 }, "not-found", /spelling/],
    ["a/llama", { noCors: true }, "network", /CORS/],
    ["a/llama", { status: 500, only: /safetensors/ }, "network", /HTTP 500/],
    ["a/padded", { corruptAt: 5 * MIB }, "network", /SHA-256/],
    [url("llama/"), { noCors: true }, "network", /CORS/],
    [url("llama/"), { status: 404 }, "not-found", /config\.json does not exist/],
    [url("llama/"), { dropAfter: 0, only: /safetensors/ }, "network", /model\.safetensors cannot be downloaded/],
  ];
  for (const [source, faults, code, message] of refusals) {
    test(`${source.replace(hub.url, "")} with ${Object.keys(faults)} is ${code}, and then loads`, async () => {
      reset(faults);
      await assert.rejects(load(source), { code, message });
      reset();
      await load(source);
    });
  }

  const survivable = [
    { dropAfter: 300_000 },
    { ignoreRange: true },
    { hideHeaders: true },
    { hideHeaders: true, ignoreRange: true },
    { hideHeaders: true, noLength: true, noValidators: true },
    { hideHeaders: true, gzip: true },
    { hideHeaders: true, storedGzip: true },
    { absent: "page" },
    { absent: 403 },
    { noCorsOnErrors: true },
  ];
  for (const faults of survivable) {
    test(`a folder loads with ${JSON.stringify(faults)}, and then with no server`, async () => {
      reset(faults);
      await load(url("llama"));
      assert.ok(hub.requests.every(({ method }) => method === "GET"));
      reset({ down: true });
      assert.deepEqual((await load(url("llama/"))).reports, []);
    });
  }

  test("a token opens a gated model", async () => {
    reset({ gated: "secret" });
    await load("a/llama", { headers: { Authorization: "Bearer secret" } });
  });

  test("a file that a folder has gained is noticed", async () => {
    copy("llama", "changing/folder");
    const before = await load(url("changing/folder/"));
    writeFileSync(join(root, "changing/folder/chat_template.jinja"), "{{ 1 }}");
    const { reports } = await load(url("changing/folder/"));
    const { total } = before.reports[0];
    assert.deepEqual([reports[0].loaded, reports.at(-1).loaded], [total, total + 7]);
  });
});

describe("platforms", () => {
  test("an insecure page has IndexedDB", async () => {
    const tab = await newTab(site.url.replace("127.0.0.1", "insecure.test"));
    assert.equal(await tab.evaluate(() => isSecureContext), false);
    assert.equal((await load("/models/llama", { tab })).storage, "indexeddb");
    await assert.rejects(load("/models/llama", { tab, storage: "opfs" }), { code: "storage" });
    assert.deepEqual([await call(tab, "removeModel", "/models/llama/"), await listed(tab)], [true, []]);
  });

  test("the page's own thread has OPFS", async () => {
    assert.equal((await load("./models/llama.gguf", { worker: false })).storage, "opfs");
    assert.deepEqual(await listed(), [[`${site.url}/models/llama.gguf`, "opfs", true]]);
  });

  test("memory keeps nothing", async () => {
    assert.deepEqual([(await load("a/llama", { storage: "memory" })).storage, await listed()], ["memory", []]);
  });

  test("a private window notices a full quota", async () => {
    const window = await context.browser().newContext();
    const tab = await newTab(site.url, window);
    const devtools = await window.newCDPSession(tab);
    await devtools.send("Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize: 6 * MIB });
    assert.match((await load("a/padded", { tab })).warnings.join(), /quota is full/);
    await window.close();
  });
});
