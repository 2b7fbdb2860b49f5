// Tiny models that last as long as a test, in Node.

import { join } from "node:path";
import { load } from "../../dist/index.js";
import { tinyModels } from "./models.js";

export const path = (name) => join(tinyModels(), name);

/** `source` is the name of a tiny model, or files. */
export async function loadFor(t, source, options) {
  const model = await load(typeof source === "string" ? path(source) : source, options);
  t.after(model.unload);
  return model;
}
