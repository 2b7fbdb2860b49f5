// The demo page around a model that repeats what it is told, so that a test chooses the reply.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { startDemo } from "./support/demo.js";

let demo;
before(async () => (demo = await startDemo(join(import.meta.dirname, "support/echo-package"))));
after(() => demo.close());

const tagsIn = (body) => body.evaluate((root) => [...new Set([...root.querySelectorAll("*")].map((e) => e.localName))]);
const lastCall = (page) => page.evaluate(() => globalThis.calls.at(-1));

test("Markdown is drawn, and code can be copied", async (t) => {
  const { page, load, ask, button } = await demo.visit(t, {}, { permissions: ["clipboard-read", "clipboard-write"] });
  await load();
  const body = await ask(
    "# Title\n\n**a** &amp; `b`\n\n3. c\n4. d\n\n```js\nif (a < b) c();\n```\n\n| e |\n|--:|\n| f |",
  );
  assert.equal(
    await body.locator("> div").innerHTML(),
    '<h3>Title</h3><p><strong>a</strong> &amp; <code>b</code></p><ol start="3"><li>c</li><li>d</li></ol>' +
      '<pre><code>if (a &lt; b) c();</code><button class="copy" aria-label="Copy the code">Copy</button></pre>' +
      '<div class="table"><table><tr><th class="right">e</th></tr><tr><td class="right">f</td></tr></table></div>',
  );
  await button("Copy the code").click();
  await page.getByRole("status").getByText("Copied").waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "if (a < b) c();");
});

test("hostile Markdown stays text, and fetches nothing", async (t) => {
  const { host, requests, load, ask } = await demo.visit(t);
  await load();
  const inert = [
    "<script>document.title = 'run'</script>",
    `<img src="${host.url}/bait" onerror="document.title = 'run'">`,
    `Inline <iframe src="${host.url}/bait"></iframe> <style>* { display: none }</style>`,
    "[a](javascript:alert(1)) [b](JaVaScRiPt&#58;alert(1)) [c](data:text/html,x) [d](/relative) ![e](blob:x)",
    "<javascript:alert(1)>",
    "[name]: javascript:alert(1)",
  ];
  const body = await ask(inert.join("\n\n"));
  assert.deepEqual(await body.locator("p").allTextContents(), inert);
  assert.deepEqual(await tagsIn(body), ["div", "p"]);

  const links = await ask(`![picture](${host.url}/bait) [mail](mailto:a@example.com 'x" onclick="y')`);
  assert.deepEqual(await tagsIn(links), ["div", "p", "a"]);
  assert.deepEqual(
    await links.getByRole("link").evaluateAll((all) => all.map((a) => [a.text, a.href, a.rel, a.attributes.length])),
    [
      ["picture", `${host.url}/bait`, "noopener noreferrer", 4],
      ["mail", "mailto:a@example.com", "noopener noreferrer", 4],
    ],
  );
  assert.deepEqual(
    requests.filter((url) => !url.startsWith(`${host.url}/some/folder/`)),
    [],
  );
});

test("a long reply arrives whole, and the view follows it", async (t) => {
  const { load, ask, button, page } = await demo.visit(t);
  await load();
  const paragraphs = Array.from({ length: 600 }, (_, index) => `Paragraph ${index}.`);
  const body = await ask(paragraphs.join("\n\n"));
  assert.deepEqual(await body.locator("p").allTextContents(), paragraphs);
  const isInView = (element) => element.getBoundingClientRect().bottom < innerHeight;
  await page.waitForFunction(isInView, await button("Copy the reply").elementHandle());
});

test("only the settings that are filled in are sent, with the whole conversation", async (t) => {
  const { page, load, ask, send, field, button, replies } = await demo.visit(t);
  await load();
  await ask("One");
  assert.deepEqual(await lastCall(page), { messages: [{ role: "user", content: "One" }], options: {} });

  await field("System prompt").fill("Be brief.");
  await field("Temperature").fill("0");
  await field("Top-p").fill("7");
  await send("Two");
  assert.equal(await replies.count(), 1);
  assert.ok(await field("Top-p").evaluate((input) => input.matches(":focus:invalid")));

  await field("Top-p").fill("0.5");
  await ask("Two");
  const { messages, options } = await lastCall(page);
  assert.deepEqual(options, { temperature: 0, topP: 0.5 });
  assert.deepEqual(
    messages.map(({ role, content }) => `${role}: ${content}`),
    ["system: Be brief.", "user: One", "assistant: One", "user: Two"],
  );

  await button("Reset").click();
  await send("Interrupted. ".repeat(2000));
  await button("New chat").click();
  await ask("Three");
  assert.deepEqual(await lastCall(page), { messages: [{ role: "user", content: "Three" }], options: {} });
  assert.equal(await field("Message").inputValue(), "");
});

test("Escape stops a reply", async (t) => {
  const { page, load, send, reply, replies } = await demo.visit(t);
  await load();
  await send("On and on. ".repeat(10_000));
  await page.keyboard.press("Escape");
  await reply(0);
  assert.match(await replies.locator("footer").innerText(), /^Stopped/);
});

test("a lost device costs neither the conversation nor the question", async (t) => {
  const { page, load, ask, send, ready, reply, alert, button } = await demo.visit(t);
  await load();
  await ask("One");
  await page.evaluate(() => Object.assign(globalThis, { fault: "device-lost", warnings: ["The quota is full."] }));
  await send("Two");
  assert.match(await alert.innerText(), /It failed with <i>device-lost<\/i>/);
  await button("Load the model again").click();
  await ready();
  assert.match(await alert.innerText(), /The quota is full/);
  await button("Send").click();
  await reply(1);
  assert.deepEqual(
    (await lastCall(page)).messages.map(({ content }) => content),
    ["One", "One", "Two"],
  );
});

test("a link fills the form in, and shows who would get a token", async (t) => {
  const { page, field } = await demo.visit(t, { model: "a/b", hub: "https://mirror.example", device: "cpu" });
  assert.ok(await field("Hub address").isVisible());
  assert.equal(await page.getByRole("combobox", { name: "Device" }).inputValue(), "cpu");
  await field("Access token").fill("secret");
  for (const [model, server] of [
    ["a/b:file.gguf", "mirror.example"],
    ["https://huggingface.co@other.example/a/b", "other.example"],
    ["\\\\other.example/a.gguf", "other.example"],
  ]) {
    await page.getByLabel("Hugging Face id").fill(model);
    assert.ok((await page.locator("#destination").innerText()).startsWith(`From ${server}, which gets your token`));
  }
});

test("on a phone nothing is wider than the screen, and the settings open over the chat", async (t) => {
  const { page, load, ask, field, button } = await demo.visit(t, {}, { viewport: { width: 320, height: 600 } });
  const overflowing = () =>
    page
      .locator("html, header, #picker, #scroller, #panel")
      .evaluateAll((all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.id || e.localName));
  assert.deepEqual(await overflowing(), []);
  await load();
  await ask(
    `${"word".repeat(50)}\n\n\`\`\`\n${"code ".repeat(50)}\n\`\`\`\n\n${"|cell".repeat(20)}\n${"|-".repeat(20)}`,
  );
  assert.ok(await field("Temperature").isHidden());
  await button("Settings").click();
  await field("Temperature").fill("1");
  assert.deepEqual(await overflowing(), []);
  await page.keyboard.press("Escape");
  assert.ok(await field("Temperature").isHidden());
});
