import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import {
  closeSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  readdirSync,
  rmSync,
  symlinkSync,
  writeFileSync,
  writeSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { after, beforeEach, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { parseAddress, parseHubId } from "../src/sources/address.ts";
import { blobReader, gather, openGiven } from "../src/sources/given.ts";
import { Client, collect } from "../src/sources/http.ts";
import { chooseGguf } from "../src/sources/hub.ts";
import { locate } from "../src/sources/locate.ts";
import { openPath } from "../src/sources/path.ts";
import { openRemote } from "../src/sources/remote.ts";
import { listModels, removeModel, storageUsage } from "../src/storage/index.ts";
import { mockHub } from "./support/hub.js";
import { readHeaders, readModel } from "./support/reading.js";

const root = mkdtempSync(join(tmpdir(), "blueshift-sources-"));
after(() => rmSync(root, { recursive: true }));
process.env.XDG_CACHE_HOME = join(root, "cache");

function folder(name, files) {
  for (const [file, bytes] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name, file)), { recursive: true });
    writeFileSync(join(root, name, file), bytes);
  }
  return join(root, name);
}

const FILES = {
  "config.json": Buffer.from('{"model_type": "llama"}'),
  "model.safetensors": randomBytes(9_000_000),
  "tokenizer.json": Buffer.from(JSON.stringify(Array.from({ length: 40_000 }, (_, id) => id))),
};
const TOTAL = Object.values(FILES).reduce((sum, bytes) => sum + bytes.length, 0);
const GGUF = { "model.gguf": Buffer.concat([Buffer.from("GGUF"), randomBytes(100_000)]) };
const folders = {
  "a/folder": folder("folder", { ...FILES, "README.md": "", "a.txt": "", "b.txt": "" }),
  "a/gguf": folder("gguf", { "m-F16.gguf": "GGUF", "m #1.Q4_K_M.gguf": GGUF["model.gguf"], blob: GGUF["model.gguf"] }),
  "a/empty": folder("empty", { "config.json": "{}", "chat_template.jinja": "" }),
};

/** A model whose third part is missing. */
const PARTS = {
  "q/m 1-Q8_0-00001-of-00003.gguf": GGUF["model.gguf"],
  "q/m 1-Q8_0-00002-of-00003.gguf": Buffer.from("GGUF, the second part"),
};
folders["a/split"] = folder("split", PARTS);

/** A file of 5 GB that takes no space, with a word near its end. */
const FAR = 5_000_000_000;
function sparse(name) {
  const file = openSync(join(folder(name, { "m.gguf": "GGUF" }), "m.gguf"), "r+");
  writeSync(file, "far away", FAR);
  closeSync(file);
  return join(root, name);
}
folders["a/large"] = sparse("large");

const digests = (files) =>
  Object.entries(files).map(([name, bytes]) => [name, createHash("sha256").update(bytes).digest("hex")]);
const assertFiles = ({ files }, expected) => assert.deepEqual(digests(files), digests(expected));

describe("addresses", () => {
  test("ids are told from paths as the command does", () => {
    assert.deepEqual(parseHubId("a-1/B_2.5@refs/pr/3:Q4_K_M"), {
      id: "a-1/B_2.5@refs/pr/3:Q4_K_M",
      repository: "a-1/B_2.5",
      revision: "refs/pr/3",
      tag: "Q4_K_M",
    });
    const paths = ["a", "./a", "../a", "/a", "a/", "a/b/c", "a/..", "~/a", "a/b.gguf", "a b/c", "C:/a", "a/b@", "a/b:"];
    for (const path of [...paths, "a--b/c", "a/b@.."]) assert.equal(parseHubId(path), undefined, path);
  });

  test("pasted links name the model, without their secrets", () => {
    const ids = {
      "a/b@main": "a/b",
      "https://huggingface.co/a/b": "a/b",
      "https://hf.co/a/b/tree/v2": "a/b@v2",
      "https://huggingface.co/a/b/blob/main/model.safetensors": "a/b",
      "https://huggingface.co/a/b/resolve/main/q/m%201.gguf?download=true": "a/b:q/m 1.gguf",
      "https://huggingface.co/a/b/blob/refs%2Fpr%2F3/m.gguf": "a/b@refs/pr/3:m.gguf",
      "https://huggingface.co/a/b/tree/main/small": "https://huggingface.co/a/b/resolve/main/small",
      "https://example.com/m/config.json#top": "https://example.com/m/",
      "https://example.com/m.gguf?v=2&X-Amz-Signature=s&X-Amz-Date=1&access_token=t": "https://example.com/m.gguf?v=2",
      "https://example.com/m.gguf?sv=1&se=2&sig=3": "https://example.com/m.gguf",
    };
    for (const [address, id] of Object.entries(ids)) assert.equal(parseAddress(address).id, id);
    assert.throws(() => parseAddress("https://me:secret@example.com/m/"), {
      code: "invalid-input",
      message: /headers/,
    });
  });

  test("a tag picks the plainest GGUF file that ends in it", () => {
    const names = ["m-BF16.gguf", "m-F16.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "mmproj-Q8_0.gguf"];
    assert.equal(chooseGguf(names, "a/b", undefined), "m-Q4_K_M.gguf");
    assert.equal(chooseGguf(names, "a/b", "f16"), "m-F16.gguf");
    assert.equal(chooseGguf(names, "a/b", "m-BF16.gguf"), "m-BF16.gguf");
    assert.equal(chooseGguf(["only.gguf", "mmproj.gguf"], "a/b", undefined), "only.gguf");
    assert.equal(chooseGguf([...names, "model.safetensors"], "a/b", undefined), undefined);
    assert.throws(() => chooseGguf(names, "a/b", "Q8_0"), { code: "not-found", message: /Q8_0.*m-F16\.gguf/ });
  });

  test("Node has paths", () => {
    assert.deepEqual(locate("a/b"), { remote: "a/b" });
    assert.deepEqual(locate(new URL("https://example.com/m/")), { remote: "https://example.com/m/" });
    assert.deepEqual(locate("./m.gguf"), { path: resolve("m.gguf") });
    assert.deepEqual(locate(pathToFileURL(join(root, "a b"))), { path: join(root, "a b") });
    assert.throws(() => locate(""), { code: "invalid-input" });
  });
});

describe("given files", () => {
  const picked = (...paths) =>
    paths.map((path) => Object.assign(new File([path], path.split("/").pop()), { webkitRelativePath: path }));
  const summary = (source) => {
    const { name, format, files } = gather(source);
    return [name, format, [...files.keys()].join()];
  };

  test("the model is found among stray files", () => {
    const inFolder = picked("m/.DS_Store", "m/config.json", "m/a.safetensors", "m/x.gguf", "m/step-1/config.json");
    assert.deepEqual(summary(inFolder), ["m", "folder", "config.json,a.safetensors,x.gguf,step-1/config.json"]);
    const withGguf = picked("m/README.md", "m/config.json", "m/._x.gguf", "m/mmproj-x.gguf", "m/x.GGUF");
    assert.deepEqual(summary(withGguf), ["m/x.GGUF", "gguf", "model.gguf"]);
    assert.deepEqual(summary([new File([], "sha256-1")]), ["sha256-1", "gguf", "model.gguf"]);
    assert.deepEqual(summary({ size: 1, read() {} }), ["the GGUF file", "gguf", "model.gguf"]);
    const byName = { "config.json": new Blob(), "model.safetensors": { size: 1, read() {} } };
    assert.deepEqual(summary(byName), ["the given files", "folder", "config.json,model.safetensors"]);
  });

  test("RDRR is known by its manifest, and may have the shards of a folder beside it", () => {
    const base = ["m/base/manifest.json", "m/base/shard_00000.bin"];
    assert.deepEqual(summary(picked(...base, "m/base/x.gguf")), [
      "m/base",
      "folder",
      "manifest.json,shard_00000.bin,x.gguf",
    ]);
    assert.deepEqual(summary(picked(...base, "m/variant/manifest.json")), [
      "m/variant",
      "folder",
      "../base/manifest.json,../base/shard_00000.bin,manifest.json",
    ]);
    assert.deepEqual(summary(picked("m/manifest.json", "m/x.gguf")), ["m/x.gguf", "gguf", "model.gguf"]);
    assert.throws(() => gather(picked("shard_00000.bin")), { message: /whole folder.*manifest\.json/ });
  });

  test("what is not one model is refused", () => {
    const refusals = [
      [[], /no file/],
      [picked("a.gguf", "b.gguf"), /several.*a\.gguf, b\.gguf/],
      [picked("m/a/config.json", "m/b/config.json"), /several/],
      [picked("model.safetensors"), /no config\.json/],
      [["a.gguf"], /neither a Blob/],
      [{ size: 1.5, read() {} }, /whole `size`/],
      [new Uint8Array(4), /bytes go in a Blob/],
      [null, /a model is/],
    ];
    for (const [source, message] of refusals) assert.throws(() => gather(source), { code: "invalid-input", message });
  });

  test("blobs are read by range", async () => {
    const readers = new Map(Object.entries(FILES).map(([name, bytes]) => [name, blobReader(new Blob([bytes]))]));
    const model = await readModel(openGiven("m", "folder", readers));
    assertFiles(model, FILES);
    assert.deepEqual([model.totalBytes, model.downloadBytes, model.storage], [TOTAL, 0, undefined]);
  });
});

describe("paths", () => {
  test("a folder, and a GGUF file by any name", async () => {
    assertFiles(await readModel(await openPath(folders["a/folder"])), FILES);
    assertFiles(await readModel(await openPath(join(folders["a/gguf"], "blob"))), GGUF);
  });

  test("offsets beyond 4 GB", async () => {
    const source = await openPath(join(folders["a/large"], "m.gguf"));
    assert.equal(Buffer.from(await (await source.open("model.gguf")).read(FAR, 8)).toString(), "far away");
    await source.close();
  });

  test("faults", async () => {
    await assert.rejects(openPath(join(root, "nothing")), { code: "not-found" });
    await assert.rejects(openPath(join(folders["a/folder"], "model.safetensors")), { message: /the model's folder/ });
    const linked = folder("linked", { "config.json": "{}" });
    symlinkSync("gone", join(linked, "chat_template.jinja"));
    await assert.rejects(readModel(await openPath(linked)), { code: "io", message: /link to nothing/ });
  });
});

const hub = await mockHub(folders);
after(hub.close);
beforeEach(() => Object.assign(hub, { faults: {}, requests: [] }));

const site = `${hub.url}/files/a/folder/`;
function sha256() {
  const hash = createHash("sha256");
  return { update: (bytes) => hash.update(bytes), digest: () => hash.digest("hex") };
}
const open = (address, options) =>
  openRemote(address, {
    storage: "memory",
    headers: [],
    hub: hub.url,
    signal: new AbortController().signal,
    sha256,
    ...options,
  });
const read = async (address, options, report) => readModel(await open(address, options), report);
const sent = (pattern = /./) => hub.requests.reduce((sum, log) => sum + (pattern.test(log.path) ? log.sent : 0), 0);

for (const [kind, address] of Object.entries({ "a Hub id": "a/folder", "a URL": site })) {
  describe(kind, () => {
    test("each byte is fetched once, and reported", async () => {
      const reports = [];
      const model = await read(address, {}, (detail) => reports.push(detail));
      assertFiles(model, FILES);
      assert.deepEqual([model.totalBytes, model.downloadBytes, model.stored], [TOTAL, TOTAL, false]);
      assert.deepEqual([model.storage, model.warning, sent()], ["memory", undefined, TOTAL]);
      assert.deepEqual([reports[0].loaded, reports.at(-1).loaded, reports.at(-1).total], [0, TOTAL, TOTAL]);
      assert.ok(reports.at(-1).bytesPerSecond > 0);
    });

    test("headers are read without the weights", async () => {
      const source = await open(address);
      await readHeaders(source);
      await source.close();
      assert.ok(sent() < 40_000, `${sent()} bytes`);
    });

    const survivable = [
      { ignoreRange: true },
      { noLength: true },
      { ignoreRange: true, noLength: true, noValidators: true },
      { noValidators: true },
      { gzip: true },
      { maxRange: 1_000_000 },
      { dropAfter: 4_000_000 },
      ...(address === site ? [{ storedGzip: true }, { absent: 403 }, { absent: "page" }] : []),
    ];
    for (const faults of survivable) {
      test(`works with ${JSON.stringify(faults)}`, async () => {
        hub.faults = faults;
        assertFiles(await read(address), FILES);
      });
    }

    test("a token opens a gated model", async () => {
      hub.faults = { gated: "secret" };
      await assert.rejects(read(address), { code: "unauthorized", message: /Authorization/ });
      assertFiles(await read(address, { headers: [["authorization", "Bearer secret"]] }), FILES);
    });

    test("a failing server is named", async () => {
      hub.faults = { status: 503 };
      await assert.rejects(read(address), { code: "network", message: /HTTP 503/ });
      hub.faults = { down: true };
      await assert.rejects(read(address), { code: "network", message: /127\.0\.0\.1:\d+ cannot be reached/ });
    });

    test("cancelling ends a download that hangs", async () => {
      hub.faults = { stallAfter: 1_000_000 };
      const controller = new AbortController();
      const pending = read(address, { signal: controller.signal }, () => setTimeout(() => controller.abort(), 100));
      await assert.rejects(pending, { code: "aborted" });
      await assert.rejects(read(address, { signal: controller.signal }), { code: "aborted" });
    });
  });
}

describe("the Hub", () => {
  test("a repository of GGUF files gives Q4_K_M", async () => assertFiles(await read("a/gguf"), GGUF));

  test("what does not exist", async () => {
    await assert.rejects(read("a/nothing"), { code: "not-found", message: /a\/nothing.*spelling/ });
    await assert.rejects(read("a/folder@v9"), { code: "not-found", message: /branch, tag or commit/ });
    hub.faults = { absent: "page" };
    await assert.rejects(read("a/folder", { hub: `${hub.url}/app` }), { code: "network", message: /as a Hub does/ });
  });

  test("a changed byte is caught", async () => {
    hub.faults = { corruptAt: 8_000_000 };
    await assert.rejects(read("a/folder"), { code: "network", message: /model\.safetensors.*SHA-256/ });
  });
});

describe("plain URLs", () => {
  test("the format is found without an ending, and a signature is sent along", async () => {
    assertFiles(await read(`${hub.url}/files/a/gguf/blob?token=t`), GGUF);
    assertFiles(await read(`${hub.url}/files/a/folder?token=t`), FILES);
    assert.ok(hub.requests.every(({ query }) => query === "?token=t"));
    await assert.rejects(read(`${site}a.txt`), { code: "invalid-model", message: /neither a GGUF file nor a folder/ });
  });

  test("an empty file is not an absent one", async () => {
    assertFiles(await read(`${hub.url}/files/a/empty/`), { "config.json": "{}", "chat_template.jinja": "" });
  });

  test("what does not exist is named without its signature", async () => {
    const absent = `${hub.url}/files/a/gguf/no.gguf?token=secret`;
    await assert.rejects(read(absent), { code: "not-found", message: /no\.gguf does not exist \(HTTP 404\)/ });
    hub.faults = { absent: "page" };
    await assert.rejects(read(`${hub.url}/files/a/gguf/`), { code: "not-found", message: /config\.json.*web page/ });
  });

  test("two versions of a file are never mixed", async () => {
    folders["a/changing"] = folder("changing", FILES);
    const source = await open(`${hub.url}/files/a/changing/`);
    await readHeaders(source);
    folder("changing", { "model.safetensors": randomBytes(9_000_000) });
    await assert.rejects(readModel(source), { code: "network", message: /has changed/ });
  });

  test("a model too large for memory is read by range, beyond 4 GB", async () => {
    const source = await open(`${hub.url}/files/a/large/m.gguf`);
    const reader = (await readHeaders(source)).get("model.gguf");
    assert.deepEqual(await source.download(assert.fail), { warning: undefined });
    assert.equal(Buffer.from(await reader.read(FAR, 8)).toString(), "far away");
    await source.close();

    hub.faults = { ignoreRange: true };
    await assert.rejects(read(`${hub.url}/files/a/large/m.gguf`), { code: "storage", message: /ignores Range/ });
  });

  test("silence counts as a dropped connection", async () => {
    const client = new Client([], new AbortController().signal, 100);
    const attempt = () => client.get(`${site}tokenizer.json`, undefined, (reply) => collect(reply, Infinity));
    for (hub.faults of [{ silent: true }, { stallAfter: 10 }]) {
      await assert.rejects(client.retry("it", attempt), { code: "network", message: /fallen silent/ });
    }
  });
});

describe("split GGUF models", () => {
  const [first, second] = Object.keys(PARTS);
  const files = (...names) => names.map((name) => new File([PARTS[name] ?? ""], name));
  async function assertParts(source) {
    const later = await source.open("-00002-of-00003.gguf");
    assert.equal(await source.open("-00003-of-00003.gguf"), undefined);
    assert.deepEqual(Buffer.from(await later.read(0, later.size)), PARTS[second]);
    const model = await readModel(source);
    assertFiles(model, GGUF);
    assert.equal(model.totalBytes, PARTS[first].length + PARTS[second].length);
    return model;
  }

  test("from a path", async () => assertParts(await openPath(join(folders["a/split"], first))));

  test("from a Hub id or a URL, and then from the disk", async () => {
    for (const address of [
      "a/split",
      "a/split:q8_0",
      `a/split:${first}`,
      `${hub.url}/files/a/split/${first}?token=t`,
    ]) {
      assert.equal((await assertParts(await open(address, { storage: "disk" }))).stored, false);
      assert.equal((await assertParts(await open(address, { storage: "disk" }))).stored, true);
    }
    await assert.rejects(open(`a/split:${second}`), { code: "not-found", message: /colon: .*00001-of-00003\.gguf$/ });
  });

  test("from files in any order", async () => {
    const given = gather(files(second, first));
    const readers = new Map([...given.files].map(([name, file]) => [name, blobReader(file)]));
    await assertParts(openGiven(given.name, given.format, readers));
    assert.throws(() => gather(files(first, "other-00002-of-00003.gguf")), { message: /several/ });
  });

  test("a name without a number leads to no other part", async () => {
    const [path, url] = [join(folders["a/gguf"], "blob"), `${hub.url}/files/a/gguf/blob`];
    for (const source of [await openPath(path), await open(url), await open("a/gguf")]) {
      assert.equal(await source.open("-00002-of-00003.gguf"), undefined);
      await source.close();
    }
  });
});

describe("the disk", () => {
  const auto = { storage: "auto" };
  const disk = { storage: "disk" };
  const listed = async () => (await listModels()).map(({ id, storage, complete }) => [id, storage, complete]);
  /** Leaves about the first 5 MB of the weights behind. */
  async function interrupt(address, options, faults) {
    hub.faults = { stallAfter: 5_000_000, ...faults };
    const controller = new AbortController();
    const pending = read(address, { ...options, signal: controller.signal });
    while (sent(/safetensors/) < 5_000_000 || !((await storageUsage()).modelBytes > 2 ** 22)) await sleep(10);
    controller.abort();
    await assert.rejects(pending, { code: "aborted" });
    Object.assign(hub, { faults: {}, requests: [] });
  }
  beforeEach(() => rmSync(process.env.XDG_CACHE_HOME, { recursive: true, force: true }));

  test("it keeps Hub ids, and URLs only when asked to", async () => {
    assert.equal((await read(site, auto)).storage, "memory");
    assert.equal((await read("a/folder", auto)).storage, "disk");
    assert.deepEqual(await listed(), [["a/folder", "disk", true]]);
    hub.requests = [];
    const again = await read("a/folder@main", auto, assert.fail);
    assertFiles(again, FILES);
    assert.deepEqual([again.stored, again.downloadBytes, hub.requests], [true, 0, []]);
    assert.deepEqual([await removeModel("a/folder"), await removeModel("a/folder"), await listed()], [true, false, []]);
    await assert.rejects(open("a/folder", { storage: "opfs" }), {
      code: "storage",
      message: /"opfs" is not available/,
    });
  });

  test("a download resumes at the byte where it was cancelled", async () => {
    await interrupt("a/folder", disk);
    assert.deepEqual(await listed(), [["a/folder", "disk", false]]);
    const model = await read("a/folder", disk);
    assertFiles(model, FILES);
    assert.ok(model.downloadBytes < TOTAL - 2 ** 22);
    // The header is read anew, as only the whole file can be checked.
    assert.equal(sent(), model.downloadBytes + FILES["config.json"].length + 20_008);
  });

  test("damage in what was left is found and mended", async () => {
    await interrupt("a/folder", disk, { corruptAt: 100_000 });
    assertFiles(await read("a/folder", disk), FILES);
  });

  for (const faults of [{}, { noValidators: true }]) {
    test(`a file that has changed is not resumed, with ${JSON.stringify(faults)}`, async () => {
      folders["a/changing"] = folder("changing", FILES);
      await interrupt(`${hub.url}/files/a/changing/`, disk, faults);
      const changed = { ...FILES, "model.safetensors": Buffer.from(FILES["model.safetensors"]).fill(0, 1e6, 2e6) };
      folder("changing", changed);
      hub.faults = faults;
      assertFiles(await read(`${hub.url}/files/a/changing/`, disk), changed);
    });
  }

  test("a stored model outlasts a failed download of its next version", async () => {
    folders["a/changing"] = folder("changing", FILES);
    const address = `${hub.url}/files/a/changing/`;
    await read(address, disk);
    folder("changing", { "model.safetensors": randomBytes(9_000_000) });
    hub.requests = [];
    await interrupt(address, disk);
    hub.faults = { status: 404 };
    assertFiles(await read(address, disk), FILES);
  });

  test("a lost piece or a damaged manifest is downloaded again", async () => {
    await read("a/folder", disk);
    const entries = readdirSync(process.env.XDG_CACHE_HOME, { recursive: true });
    const entry = (ending) =>
      join(
        process.env.XDG_CACHE_HOME,
        entries.find((name) => name.endsWith(ending)),
      );
    const source = await open("a/folder", disk);
    rmSync(entry(".1"));
    await assert.rejects(readModel(source), { code: "storage", message: /load the model again/ });
    assertFiles(await read("a/folder", disk), FILES);
    writeFileSync(entry("manifest"), '{"version": 1}');
    assertFiles(await read("a/folder", disk), FILES);
    assert.deepEqual(await listed(), [["a/folder", "disk", true]]);
  });

  test("loads that have no lock do not harm each other", async () => {
    for (const model of await Promise.all([0, 30, 60].map((ms) => sleep(ms).then(() => read("a/folder", disk))))) {
      assertFiles(model, FILES);
      assert.equal(model.storage, "disk");
    }
    assert.deepEqual(await listed(), [["a/folder", "disk", true]]);
  });

  test("a cache that cannot be written is passed over, with a warning", async () => {
    writeFileSync(process.env.XDG_CACHE_HOME, "a file, where a folder should be");
    const model = await read("a/folder", auto);
    assertFiles(model, FILES);
    assert.equal(model.storage, undefined);
    assert.match(model.warning, /a\/folder is not stored.*ENOTDIR/);
  });
});
