// The demo page with the real package, on the CPU.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, beforeEach, test } from "node:test";
import { ISOLATED } from "./support/browser.js";
import { startDemo } from "./support/demo.js";
import { mockHub } from "./support/hub.js";
import { DIST, expected, SMOLLM2, smollm2, tinyModels } from "./support/models.js";
import { PICTURES } from "./support/recordings.js";

const TINY = "test/tiny";
const tiny = (name) => join(tinyModels(), name);

let demo, hub;
before(async () => {
  demo = await startDemo(DIST);
  hub = await mockHub({ [SMOLLM2]: await smollm2(), [TINY]: tiny("llama") });
});
beforeEach(() => Object.assign(hub, { faults: {}, requests: [] }));
after(async () => {
  hub?.close();
  await demo?.close();
});

async function visitTiny(t, query) {
  const visit = await demo.visit(t, { hub: hub.url, model: TINY, ...query });
  await visit.field("Most tokens").fill("8");
  await visit.field("Temperature").fill("0");
  const answers = async () => {
    await visit.ask("Hello");
    assert.match(await visit.replies.last().locator("footer").innerText(), /\b[1-8] tokens?\b/);
  };
  return { ...visit, answers };
}

test("SmolLM2 answers, can be stopped, and answers again", async (t) => {
  const visit = await demo.visit(t, { hub: hub.url }, { headers: ISOLATED });
  const { page, host, requests, button, field, alert, replies, load, ask, send, reply } = visit;
  await button("Check size and fit").click();
  assert.match(await alert.innerText(), /It fits · 27\d MB to download\s+Llama · 135M parameters/);
  await load();

  // Of the reference's greedy tokens, the first two lead by a wide margin, and the third by a narrow one.
  const { messages, prompt_ids } = expected("smollm2");
  await field("Temperature").fill("0");
  await field("Most tokens").fill("24");
  assert.match(await (await ask(messages[0].content)).innerText(), /^The sky (is|appears) blue .*scatter/);
  const status = await page.locator("#status").innerText();
  assert.match(status, /[\d.]+ tokens\/s\s+Device\s+CPU, \d+ threads?\s+\w.*\s+Memory\s+\d+ MB/);
  assert.match(status, new RegExp(`Context\\s+${prompt_ids.length + 24} of [\\d,]+ tokens`));

  await field("Most tokens").fill("");
  await send("Write a very long story about a lighthouse.");
  await replies.nth(1).locator("p").first().waitFor();
  await button("Stop").click();
  assert.notEqual(await (await reply(1)).innerText(), "");
  assert.match(await replies.nth(1).locator("footer").innerText(), /^Stopped/);

  await button("New chat").click();
  await field("Most tokens").fill("12");
  assert.match(await (await ask("What is the capital of France?")).innerText(), /Paris/);
  assert.deepEqual(
    requests.filter((url) => ![host.url, hub.url].includes(new URL(url).origin)),
    [],
  );
});

for (const name of ["llama.gguf", "gemma3", "qwen3-rdrr"]) {
  test(`${name} can be picked, and dropped`, async (t) => {
    const { page, button, ready, answers } = await visitTiny(t);
    const chooser = page.waitForEvent("filechooser");
    await button(name.endsWith(".gguf") ? "Choose files" : "Choose a folder").click();
    await (await chooser).setFiles(tiny(name));
    await ready();
    await answers();

    await page.reload();
    const devtools = await page.context().newCDPSession(page);
    const data = { items: [], files: [tiny(name)], dragOperationsMask: 1 };
    for (const type of ["dragEnter", "dragOver", "drop"]) {
      await devtools.send("Input.dispatchDragEvent", { type, x: 300, y: 300, data });
    }
    await ready();
    assert.equal(await page.locator("#model-name").innerText(), name);
    assert.deepEqual(hub.requests, []);
  });
}

test("a file that is no model is refused, and the loaded model stays", async (t) => {
  const { page, button, alert, load, answers } = await visitTiny(t);
  await load();
  const file = { name: "<b>notes.txt", mimeType: "text/plain", buffer: Buffer.from("These are not weights at all.") };
  await page.locator("#files").setInputFiles(file);
  assert.match(await alert.filter({ hasText: "could not be loaded" }).innerText(), /<b>notes\.txt/);
  await button("Back to the chat").click();
  await answers();
});

test("a download shows its bytes, and can be cancelled, resumed and deleted", async (t) => {
  const { page, button, alert, ready } = await visitTiny(t, { model: SMOLLM2 });
  const stored = page.getByRole("group", { name: "Stored in this browser" });
  hub.faults = { stallAfter: 6e6 };
  await button("Load model").click();
  await page.getByText(/[\d.]+ MB of 27\d MB · [\d.]+ .?B\/s/).waitFor();
  await button("Cancel").click();
  await stored.getByText("partly downloaded").waitFor();
  assert.equal(await alert.count(), 0);

  hub.faults = {};
  await button(`Resume ${SMOLLM2}`).click();
  await ready();
  await button("Models").click();
  await stored.getByText(/Models take 27\d MB/).waitFor();
  page.once("dialog", (dialog) => dialog.accept());
  await button(`Delete ${SMOLLM2}`).click();
  await stored.getByText("Nothing yet").waitFor();
  assert.equal(await stored.getByRole("listitem").count(), 0);
});

test("each failure is explained, and its remedy works", async (t) => {
  const { page, button, field, alert, send, ready, reply } = await visitTiny(t, { device: "gpu" });
  const fails = async (pattern) => {
    await button("Load model").click();
    assert.match(await alert.innerText(), pattern);
  };
  hub.faults = { gated: "the-secret" };
  await fails(/GPU/);
  await button("Use the CPU").click();
  await button("Enter an access token").click();
  await page.keyboard.type("the-secret");

  await page.getByLabel("Hugging Face id").fill("test/typo");
  await fails(/test\/typo/);
  await page.getByLabel("Hugging Face id").fill(TINY);
  await field("Context in tokens").fill("64");
  await button("Load model").click();
  await ready();
  assert.doesNotMatch(JSON.stringify(await page.context().storageState()) + page.url(), /the-secret/);

  const tooLong = "Far too long. ".repeat(50).trim();
  await send(tooLong);
  await button("Start a new chat").click();
  assert.equal(await field("Message").inputValue(), tooLong);
  await send("Hi");
  await reply(0);
});

test("the keyboard alone loads a model and chats", async (t) => {
  const { page, button, field, ready, reply } = await visitTiny(t);
  const hasFocus = (control) => control.evaluate((element) => element === document.activeElement);
  const tabTo = async (control, key = "Tab") => {
    for (let presses = 0; !(await hasFocus(control)); presses++) {
      assert.ok(presses < 40, "the control cannot be reached");
      await page.keyboard.press(key);
    }
  };
  await tabTo(button("Load model"), "Shift+Tab");
  hub.faults = { silent: true };
  await page.keyboard.press("Enter");
  assert.ok(await hasFocus(button("Cancel")));
  await page.keyboard.press("Enter");
  await button("Cancel").waitFor({ state: "hidden" });
  hub.faults = {};
  await page.keyboard.press("Enter");
  await ready();

  await page.keyboard.type("One");
  await page.keyboard.press("Shift+Enter");
  await page.keyboard.type("two");
  await page.keyboard.press("Enter");
  await reply(0);
  assert.equal(await page.getByRole("article", { name: "You" }).innerText(), "One\ntwo");
  assert.match(await page.getByRole("status").textContent(), /\d tokens?/);
  await tabTo(button("New chat"), "Shift+Tab");
  await page.keyboard.press("Space");
  assert.equal(await page.getByRole("article").count(), 0);
  assert.ok(await hasFocus(field("Message")));
});

test("a second visit works offline, with threads that the file host did not allow", async (t) => {
  const { page, host, button, field, load, ready, answers } = await visitTiny(t);
  assert.equal(await page.evaluate(() => crossOriginIsolated), false);
  await page.waitForFunction(() => navigator.serviceWorker.controller);
  assert.deepEqual(hub.requests, []);
  await load();

  host.close();
  hub.faults = { down: true };
  await page.reload();
  assert.equal(await page.evaluate(() => crossOriginIsolated), true);
  await button(`Load ${TINY}`).click();
  await ready();
  await field("Most tokens").fill("8");
  await answers();
  const cores = await page.evaluate(() => navigator.hardwareConcurrency);
  if (cores > 1) assert.match(await page.locator("#status").innerText(), /CPU, \d+ threads/);
});

test("a model that sees takes a picture, with the mmproj file that was picked with it", async (t) => {
  const { page, load, ready, attach, button, answers } = await visitTiny(t);
  await load();
  assert.equal(await button("Attach a picture").count(), 0);
  await button("Models").click();
  await page.locator("#files").setInputFiles(["qwen3-vl.gguf", "mmproj-qwen3-vl.gguf"].map(tiny));
  await ready();
  await attach(join(PICTURES, "large.png"));
  await button("Remove large.png").waitFor();
  await answers();
  const [, tokens] = /Context\s+(\d+) of/.exec(await page.locator("#status").innerText());
  assert.ok(tokens > 64, `the conversation has only ${tokens} tokens`);
});
