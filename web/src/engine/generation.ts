// Runs replies. Whoever waits for a step runs it, for all calls. One on the CPU lets messages in between its ops.

import type { Call } from "../peer.js";
import type { Rgba } from "../pictures/decode.js";
import type { Input } from "../pictures/gather.js";
import type { Progress, Token } from "../protocol.js";
import { aborted as abortError } from "../errors.js";
import type { ChatCompletionChunk, Result } from "../types/index.js";
import type { Aborted, Completion, Report, Snapshot } from "./bindings.js";
import type { Instance } from "./instance.js";
import type { Ready } from "./loading.js";
import { reporter } from "./use.js";

/** Of a reply that was aborted before it could start. */
const NOTHING: Result = {
  ...{ text: "", reasoning: "", toolCalls: [], tokens: [], logprobs: [], finishReason: "aborted" },
  ...{ stop: null, seed: 0, probes: [], profile: null, warnings: [] },
  usage: {
    ...{ promptTokens: 0, cachedTokens: 0, completionTokens: 0, reasoningTokens: 0 },
    ...{ draftedTokens: 0, acceptedTokens: 0, totalTokens: 0 },
  },
  performance: {
    ...{ prefillTimeMs: 0, decodeTimeMs: 0, totalTimeMs: 0 },
    ...{ timeToFirstToken: 0, tokensPerSecond: 0, prefillTokensPerSecond: 0 },
  },
};

/** `snapshot` is asked at each start, since it may be freed while pictures are decoded or the grammar module is fetched. */
export async function generate(
  { model, target: { instance } }: Ready,
  input: Input<Rgba>,
  snapshot: () => Snapshot | undefined,
  aborted: Aborted,
  { emit }: Call<Progress | Token>,
): Promise<Result> {
  const report = reporter(emit);
  const onPrefill: Report = (done, total) => report("prefill", done / total, {});
  const reply = await instance.grammars.provide(aborted, () => {
    const after = snapshot();
    return after ? model.replyAfter(input, onPrefill, aborted, after) : model.reply(input, onPrefill, aborted);
  });
  if (!reply) return NOTHING;
  let made = 0;
  await run(instance, reply, (token) => {
    emit(token);
    report("decode", reply.running ? ++made / reply.mostTokens : 1, {});
  });
  return reply.finish();
}

export async function complete(
  { model, target: { instance } }: Ready,
  input: Input<Rgba>,
  aborted: Aborted,
  { emit }: Call<"started" | ChatCompletionChunk>,
): ReturnType<Completion["finish"]> {
  const completion = await instance.grammars.provide(aborted, () => model.complete(input, aborted));
  if (!completion) throw abortError();
  if (completion.streamed) emit("started");
  await run(instance, completion, emit);
  return completion.finish();
}

/** Frees `steps` if they fail. */
async function run<T>(
  instance: Instance,
  steps: { readonly running: boolean; step(): Promise<T | undefined>; free(): void },
  take: (made: T) => void,
): Promise<void> {
  try {
    while (steps.running) {
      instance.ended.throwIfAborted();
      const made = await steps.step();
      if (made) take(made);
    }
  } catch (error) {
    if (!instance.ended.aborted) steps.free();
    throw error;
  }
}
