// The GPU in Node, through Dawn. Where there is no other Vulkan driver that Dawn accepts, Chromium's is used.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { create, globals } from "webgpu";
import { load } from "../dist/index.js";
import { assertAgrees, expected, tinyModels } from "./support/models.js";

const SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json";

test("a model runs on the WebGPU implementation that it is given, and no global is left behind", async (t) => {
  if (existsSync(SWIFTSHADER)) process.env.VK_ADD_DRIVER_FILES ??= SWIFTSHADER;
  Object.assign(globalThis, globals);
  const [gpu, { navigator }] = [create([]), globalThis];
  if (!(await gpu.requestAdapter())) {
    assert.notEqual(process.env.BLUESHIFT_TEST_STRICT, "1", "Dawn finds no adapter");
    return t.skip("Dawn finds no adapter");
  }
  const name = "llama-quantized.gguf";
  const model = await load(join(tinyModels(), name), { gpu, device: "gpu" });
  t.after(model.unload);
  const prompt = { tokenIds: expected(name).prompt_ids };
  const [logits, reply] = await Promise.all([
    model.prefillWithLogits(prompt),
    model.generateTokenIds(prompt, { temperature: 0, ignoreEos: true, maxTokens: 8 }),
  ]);
  assertAgrees(name, { ...logits, ...reply });
  assert.deepEqual([model.device.kind, globalThis.navigator, "Window" in globalThis], ["gpu", navigator, false]);
});
