// Reads and writes the parts of a wasm module that the build rearranges.

/** The ids of sections. */
export const [CUSTOM, IMPORT, EXPORT, CODE, DATA] = [0, 2, 7, 10, 11];

export interface Section {
  id: number;
  content: Buffer;
}

export class Cursor {
  private at = 0;

  constructor(private readonly all: Buffer) {}

  /** In LEB128. */
  number(): number {
    const byte = this.all[this.at++]!;
    return byte < 128 ? byte : byte - 128 + 128 * this.number();
  }

  /** After their length. */
  bytes(): Buffer {
    const length = this.number();
    return this.all.subarray(this.at, (this.at += length));
  }

  rest(): Buffer {
    return this.all.subarray(this.at);
  }
}

export function sections(bytes: Buffer): Section[] {
  const [cursor, found] = [new Cursor(bytes), new Array<Section>()];
  while (cursor.rest().length > 0) found.push({ id: cursor.number(), content: cursor.bytes() });
  return found;
}

export const leb = (n: number): Buffer => (n < 128 ? Buffer.of(n) : Buffer.of(128 + (n % 128), ...leb(n >> 7)));
export const sized = (bytes: Buffer): Buffer => Buffer.concat([leb(bytes.length), bytes]);
export const encode = ({ id, content }: Section): Buffer => Buffer.concat([Buffer.of(id), sized(content)]);
