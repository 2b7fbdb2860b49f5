// Takes the pictures out of a prompt, on the caller's thread. The engine decodes them, and the rest crosses as JSON.

import { BlueshiftError } from "../errors.js";
import { plain, toJson } from "../json.js";
import type { Message, Picture, Prompt, PromptOptions } from "../types/index.js";

/** A picture as it can be sent to a worker, with what the caller knows it as. */
export interface Given {
  name: string;
  picture: Picture;
}

/** A request, and its pictures in the order in which the model sees them. */
export interface Input<Each = Given> {
  json: string;
  pictures: Each[];
}

type Part = Exclude<Message["content"], string | null | undefined>[number];

/** The JSON is `{ prompt, options }`. */
export function promptInput(prompt: Prompt, { images, ...options }: PromptOptions): Input {
  if (!Array.isArray(images ?? [])) throw new BlueshiftError("invalid-input", "images must be a list of pictures");
  const spare = (images ?? []).map((picture, index) => check(`images[${index}]`, picture));
  const placed: Given[] = [];
  const take = (part: Part, name: string): Part => {
    if (part.type === "image_url") placed.push(check(name, urlOf(part)));
    else if (part.type === "image") placed.push(...(part.image ? [check(name, part.image)] : spare.splice(0, 1)));
    else return part;
    return { type: "image" };
  };
  const rest = Array.isArray(prompt) ? withParts(prompt, take) : withMessages(prompt, take);
  return { json: toJson({ prompt: rest, options: plain(options) }), pictures: [...placed, ...spare] };
}

/** The JSON is `{ body, options }`. */
export function completionInput(given: object, options: object): Input {
  const pictures: Given[] = [];
  const body = withMessages(given, (part, name) => {
    if (part.type !== "image_url") return part;
    pictures.push(check(name, urlOf(part)));
    return { ...part, image_url: { url: "" } };
  });
  return { json: toJson({ body, options: plain(options) }), pictures };
}

const urlOf = ({ image_url: inner }: Part) => (typeof inner === "string" ? inner : inner?.url);

// These change only what is well formed, and leave the rest for the wasm module to refuse.

function withMessages(holder: unknown, change: (part: Part, name: string) => Part): unknown {
  const { messages } = (holder ?? {}) as { messages?: unknown };
  return Array.isArray(messages) ? { ...(holder as object), messages: withParts(messages, change) } : holder;
}

function withParts(messages: readonly (Message | null)[], change: (part: Part, name: string) => Part): unknown[] {
  return messages.map((message, turn) => {
    if (!Array.isArray(message?.content)) return message;
    const parts = message.content as (Part | null)[];
    return { ...message, content: parts.map((part, at) => part && change(part, `messages[${turn}].content[${at}]`)) };
  });
}

function check(name: string, picture: unknown): Given {
  if (typeof picture === "string" && /^data:/i.test(picture)) return { name, picture };
  const isBitmap = "ImageBitmap" in globalThis && picture instanceof ImageBitmap;
  if (isBitmap && picture.width === 0) throw refusal(name, "is an ImageBitmap that was closed");
  if (isBitmap || picture instanceof Blob || picture instanceof ArrayBuffer || picture instanceof Uint8Array) {
    return { name, picture };
  }
  const { width = 0, height = 0, data } = (picture ?? {}) as Partial<ImageData>;
  const isBytes = (data as unknown) instanceof Uint8Array || data instanceof Uint8ClampedArray;
  if (isBytes && data && [width, height].every((side) => Number.isInteger(side) && side > 0)) {
    if ([3, 4].includes(data.length / (width * height))) return { name, picture: { width, height, data } };
    throw refusal(name, `has ${data.length} bytes for ${width} by ${height} pixels, and must have 3 or 4 for each`);
  }
  if (typeof picture === "string" || picture instanceof URL) {
    throw refusal(name, "is not a data URL, and nothing else is fetched; give the picture itself");
  }
  const kinds = "a Blob, a file's bytes, a data URL, an ImageBitmap or { width, height, data }";
  throw refusal(name, `must be ${kinds}; for an element, use createImageBitmap`);
}

export function refusal(name: string, problem: string, options?: ErrorOptions): BlueshiftError {
  return new BlueshiftError("invalid-input", `the picture ${name} ${problem}`, options);
}
