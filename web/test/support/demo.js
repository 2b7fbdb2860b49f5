// The demo page in Chromium, worked as a user would: by the roles and names of its controls, which the server's shares.

import assert from "node:assert/strict";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildSite } from "../../scripts/site.ts";
import { launch, serve } from "./browser.js";

const PATH = "/some/folder/";
const POLICY = { "content-security-policy": "script-src 'self' 'wasm-unsafe-eval'" };

/** Builds the demo around the package in `dist`. Each visit has its own file host and an empty profile. */
export async function startDemo(dist) {
  const site = await mkdtemp(join(tmpdir(), "blueshift-demo-"));
  await buildSite({ dist, site });
  const browser = await launch();
  return {
    async visit(t, query = {}, { headers, ...options } = {}) {
      const host = await serve({ [PATH]: site }, { ...POLICY, ...headers });
      t.after(host.close);
      const { page, requests } = await watch(t, browser, options);
      await page.goto(`${host.url}${PATH}?${new URLSearchParams(query)}`);
      return { page, host, requests, ...controls(page) };
    },
    async close() {
      await browser.close();
      await rm(site, { recursive: true });
    },
  };
}

/** A page with an empty profile, and what it has requested. An error in it fails the test. */
export async function watch(t, browser, options) {
  const context = await browser.newContext(options);
  const page = await context.newPage();
  page.setDefaultTimeout(120_000);
  const [problems, requests] = [[], []];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => /Content Security Policy/i.test(message.text()) && problems.push(message.text()));
  context.on("request", (request) => requests.push(request.url()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(problems, []);
  });
  return { page, requests };
}

export function controls(page) {
  const button = (name) => page.getByRole("button", { name, exact: true });
  const field = (name) => page.getByLabel(name, { exact: true });
  const alert = page.getByRole("alert");
  const replies = page.getByRole("article", { name: "Model" });
  const error = page.locator(".notice.error:visible");
  const reach = async (goal) => {
    await goal.or(error).first().waitFor();
    assert.deepEqual(await error.allInnerTexts(), []);
  };
  const ready = () => reach(button("Send"));
  const send = async (text) => {
    await field("Message").fill(text);
    await button("Send").click();
  };
  /** Waits for the end of a reply, and gives its body. */
  const reply = async (index) => {
    await reach(replies.nth(index).locator("footer"));
    return replies.nth(index).locator("> .markdown");
  };
  return {
    button,
    field,
    alert,
    replies,
    ready,
    send,
    reply,
    async attach(files) {
      const [chooser] = await Promise.all([page.waitForEvent("filechooser"), button("Attach a picture").click()]);
      await chooser.setFiles(files);
    },
    async load() {
      await button("Load model").click();
      await ready();
    },
    async ask(text) {
      const index = await replies.count();
      await send(text);
      return reply(index);
    },
  };
}
