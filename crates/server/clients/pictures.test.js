// OpenAI's Node client, with the server and the request that test_pictures.py names.

import assert from "node:assert/strict";
import { test } from "node:test";
import OpenAI from "openai";

assert.ok(process.env.BLUESHIFT_URL, "run this through crates/server/clients/run");
const client = new OpenAI({ baseURL: `${process.env.BLUESHIFT_URL}/v1`, apiKey: "none", maxRetries: 0 });
const { request, text } = JSON.parse(process.env.BLUESHIFT_CASE);

test("pictures in data URLs are seen", async () => {
  const { choices } = await client.chat.completions.create(request);
  assert.equal(choices[0].message.content, text);
});
