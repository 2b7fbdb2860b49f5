// The server's chat page in Chromium, from the real `blueshift serve`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { launch } from "./support/browser.js";
import { controls, watch } from "./support/demo.js";
import { ROOT, thinker, tinyModels } from "./support/models.js";
import { PICTURES } from "./support/recordings.js";
import { startServer } from "./support/server.js";

const HOSTILE_NAME = "<b>plain</b>";

let browser, open, locked;
before(async () => {
  const models = [`thinker=${thinker()}`, `${HOSTILE_NAME}=${join(tinyModels(), "llama")}`];
  [browser, open, locked] = [
    await launch(),
    await startServer(...models),
    await startServer(models[0], "--api-key=sesame"),
  ];
});
after(() => Promise.all([browser, open, locked].map((thing) => thing?.close())));

/** `steer` adds fields to the page's requests, since a tiny model says only nonsense. `sent` has them as they were. */
async function visit(t, server, query = "") {
  const { page, requests } = await watch(t, browser);
  const sent = [];
  let added = { logit_bias: { [4 + "a".charCodeAt(0)]: 100 }, max_completion_tokens: 4 };
  await page.route("**/v1/chat/completions", (route) => {
    sent.push(route.request().postDataJSON());
    return route.continue({ postData: { ...sent.at(-1), ...added } });
  });
  await page.goto(`${server.url}/${query}`);
  return { page, requests, sent, steer: (fields) => (added = fields), ...controls(page) };
}

test("the page in the server's crate is what its sources give", (t) => {
  const fresh = mkdtempSync(join(tmpdir(), "blueshift-page-"));
  t.after(() => rmSync(fresh, { recursive: true }));
  execFileSync(process.execPath, ["--import=tsx", "scripts/page.ts", fresh], { cwd: join(ROOT, "web") });
  const committed = join(ROOT, "crates/server/page");
  assert.deepEqual(readdirSync(committed), readdirSync(fresh));
  for (const name of readdirSync(fresh)) {
    const isSame = readFileSync(join(committed, name)).equals(readFileSync(join(fresh, name)));
    assert.ok(isSame, `crates/server/page/${name} is stale; run \`npm --prefix web run page\``);
  }
});

test("reasoning is shown apart, is not sent back, and can be turned off", async (t) => {
  const { ask, field, replies, sent } = await visit(t, open);
  assert.equal(await (await ask("One")).innerText(), "");
  await replies.first().getByText("Reasoning").click();
  assert.equal(await replies.first().locator("details .markdown").innerText(), "aaaa");

  await field("Think first, if the model can").uncheck();
  assert.equal(await (await ask("Two")).innerText(), "aaaa");
  assert.equal(await replies.last().locator("details").count(), 0);
  assert.deepEqual(
    sent[1].messages.map(({ content }) => content),
    ["One", "", "Two"],
  );
});

test("it picks among the models, and sends the settings by the API's names", async (t) => {
  const { page, ask, ready, field, replies, sent, steer } = await visit(t, open);
  await ready();
  const choice = page.getByRole("combobox", { name: "Model" });
  assert.deepEqual(await choice.getByRole("option").allInnerTexts(), ["thinker", HOSTILE_NAME]);
  await choice.selectOption(HOSTILE_NAME);
  const settings = { "Top-p": 0.5, "Top-k": 3, "Min-p": 0.1, "Repeat penalty": 1.1, "Most tokens": 3, Seed: 7 };
  for (const [name, value] of Object.entries(settings)) await field(name).fill(String(value));
  steer({ ignore_eos: true });
  await ask("Hi");
  assert.deepEqual(sent[0], {
    ...{ model: HOSTILE_NAME, messages: [{ role: "user", content: "Hi" }] },
    ...{ top_p: 0.5, top_k: 3, min_p: 0.1, repetition_penalty: 1.1, max_tokens: 3, seed: 7 },
    ...{ stream: true, stream_options: { include_usage: true } },
  });
  assert.match(await replies.first().locator("footer").innerText(), /Reached the token limit · 3 tokens/);
});

test("what a model says stays text, and no request leaves the server", async (t) => {
  const { ask, requests, steer } = await visit(t, open, `?model=${encodeURIComponent(HOSTILE_NAME)}`);
  const hostile = "<img src=bait onerror=alert(1)> [a](javascript:alert(1)) é😀";
  steer({ response_format: { type: "grammar", grammar: { syntax: "lark", definition: `start: "**b** ${hostile}"` } } });
  assert.equal(
    await (await ask("Hi")).locator("p").innerHTML(),
    `<strong>b</strong> ${hostile.replace("<", "&lt;").replace(">", "&gt;")}`,
  );
  assert.deepEqual(
    requests.filter((url) => !url.startsWith(open.url) || url.includes("bait")),
    [],
  );
});

test("an overflow offers a new chat, and stopping keeps what was said", async (t) => {
  const { page, send, reply, button, field, alert, replies, steer } = await visit(t, open);
  await send("?".repeat(5000));
  assert.match(await alert.innerText(), /4096/);
  await button("Start a new chat").click();

  await field("Think first, if the model can").uncheck();
  // So many choices take far longer than a click.
  steer({ logit_bias: { [4 + "a".charCodeAt(0)]: 100 }, n: 64 });
  await send("Hi");
  await page.getByText(/^aaaa/).waitFor();
  await button("Stop").click();
  assert.match(await (await reply(0)).innerText(), /^a+$/);
  assert.match(await replies.first().locator("footer").innerText(), /^Stopped/);
});

test("pictures go with a message, stay in the conversation, and come back if they are refused", async (t) => {
  const server = await startServer(`seer=${join(tinyModels(), "qwen3-vl")}`, `blind=${join(tinyModels(), "llama")}`);
  t.after(server.close);
  const { page, attach, ask, send, button, alert, sent } = await visit(t, server, "?model=blind");
  await attach(["exact.png", "grey.jpg", "preprocessor_config.json"].map((name) => join(PICTURES, name)));
  assert.match(await alert.innerText(), /json is not PNG, JPEG or WebP/);
  await button("Remove grey.jpg").click();
  await send("What is this?");
  assert.match(await alert.innerText(), /cannot see/);

  await button("Remove exact.png").waitFor();
  await page.getByRole("combobox", { name: "Model" }).selectOption("seer");
  await ask("What is this?");
  await ask("And now?");
  const url = `data:image/png;base64,${readFileSync(join(PICTURES, "exact.png"), "base64")}`;
  const [first, , last] = sent.at(-1).messages.map(({ content }) => content);
  assert.deepEqual(first, [
    { type: "image_url", image_url: { url } },
    { type: "text", text: "What is this?" },
  ]);
  assert.equal(last, "And now?");
  assert.ok(await page.getByRole("img", { name: "exact.png" }).evaluate((shown) => shown.naturalWidth > 0));
});

test("it asks for the key, and keeps it nowhere", async (t) => {
  const { page, ask, ready, button, field, alert } = await visit(t, locked);
  const enter = (key) =>
    field("API key")
      .fill(key)
      .then(() => button("Connect").click());
  await enter("barley");
  assert.match(await alert.innerText(), /refused this key/);
  await enter("sesame");
  await button("Send").waitFor();
  await ready();
  await ask("Hi");
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
  assert.equal(page.url(), `${locked.url}/`);
});
