// GGUF models that are split over several files, named `…-00001-of-00003.gguf` and so on.

import { GGUF } from "./source.js";

const ENDING = /-(\d{5})-of-\d{5}\.gguf$/;

/** The ending by which a part is opened, or `undefined` if the name is not that of a part. */
export const endingOf = (path: string) => ENDING.exec(path)?.[0];

export const isLaterPart = (path: string) => Number(ENDING.exec(path)?.[1]) > 1;

/** The name that the model would have as one file. */
export const unsplit = (path: string) => path.replace(ENDING, ".gguf");

/** Where the file is that the engine calls `name`, in the GGUF model whose only or first file is at `first`. */
export function ggufPath(first: string, name: string): string | undefined {
  if (name === GGUF) return first;
  return endingOf(first) && endingOf(name) === name ? first.replace(ENDING, name) : undefined;
}
