// One version of one file on a server, read by range.

import { BlueshiftError } from "../errors.js";
import type { Manifest, StoredFile } from "../storage/shelf.js";
import { type Client, concat, contentRange, type Reply, Transient, validatorOf } from "./http.js";
import type { RemoteOptions } from "./source.js";

/** How much of a file's start is kept, so that headers and small files are fetched once. Gemma's tokenizer has 33 MB. */
export const KEPT_BYTES = 64 * 2 ** 20;

/** A Hub repository at one commit, or a folder or a file at a URL. */
export interface Origin extends Pick<Manifest, "format" | "hub"> {
  /** `undefined` if there is no such file. */
  find(name: string): Promise<RemoteFile | undefined>;
}

interface Description extends StoredFile {
  url: string;
  /** Its name on the server. */
  path: string;
  /** How messages name it. */
  what: string;
  sha256?: string;
  validator?: string;
  /** Whether `key` is sure to change with the content. If not, an unfinished download is not taken up again. */
  resumable: boolean;
  /** Whether the server keeps it compressed. Its ranges are then of the compressed bytes, and of no use. */
  packed?: boolean;
  /** The error for an HTTP status. */
  refusal(reply: Reply): BlueshiftError;
}

export class RemoteFile {
  /** Whether the server ignored the last range that it was asked for. A CDN may do so only now and then. */
  ignoresRanges = false;

  constructor(
    readonly about: Description,
    private readonly client: Client,
    private readonly sha256: RemoteOptions["sha256"],
    /** The first bytes, as far as they have been fetched. */
    private start: Uint8Array = new Uint8Array(),
  ) {}

  /** With `keep`, a read that carries on from the file's start is remembered. */
  async read(offset: number, length: number, keep: boolean): Promise<Uint8Array> {
    const { start } = this;
    const end = offset + length;
    if (end <= start.length) return start.subarray(offset, end);
    const bytes = new Uint8Array(length);
    let done = 0;
    await this.transfer(offset, end, (chunk) => {
      bytes.set(chunk, done);
      done += chunk.length;
    });
    if (keep && offset <= start.length && end <= KEPT_BYTES) {
      const longer = offset === 0 ? bytes : concat([start.subarray(0, offset), bytes]);
      // The engine uses a tokenizer before the download would check it.
      if (end === this.about.size) {
        const hash = this.hasher();
        hash.update(longer);
        if (!hash.matches()) throw this.corrupt();
      }
      this.start = longer;
    }
    return bytes;
  }

  /** Gives `take` the bytes from `offset` to `end` in order, over as many connections as that needs. */
  async transfer(offset: number, end: number, take: (chunk: Uint8Array) => Promise<void> | void): Promise<void> {
    const known = this.start.subarray(offset, end);
    if (known.length > 0) await take(known);
    let done = offset + known.length;

    const receive = async (reply: Reply) => {
      const before = done;
      if (end - done < this.about.size) this.ignoresRanges = reply.status === 200;
      // A server that ignores ranges sends again what is here already.
      for (let position = this.firstOffset(reply, done); done < end;) {
        const chunk = await reply.next();
        // Some servers cut long ranges short, and say so.
        if (!chunk && done > before && reply.status === 206) return;
        if (!chunk) throw new Transient(`it ends after ${done} of ${this.about.size} bytes`);
        if (position + chunk.length > this.about.size) throw this.resized();
        const wanted = chunk.subarray(done - position, end - position);
        position += chunk.length;
        done += wanted.length;
        if (wanted.length > 0) await take(wanted);
      }
    };
    const attempt = () =>
      this.client.get(this.about.url, this.about.packed ? undefined : `${done}-${end - 1}`, receive);
    while (done < end) await this.client.retry(this.about.what, attempt, () => done);
  }

  /** Checks that a reply is of this file, and says where in it the body begins. */
  private firstOffset(reply: Reply, asked: number): number {
    const { size, validator, what } = this.about;
    if (reply.status === 416) throw this.resized();
    if (reply.status !== 200 && reply.status !== 206) throw this.about.refusal(reply);
    const range = contentRange(reply);
    if ((range.size ?? size) !== size) throw this.resized(range.size);
    if (validator && (validatorOf(reply) ?? validator) !== validator) throw this.changed();
    if (reply.status === 200) return 0;
    if ((range.start ?? asked) === asked) return asked;
    throw new BlueshiftError("network", `${what} cannot be downloaded: the server sent another part of the file`);
  }

  /** Compares the bytes that it is given with the declared hash, if there is one. */
  hasher(): { update(bytes: Uint8Array): void; matches(): boolean } {
    const hash = this.about.sha256 ? this.sha256() : undefined;
    return { update: (bytes) => hash?.update(bytes), matches: () => hash?.digest() === this.about.sha256 };
  }

  /** Frees the bytes that were kept. */
  forget(): void {
    this.start = new Uint8Array();
  }

  corrupt(): BlueshiftError {
    const problem = "arrived without the SHA-256 that the Hub declares, and was discarded";
    return new BlueshiftError("network", `${this.about.what} ${problem}; load it again`);
  }

  /** Where a list has the file's hash, another size is damage, which the next reply may not have. */
  private resized(found?: number): Error {
    if (!this.about.listed && !this.about.sha256) return this.changed();
    const has = found === undefined ? "another size" : `${found} bytes`;
    return new Transient(`the server's copy has ${has}, and should have ${this.about.size} bytes`);
  }

  private changed(): BlueshiftError {
    return new BlueshiftError("network", `${this.about.what} has changed on the server meanwhile; load it again`);
  }
}

/** A file's key, from all that is known to identify its content. */
export function keyOf(sha256: RemoteOptions["sha256"], facts: unknown[], ...samples: Uint8Array[]): string {
  const hash = sha256();
  for (const bytes of [new TextEncoder().encode(JSON.stringify(facts)), ...samples]) hash.update(bytes);
  return hash.digest().slice(0, 32);
}
