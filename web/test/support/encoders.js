// Uses of embedders, rerankers and models that see, alike in Node and in a page. `recordings.js` judges what they give.

/** For each recorded run, each text's vector or score, and how many tokens were read. */
export async function replay(model, runs) {
  const outcomes = [];
  for (const { query, texts, truncate, pooling, prompt_name: promptName, prompt, dimensions } of runs) {
    const embeddingMode = pooling?.replace("weightedmean", "weighted_mean");
    const results = query
      ? await model.rerank(query, texts, { truncate })
      : await model.embedBatch(texts, { truncate, embeddingMode, promptName, prompt, dimensions });
    outcomes.push(results.map(({ embedding, score, ...rest }) => ({ values: [...(embedding ?? [score])], ...rest })));
  }
  return outcomes;
}

/** A recorded scene's prompt, with one token for each picture. */
export function promptOf({ prompt_ids: ids }) {
  const PLACE = 319;
  return { tokenIds: ids.filter((id, at) => id !== PLACE || ids[at - 1] !== PLACE) };
}

export async function look(model, scene, images) {
  const { logits, tokens } = await model.prefillWithLogits(promptOf(scene), { images });
  const options = { images, temperature: 0, ignoreEos: true, maxTokens: 4 };
  return { logits: [...logits], tokens, tokenIds: (await model.generateTokenIds(promptOf(scene), options)).tokenIds };
}

/** The code and the message with which a call fails. */
export const refusalOf = (call) =>
  call.then(
    () => "it succeeded",
    ({ code, message }) => `${code}: ${message}`,
  );
