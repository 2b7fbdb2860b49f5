// Gives the wasm module a request's pictures as pixels.

import { decodeAll, type Rgba } from "../pictures/decode.js";
import type { Input } from "../pictures/gather.js";
import type { Ready } from "./loading.js";

/** For a model that cannot see, which says why not before anything is decoded. */
const BLANK: Rgba = { width: 1, height: 1, data: new Uint8Array(4) };

/** With no pictures the work starts at once, and so before any later call. */
export function withPixels<T>(
  { json, pictures }: Input,
  { facts, target }: Ready,
  work: (input: Input<Rgba>) => T | Promise<T>,
): T | Promise<T> {
  if (pictures.length === 0 || !facts.info.sees) return work({ json, pictures: pictures.map(() => BLANK) });
  return decodeAll(pictures).then((pictures) => {
    target.instance.ended.throwIfAborted();
    return work({ json, pictures });
  });
}
