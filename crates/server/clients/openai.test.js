// OpenAI's Node client, against the server that test_node.py names.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import OpenAI from "openai";

assert.ok(process.env.BLUESHIFT_URL, "run this through crates/server/clients/run");
const client = new OpenAI({ baseURL: `${process.env.BLUESHIFT_URL}/v1`, apiKey: "none", maxRetries: 0 });

const reference = JSON.parse(readFileSync(new URL("../../testkit/data/smollm2.json", import.meta.url), "utf8"));
const sky = { model: "smol", messages: reference.messages, temperature: 0, max_completion_tokens: 2 };
const question = { role: "user", content: "What is the weather in Paris?" };
const schema = {
  type: "object",
  properties: { city: { type: "string", enum: ["Paris", "Oslo"] }, metric: { type: "boolean" } },
  required: ["city", "metric"],
  additionalProperties: false,
};

function assertWeather({ city, metric, ...rest }) {
  assert.deepEqual([["Paris", "Oslo"].includes(city), typeof metric, rest], [true, "boolean", {}]);
}

test("a reply is that of transformers, whole and streamed", async () => {
  const { choices, usage } = await client.chat.completions.create(sky);
  assert.deepEqual([choices[0].message.content, choices[0].finish_reason], ["The sky", "length"]);
  assert.equal(usage.prompt_tokens, reference.prompt_ids.length);

  const texts = [];
  for await (const chunk of await client.chat.completions.create({ ...sky, stream: true })) {
    texts.push(chunk.choices[0].delta.content);
  }
  assert.deepEqual(texts, ["", "The", " sky", undefined]);
});

test("the stream helper gathers choices, log-probabilities and usage", async () => {
  const request = { ...sky, n: 2, logprobs: true, stream_options: { include_usage: true } };
  const { choices, usage } = await client.chat.completions.stream(request).finalChatCompletion();
  const spelt = choices.map(({ message, logprobs }) => [message.content, logprobs.content.map(({ token }) => token)]);
  assert.deepEqual(spelt, Array(2).fill(["The sky", ["The", " sky"]]));
  assert.equal(usage.total_tokens, reference.prompt_ids.length + 4);
});

test("the parse helper gets what the schema says", async () => {
  const response_format = { type: "json_schema", json_schema: { name: "weather", schema, strict: true } };
  const { choices } = await client.chat.completions.parse({ model: "smol", messages: [question], response_format });
  assertWeather(choices[0].message.parsed);
});

test("a streamed call is run, and its result is read", async () => {
  const calls = [];
  const weather = { name: "weather", parameters: schema };
  const run = (input) => (calls.push(input), "It is 21 degrees.");
  const runner = client.chat.completions.runTools({
    model: "smol",
    messages: [question],
    tools: [{ type: "function", function: { ...weather, function: run, parse: JSON.parse } }],
    tool_choice: { type: "function", function: { name: "weather" } },
    stream: true,
  });
  await runner.done();
  assert.equal(calls.length, 1);
  assertWeather(calls[0]);

  const { messages } = runner;
  assert.equal(messages.at(-1).tool_call_id, messages.at(-2).tool_calls[0].id);
  const tools = [{ type: "function", function: weather }];
  const { choices } = await client.chat.completions.create({ ...sky, messages, tools, tool_choice: "none" });
  assert.ok(choices[0].message.content);
});

test("the stream helper of responses gathers a call", async () => {
  const stream = client.responses.stream({
    model: "smol",
    input: [question],
    tools: [{ type: "function", name: "weather", parameters: schema, strict: true }],
    tool_choice: { type: "function", name: "weather" },
  });
  const { output, status } = await stream.finalResponse();
  assert.deepEqual([status, output.map(({ name }) => name)], ["completed", ["weather"]]);
  assertWeather(output[0].parsed_arguments);
});

test("errors have their status, code and field", async () => {
  const long = { ...sky, messages: Array(2048).fill(question), stream: true };
  await assert.rejects(client.chat.completions.create(long), { status: 400, code: "context_length_exceeded" });
  await assert.rejects(client.chat.completions.create({ ...sky, top_p: 2 }), { status: 400, param: "top_p" });
  await assert.rejects(client.models.retrieve("other"), OpenAI.NotFoundError);
});

test("embeddings are those of sentence-transformers", async () => {
  const published = readFileSync(new URL("../../testkit/data/embedders/published.json", import.meta.url), "utf8");
  const { texts, results } = JSON.parse(published)["sentence-transformers/all-MiniLM-L6-v2"];
  const retrieval = client.withOptions({ baseURL: `${process.env.BLUESHIFT_RETRIEVAL_URL}/v1` });
  const { data } = await retrieval.embeddings.create({ model: "embedder", input: texts });
  const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
  const cosines = results.map((vector, index) => dot(vector, data[index].embedding) / Math.hypot(...vector));
  assert.ok(Math.min(...cosines) > 0.9999 && Math.max(...cosines) < 1.0001, `${cosines}`);
});
