// The side of `chromium.ts` that runs in a page. Each engine loads a model, and gives a function that times one reply.

const CONTEXT = 1024;

export async function blueshift(url, threads) {
  const { load } = await import("/dist/index.js");
  const model = await load(url, { device: "cpu", threads, context: CONTEXT });
  expect("threads", model.device.threads, threads);
  return async (promptTokens, maxTokens) => {
    // Fresh ids keep the cache out of it.
    const tokenIds = Array.from({ length: promptTokens }, () => 1000 + Math.floor(Math.random() * 30_000));
    const { stats } = await model.generateTokenIds({ tokenIds }, { maxTokens, temperature: 0, ignoreEos: true });
    return { prefill: stats.prefillTokensPerSecond, decode: stats.tokensPerSecond };
  };
}

export async function wllama(url, threads) {
  const { Wllama } = await import("/wllama/esm/index.js");
  const engine = new Wllama({ default: "/wllama/esm/wasm/wllama.wasm" }, { suppressNativeLog: true });
  // Its build for older browsers is slower, and would come from a CDN.
  engine.setCompat(null);
  await engine.loadModelFromUrl(url, { n_gpu_layers: 0, n_threads: threads, n_ctx: CONTEXT });
  expect("threads", engine.getNumThreads(), threads);
  return async (promptTokens, maxTokens) => {
    // It takes only text. The made-up vocabulary spends a token on each letter, and four on what comes before a text.
    const prompt = "x".repeat(promptTokens - 4);
    const options = { max_tokens: maxTokens, temperature: 0, ignore_eos: true, cache_prompt: false };
    const { timings } = await engine.createCompletion({ prompt, ...options });
    expect("prompt tokens", timings.prompt_n, promptTokens);
    expect("new tokens", timings.predicted_n, maxTokens);
    // The first token comes from the prefill.
    return { prefill: timings.prompt_per_second, decode: (1000 * (maxTokens - 1)) / timings.predicted_ms };
  };
}

function expect(what, actual, wanted) {
  if (actual !== wanted) throw new Error(`there were ${actual} ${what}, not ${wanted}`);
}
