// What a picture's file says of itself, which is known before any memory is spent on its pixels.

interface Header {
  width: number;
  height: number;
  /** Of WebP, whose orientation browsers differ on: where its chunk `EXIF` starts, and the value from 1 to 8. */
  exif?: { offset: number; orientation: number };
}

const ORIENTATION_TAG = 0x112;

/** `undefined` for another format than PNG, JPEG and WebP. It throws a `RangeError` where a file ends too soon. */
export function readHeader(bytes: Uint8Array): Header | undefined {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  if (tag(view, 0) === "\x89PNG") return { width: view.getUint32(16), height: view.getUint32(20) };
  if (view.getUint16(0) === 0xffd8) return jpeg(view);
  return tag(view, 0) === "RIFF" && tag(view, 8) === "WEBP" ? webp(view) : undefined;
}

const tag = (view: DataView, at: number) => String.fromCharCode(...[0, 1, 2, 3].map((i) => view.getUint8(at + i)));

/** Walks the segments up to the start of the frame. Decoders skip stray bytes between them. */
function jpeg(view: DataView): Header {
  for (let at = 2; ;) {
    const marker = view.getUint16(at);
    const isFrame = marker >> 4 === 0xffc && ![0xffc4, 0xffc8, 0xffcc].includes(marker);
    if (isFrame) return { width: view.getUint16(at + 7), height: view.getUint16(at + 5) };
    const hasLength = marker >= 0xffc0 && marker < 0xffff && !(marker >= 0xffd0 && marker <= 0xffd9);
    at += hasLength ? 2 + view.getUint16(at + 2) : 1;
  }
}

function webp(view: DataView): Header {
  const bits = (at: number, skipped: number, count: number) => (view.getUint32(at, true) >>> skipped) % 2 ** count;
  if (tag(view, 12) === "VP8 ") return { width: bits(26, 0, 14), height: bits(26, 16, 14) };
  if (tag(view, 12) === "VP8L") return { width: bits(21, 0, 14) + 1, height: bits(21, 14, 14) + 1 };
  const size = { width: bits(24, 0, 24) + 1, height: bits(26, 8, 24) + 1 };
  // Each chunk has a tag and a length, and is padded to an even one.
  for (let offset = 12; offset + 8 <= view.byteLength; offset += 8 + 2 * Math.ceil(bits(offset + 4, 0, 32) / 2)) {
    if (tag(view, offset) === "EXIF") return { ...size, exif: { offset, orientation: orientation(view, offset + 8) } };
  }
  return size;
}

/** From the first directory of a TIFF header. Metadata that is damaged leaves a picture as it is. */
function orientation(view: DataView, start: number): number {
  try {
    if (tag(view, start) === "Exif") start += 6;
    const isLittle = tag(view, start).startsWith("II");
    const directory = start + view.getUint32(start + 4, isLittle);
    for (let [left, at] = [view.getUint16(directory, isLittle), directory + 2]; left > 0; left--, at += 12) {
      if (view.getUint16(at, isLittle) === ORIENTATION_TAG) return view.getUint16(at + 8, isLittle);
    }
    return 1;
  } catch {
    return 1;
  }
}
