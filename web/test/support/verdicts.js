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
