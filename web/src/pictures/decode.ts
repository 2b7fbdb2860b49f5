// From pictures as callers give them to upright pixels, by the browser's own decoders.

import { BlueshiftError, messageOf } from "../errors.js";
import type { Picture } from "../types/index.js";
import { refusal, type Given } from "./gather.js";
import { readHeader } from "./header.js";

/** Four bytes for each pixel. */
export interface Rgba {
  width: number;
  height: number;
  data: Uint8Array | Uint8ClampedArray;
}

/** The library's `Picture::MAX_PIXELS`. */
const MOST_PIXELS = 2 ** 26;
/** They are all in wasm memory at once, and take 1 GiB of it. */
const MOST_PIXELS_IN_ALL = 2 ** 28;

/** By EXIF's orientation less 1: where the stored x and y axes point. */
const AXES = [
  [1, 0, 0, 1],
  [-1, 0, 0, 1],
  [-1, 0, 0, -1],
  [1, 0, 0, -1],
  [0, 1, 1, 0],
  [0, 1, -1, 0],
  [0, -1, -1, 0],
  [0, -1, 1, 0],
] as const;

type Admit = (size: { width: number; height: number }) => void;

export async function decodeAll(pictures: Given[]): Promise<Rgba[]> {
  const decoded: Rgba[] = [];
  let total = 0;
  for (const { name, picture } of pictures) {
    const admit: Admit = ({ width, height }) => {
      const limit = `and the limit is ${MOST_PIXELS} for one and ${MOST_PIXELS_IN_ALL} for a prompt's; scale it down`;
      const isOver = width * height > MOST_PIXELS || (total += width * height) > MOST_PIXELS_IN_ALL;
      if (isOver) throw refusal(name, `has ${width} by ${height} pixels, ${limit}`);
    };
    try {
      decoded.push(await decode(name, picture, admit));
    } catch (cause) {
      if (cause instanceof BlueshiftError) throw cause;
      const problem =
        cause instanceof RangeError ? "is cut short or damaged" : `cannot be decoded (${messageOf(cause)})`;
      throw refusal(name, problem, { cause });
    }
  }
  return decoded;
}

async function decode(name: string, picture: Picture, admit: Admit): Promise<Rgba> {
  if (typeof picture === "object" && "width" in picture) {
    admit(picture);
    return "data" in picture ? withAlpha(picture) : draw(picture);
  }
  if (!("createImageBitmap" in globalThis)) {
    const remedy = "decode it with a package such as sharp, and give { width, height, data }";
    throw new BlueshiftError(
      "unsupported",
      `the picture ${name} is a file, and only a browser decodes those; ${remedy}`,
    );
  }
  const bytes = await bytesOf(name, picture);
  const header = readHeader(bytes);
  if (!header) throw refusal(name, "is not PNG, JPEG or WebP; convert it, or give an ImageBitmap");
  admit(header);

  // Under another name the chunk is ignored, so that no browser turns the picture a second time.
  const { offset, orientation } = header.exif ?? {};
  const pieces = offset ? [bytes.subarray(0, offset), "JUNK", bytes.subarray(offset + 4)] : [bytes];
  // A model's processor pays no heed to colour profiles.
  const bitmap = await createImageBitmap(new Blob(pieces), { colorSpaceConversion: "none" });
  try {
    return draw(bitmap, orientation);
  } finally {
    bitmap.close();
  }
}

async function bytesOf(name: string, file: string | Blob | ArrayBuffer | Uint8Array): Promise<Uint8Array<ArrayBuffer>> {
  if (typeof file !== "string") return new Uint8Array(file instanceof Blob ? await file.arrayBuffer() : file);
  // `fetch` would need a Content Security Policy that allows it.
  const start = /^[^,]*;base64,/i.exec(file)?.[0].length;
  if (!start) throw refusal(name, "is a data URL that is not in base64");
  const text = atob(decodeURIComponent(file.slice(start)));
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

function draw(bitmap: ImageBitmap, orientation = 1): Rgba {
  const [a, b, c, d] = AXES[orientation - 1] ?? AXES[0];
  const [width, height] = a ? [bitmap.width, bitmap.height] : [bitmap.height, bitmap.width];
  const canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true })!;
  // The library would lay it on white too, but after a canvas has rounded what is faint.
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, width, height);
  canvas.setTransform(a, b, c, d, a + c < 0 ? width : 0, b + d < 0 ? height : 0);
  canvas.drawImage(bitmap, 0, 0);
  return canvas.getImageData(0, 0, width, height);
}

function withAlpha({ width, height, data }: Rgba): Rgba {
  if (data.length === 4 * width * height) return { width, height, data };
  const opaque = new Uint8Array(4 * width * height).fill(255);
  for (let at = 0; at < data.length; at++) opaque[at + Math.floor(at / 3)] = data[at]!;
  return { width, height, data: opaque };
}
