// Completions, constraints, tool calls and reasoning, in Node on the CPU.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { load } from "../dist/index.js";
import { coded } from "./support/errors.js";
import { loadFor, path } from "./support/loading.js";
import { thinker } from "./support/models.js";
import { CITY, collect, constrain, WEATHER } from "./support/scenarios.js";
import { startServer } from "./support/server.js";
import { assertCity, assertConstrained } from "./support/verdicts.js";

const messages = [{ role: "user", content: "Hi" }];
/** Byte b is token 4 + b. */
const idOf = (character) => 4 + character.charCodeAt(0);
const ONLY_A = { [idOf("a")]: 100 };

let model;
before(async () => (model = await load(thinker(), { prefixCache: 0 })));
after(() => model.unload());

describe("beside the server", () => {
  let server;
  before(async () => (server = await startServer(`tiny=${thinker()}`)));
  after(() => server.close());

  const post = (body) =>
    fetch(`${server.url}/v1/chat/completions`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(body),
    });
  /** Takes out what differs from call to call, or with the rounding of another instruction set. */
  const steady = (name, value) => (["id", "created", "cached_tokens", "logprob"].includes(name) ? typeof value : value);
  const plain = (value) => JSON.parse(JSON.stringify(value), steady);

  // The bias leaves no close choice of token.
  const common = { model: "tiny", messages, temperature: 0, max_tokens: 5, logit_bias: ONLY_A };
  const quick = { reasoning_effort: "none" };
  const regex = { type: "grammar", grammar: { syntax: "regex", definition: "a{3}!" } };
  for (const [name, fields] of Object.entries({
    reasoning: {},
    "choices and log-probabilities": { ...quick, n: 2, logprobs: true },
    "a stop string": { ...quick, stop: "aaa" },
    "a regular expression": { ...quick, response_format: regex },
  })) {
    test(`a completion with ${name} is the same, whole and streamed`, async () => {
      const body = { ...common, ...fields };
      assert.deepEqual(plain(await model.chat.completions.create(body)), plain(await (await post(body)).json()));

      const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
      const events = [...(await (await post(streamed)).text()).matchAll(/^data: (\{.*)$/gm)];
      const chunks = await collect(await model.chat.completions.create(streamed));
      const ofChoice = (all, index) => plain(all.filter(({ choices }) => choices[0]?.index === index));
      const served = events.map(([, data]) => JSON.parse(data));
      assert.ok(served.length > 2);
      for (const index of [0, 1, undefined]) assert.deepEqual(ofChoice(chunks, index), ofChoice(served, index));
    });
  }

  test("a refusal has the same status and body, and comes before any stream", async () => {
    const schema = { type: "json_schema", json_schema: { name: "s", schema: { type: "colour" } } };
    for (const [fields, code] of [
      [{ messages: [] }, "invalid-input"],
      [{ temperature: 3 }, "invalid-input"],
      [{ audio: { voice: "any" } }, "invalid-input"],
      [{ tool_choice: "required" }, "invalid-input"],
      [{ response_format: schema }, "invalid-input"],
      [{ messages: [{ role: "user", content: "?".repeat(5000) }] }, "context-length"],
    ]) {
      const body = { ...common, ...fields, stream: true };
      const response = await post(body);
      const { error } = await response.json();
      await assert.rejects(model.chat.completions.create(body), { code, status: response.status, error });
    }
  });
});

describe("a completion", () => {
  const endless = { messages, ignore_eos: true, logit_bias: ONLY_A };

  test("ends at an abort, or when its loop is left", async () => {
    const { create } = model.chat.completions;
    for (const stream of [false, true]) {
      await assert.rejects(create({ ...endless, stream }, { signal: AbortSignal.abort() }), coded("aborted"));
    }
    await assert.rejects(create({ ...endless, n: 8 }, { signal: AbortSignal.timeout(20) }), coded("aborted"));

    const [controller, chunks] = [new AbortController(), []];
    for await (const chunk of await create({ ...endless, stream: true }, { signal: controller.signal })) {
      if (chunks.push(chunk) === 3) controller.abort();
    }
    assert.equal(chunks.length, 3);
    for await (const chunk of await create({ ...endless, stream: true })) if (chunk) break;
    assert.equal((await create({ ...endless, max_tokens: 2 })).usage.completion_tokens, 2);
    assert.equal(model.getStats().decodeTokens, 2);
  });

  test("takes an adapter and a draft as options, and no others", async (t) => {
    const model = await loadFor(t, "lfm2");
    await model.loadAdapter("a", path("adapters/lfm2"));
    const logprob = async (options) => {
      const { choices } = await model.chat.completions.create({ ...endless, max_tokens: 1, logprobs: true }, options);
      return choices[0].logprobs.content[0].logprob;
    };
    const [{ logprobs }] = await collect(model.stream(messages, { logitBias: ONLY_A, logprobs: 0, adapter: "a" }));
    assert.ok(Math.abs((await logprob({ adapter: "a" })) - logprobs.logprob) < 0.01);
    assert.ok(Math.abs((await logprob()) - logprobs.logprob) > 0.01);

    await model.chat.completions.create({ ...endless, max_tokens: 30 }, { draft: "lookup" });
    assert.ok(model.getStats().acceptedTokens > 0);
    await assert.rejects(logprob({ maxTokens: 1 }), coded("invalid-input", /no option "maxTokens"/));
  });
});

test("constraints and tool calls hold, also on the caller's thread", async (t) => {
  assertConstrained(await constrain(model));
  assertConstrained(await constrain(await loadFor(t, "thinker", { worker: false })));
});

test("a call comes in pieces that join to the result, and goes back into the conversation", async () => {
  const options = { tools: [WEATHER], toolChoice: "required", parallelToolCalls: false, think: false, seed: 1 };
  const events = await collect(model.stream(messages, options));
  const { toolCalls, finishReason } = events.pop().result;
  const [first, ...rest] = events.flatMap((event) => event.toolCalls ?? []);
  const joined = first.arguments + rest.map((piece) => piece.arguments).join("");
  assert.deepEqual([toolCalls, finishReason], [[{ id: first.id, name: "weather", arguments: joined }], "tool_calls"]);
  assertCity(joined);

  const request = { tools: [WEATHER], tool_choice: "required", parallel_tool_calls: false, reasoning_effort: "none" };
  const { create } = model.chat.completions;
  const { choices, usage } = await create({ ...request, messages, seed: 1 });
  const { message } = choices[0];
  const answer = { role: "tool", tool_call_id: message.tool_calls[0].id, content: "Rain" };
  const next = await create({ ...request, messages: [...messages, message, answer], max_tokens: 1 });
  assert.ok(next.usage.prompt_tokens > usage.prompt_tokens + "Rain".length);
});

test("reasoning comes apart, and can be turned off", async () => {
  const options = { logitBias: ONLY_A, maxTokens: 4 };
  const events = await collect(model.stream(messages, options));
  const { text, reasoning, usage } = events.pop().result;
  assert.deepEqual([text, reasoning, usage.reasoningTokens], ["", "aaaa", 4]);
  assert.equal(events.map((event) => event.reasoning ?? "").join(""), "aaaa");
  const quick = await model.chatText(messages, { ...options, think: false });
  assert.deepEqual([quick.text, quick.reasoning], ["aaaa", ""]);
});

test("a control token in a message stays text, unless the caller asks", async () => {
  const ends = async (options) => (await model.prefillWithLogits("a<|end|>b", options)).tokens.filter((id) => id === 2);
  assert.deepEqual([(await ends()).length, (await ends({ controlTokens: true })).length], [1, 2]);
});

test("a bad constraint or choice is refused by name", async () => {
  for (const [options, message] of [
    [{ constraint: "yaml" }, /constraint is "yaml".*jsonSchema/],
    [{ constraint: { regex: "a", lark: "b" } }, /constraint is/],
    [{ constraint: { regex: 5 } }, /regex is 5/],
    [{ constraint: { regex: "(" } }, /^the constraint cannot be used: (?!the constraint)/],
    [{ constraint: { lark: "start: missing" } }, /missing/],
    [{ tools: [WEATHER], toolChoice: "always" }, /toolChoice is "always"/],
    [{ tools: [WEATHER], toolChoice: { name: "clock" } }, /clock/],
    [{ controlTokens: 1 }, /controlTokens is 1/],
  ]) {
    await assert.rejects(model.generateText("Hi", options), coded("invalid-input", message));
  }
});

test("a grammar that overflows the stack fails alone", async () => {
  const rules = Array.from({ length: 9000 }, (_, index) => `R${index}: "a" R${index + 1}`);
  const lark = ["start: R0", ...rules, 'R9000: "b"'].join("\n");
  // Several times, so that garbage is collected while a spoilt instance is still there.
  for (let round = 0; round < 6; round++) {
    const beside = model.stream(messages, { think: false, constraint: { regex: "[ab]{1500}" }, seed: 1 });
    await beside.next();
    await assert.rejects(model.generateText("Hi", { constraint: { lark } }), coded("invalid-input", /too deep/));
    assert.match((await collect(beside)).pop().result.text, /^[ab]{1500}$/);
    assertCity(await model.generateText("Hi", { think: false, constraint: { jsonSchema: CITY } }));
  }
});
