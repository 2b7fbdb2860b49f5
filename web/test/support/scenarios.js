// Uses of a model that run alike in Node and in a page. Each takes a recording, and `verdicts.js` judges what it gives.

export const GREEDY = { temperature: 0, ignoreEos: true, maxTokens: 8 };

export const CITY = {
  type: "object",
  properties: { city: { enum: ["Oslo", "Lomé"] }, days: { type: "integer", minimum: 1, maximum: 9 } },
  required: ["city", "days"],
  additionalProperties: false,
};
export const WEATHER = { type: "function", function: { name: "weather", parameters: CITY } };

export async function collect(stream) {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}

const logitsOf = async (call) => [...(await call).logits];

/** Calls with an adapter, with it at another scale and with none, all at once. */
export async function mixAdapters(model, name, base, adapted) {
  const run = async ({ prompt_ids: tokenIds }, adapter) => {
    const [logits, reply] = await Promise.all([
      logitsOf(model.prefillWithLogits({ tokenIds }, { adapter })),
      model.generateTokenIds({ tokenIds }, { ...GREEDY, adapter }),
    ]);
    return { logits, tokenIds: reply.tokenIds };
  };
  return Promise.all([run(adapted, name), run(adapted, { name, scale: adapted.scale }), run(base)]);
}

/** Calls that are aborted while they run the steps, and one that shares those steps. */
export async function abortBeside(model, { prompt_ids: tokenIds }) {
  const [controller, sequence] = [new AbortController(), await model.createSequence()];
  const { signal } = controller;
  const long = (id) => ({ tokenIds: Array(500).fill(id) });
  const onProgress = () => setTimeout(() => controller.abort());
  const [{ finishReason }, code, reply] = await Promise.all([
    model.chatText(long(5), { signal, onProgress }),
    sequence.prefill(long(6), { signal }).catch(({ code }) => code),
    model.generateTokenIds({ tokenIds }, GREEDY),
  ]);
  const logits = await logitsOf(sequence.prefillWithLogits({ tokenIds }));
  return { endings: [finishReason, code], tokenIds: reply.tokenIds, logits };
}

/** The logits after one prompt: cold, in pieces beside a reply, and from the cache. */
export async function readInManyWays(model, { prompt_ids: tokenIds }) {
  const cold = await logitsOf(model.prefillWithLogits({ tokenIds }));
  const [pieces, again] = [await model.createSequence(), await model.createSequence()];
  const [, , , cut] = await Promise.all([
    model.generateTokenIds({ tokenIds: [1, 7, 8] }, GREEDY),
    pieces.prefill({ tokenIds: tokenIds.slice(0, 13) }),
    pieces.prefill({ tokenIds: tokenIds.slice(13, -1) }),
    logitsOf(pieces.decodeStep(tokenIds.at(-1))),
  ]);
  return [cold, cut, await logitsOf(again.prefillWithLogits({ tokenIds }))];
}

/** Takes the state before a prompt's last token from one model to another, and goes on from there. */
export async function carrySnapshot(from, to, { prompt_ids: tokenIds }) {
  const [source, sequence] = [await from.createSequence(), await to.createSequence()];
  await source.prefill({ tokenIds: tokenIds.slice(0, -1) });
  const after = await to.snapshotFromBytes(await (await source.snapshot()).toBytes());
  const reply = await to.generateTokenIds({ tokenIds: tokenIds.slice(-1) }, { ...GREEDY, after });
  await sequence.restore(after);
  return { ...reply, logits: await logitsOf(sequence.decodeStep(tokenIds.at(-1))), tokens: sequence.tokens };
}

/** A reply with the model's draft model, and one that repeats its prompt, with lookup. */
export async function draftBothWays(model, { prompt_ids: tokenIds }) {
  return Promise.all([
    model.generateTokenIds({ tokenIds }, { ...GREEDY, draft: "model" }),
    model.generateTokenIds({ tokenIds: Array(20).fill(9) }, { ...GREEDY, draft: "lookup", logitBias: { 9: 100 } }),
  ]);
}

/** Replies under each kind of constraint and a streamed call, all at once and at temperature 1. */
export async function constrain(model) {
  const text = (constraint, options) => model.generateText("Hi", { constraint, think: false, seed: 1, ...options });
  const [schema, regex, lark, object, chunks] = await Promise.all([
    text({ jsonSchema: CITY }),
    text({ regex: "\\p{Greek}{2}-[0-9]{3}" }),
    text({ lark: 'start: "(" start ")" | "x"' }, { logitBias: { [4 + "(".charCodeAt(0)]: 100 }, presencePenalty: 200 }),
    text("json", { logitBias: { [4 + "}".charCodeAt(0)]: 100 } }),
    model.chat.completions
      .create({
        messages: [{ role: "user", content: "Hi" }],
        ...{ tools: [WEATHER], tool_choice: { type: "function", function: { name: "weather" } } },
        ...{ reasoning_effort: "none", seed: 1, stream: true },
      })
      .then(collect),
  ]);
  return { schema, regex, lark, object, chunks };
}
