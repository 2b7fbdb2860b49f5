// Holds what `scenarios.js` gives to the recordings of transformers and PEFT.

import assert from "node:assert/strict";
import { assertAgrees, assertGreedy, assertLogits, expected } from "./models.js";

export function assertAdapted(name, adapter, [full, scaled, plain]) {
  assertAgrees(`adapters/${adapter}`, full);
  assertLogits(`adapters/${adapter}`, scaled.logits, "scaled_logits");
  assertAgrees(name, plain);
}

export function assertUndisturbed(name, { endings, ...outcome }) {
  assert.deepEqual(endings, ["aborted", "aborted"]);
  assertAgrees(name, outcome);
}

export function assertSameBits(name, [first, ...others]) {
  assertLogits(name, first);
  for (const logits of others) assert.deepEqual(logits, first);
}

export function assertRestored(name, { tokens, stats, ...outcome }) {
  const { prompt_ids } = expected(name);
  assertAgrees(name, outcome);
  assert.deepEqual([tokens, stats.cachedTokens], [prompt_ids, prompt_ids.length - 1]);
}

/** The draft model is the model itself, so most of its guesses are right. */
export function assertDrafted(name, [drafted, looked]) {
  assertGreedy(name, drafted.tokenIds);
  assert.deepEqual(looked.tokenIds, Array(8).fill(9));
  for (const { draftedTokens, acceptedTokens } of [drafted.stats, looked.stats]) {
    assert.ok(
      acceptedTokens > draftedTokens / 2 && acceptedTokens <= draftedTokens,
      `${acceptedTokens} of ${draftedTokens}`,
    );
  }
}

export function assertCity(json) {
  const { city, days, ...others } = JSON.parse(json);
  assert.ok(["Oslo", "Lomé"].includes(city) && Number.isInteger(days) && days >= 1 && days <= 9, json);
  assert.deepEqual(others, {});
}

export function assertConstrained({ schema, regex, lark, object, chunks }) {
  assertCity(schema);
  assert.match(regex, /^\p{Script=Greek}{2}-\d{3}$/u);
  assert.deepEqual([lark, JSON.parse(object)], ["(x)", {}]);
  const pieces = chunks.flatMap(({ choices }) => choices[0].delta.tool_calls ?? []);
  assert.deepEqual([pieces[0].function.name, chunks.at(-1).choices[0].finish_reason], ["weather", "tool_calls"]);
  assertCity(pieces.map((piece) => piece.function.arguments).join(""));
}
