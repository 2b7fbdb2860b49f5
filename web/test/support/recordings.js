// What sentence-transformers and transformers make of texts and pictures, and the checks against that.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expected, relativeError, ROOT } from "./models.js";

export const PICTURES = join(ROOT, "crates/testkit/data/pictures");

const recording = (name) => JSON.parse(readFileSync(join(ROOT, `crates/testkit/data/embedders/${name}.json`)));

/** Of a tiny model, or of a published one by its Hub id. */
export const runsOf = (name) => (name.includes("/") ? [recording("published")[name]] : recording(name).runs);

/** An error of 0.01 in a vector is a cosine of 0.99995. Gives the largest. */
export function assertReplayed(name, outcomes, bound = 0.005) {
  const errors = runsOf(name).flatMap(({ query, ids, results }, run) => {
    assert.deepEqual(
      outcomes[run].map(({ seqLen, tokens, index }) => [seqLen, query ? index : tokens]),
      ids.map((tokens, index) => [tokens.length, query ? index : tokens]),
    );
    return outcomes[run].map(({ values }, text) =>
      query ? Math.abs(values[0] - results[text][0]) : relativeError(values, results[text]),
    );
  });
  assert.ok(Math.max(...errors) < bound, `${name}: ${errors}`);
  return Math.max(...errors);
}

export const scenesOf = (name) => expected(name).scenes;

/** Gives the error of the logits. */
export function assertSeen({ pictures, prompt_ids, last_logits, greedy_ids, greedy_margins }, outcome) {
  assert.deepEqual(outcome.tokens, prompt_ids);
  const error = relativeError(outcome.logits, last_logits);
  assert.ok(error <= 0.03, `${pictures}: the logits are off by ${error}`);
  const parted = outcome.tokenIds.findIndex((id, step) => id !== greedy_ids[step]);
  assert.ok(
    outcome.tokenIds.length > 0 && (parted < 0 || greedy_margins[parted] < 0.15),
    `${pictures}: token ${parted}`,
  );
  return error;
}
