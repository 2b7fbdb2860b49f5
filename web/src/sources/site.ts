// A folder or a GGUF file on any web server. There is no list of files, so each name is asked for.

import { BlueshiftError } from "../errors.js";
import type { Manifest } from "../storage/shelf.js";
import { isNamedGguf, type UrlAddress } from "./address.js";
import { type Client, collect, type Reply, Unanswered } from "./http.js";
import { endingOf, ggufPath } from "./parts.js";
import { type Probe, probe, type Target } from "./probe.js";
import { KEPT_BYTES, type Origin, RemoteFile } from "./remote-file.js";
import { GGUF, type RemoteOptions } from "./source.js";

/** The file that a model of each format must have. What the server says of it holds for the whole model. */
const MAIN = { gguf: GGUF, folder: "config.json" };

export class Site {
  private readonly probes = new Map<string, Probe | undefined>();

  constructor(
    private readonly address: UrlAddress,
    private readonly client: Client,
    private readonly sha256: RemoteOptions["sha256"],
    private readonly stored: Manifest | undefined,
  ) {}

  async open(): Promise<Origin> {
    const format = await this.format();
    await this.probe(MAIN[format]);
    return { format, find: (name) => this.find(name) };
  }

  /** Whether the server has other files now than those that are stored. */
  async hasChanged({ format, files, absent }: Manifest): Promise<boolean> {
    await this.probe(MAIN[format]);
    const keys = [...files, ...absent.map((name) => ({ name, key: undefined }))];
    const changes = await Promise.all(keys.map(async ({ name, key }) => (await this.probe(name))?.key !== key));
    return changes.includes(true);
  }

  private async format(): Promise<Origin["format"]> {
    const path = this.address.url.pathname;
    if (isNamedGguf(path)) return "gguf";
    if (path.endsWith("/")) return "folder";
    if (this.stored?.complete) return this.stored.format;
    const [file, folder] = await Promise.allSettled([this.probe(GGUF), this.probe(MAIN.folder)]);
    if (file.status === "fulfilled" && new TextDecoder().decode(file.value?.start).startsWith("GGUF")) return "gguf";
    if (folder.status === "fulfilled") return "folder";
    if (file.status === "rejected") {
      throw (file.reason as BlueshiftError).code === "unauthorized" ? file.reason : folder.reason;
    }
    const problem = `is neither a GGUF file nor a folder with ${MAIN.folder}`;
    throw new BlueshiftError("invalid-model", `${this.address.id} ${problem}`);
  }

  private async find(name: string): Promise<RemoteFile | undefined> {
    const path = ggufPath(this.address.url.pathname.split("/").pop()!, name) ?? name;
    // Without a number in its URL, a first part does not say where the others are.
    if (path === endingOf(name)) return undefined;
    const found = await this.probe(name);
    if (!found) return undefined;
    const { key, validator, packed } = found;
    const target = this.target(name);
    const size = found.size ?? this.stored?.files.find((file) => file.key === key)?.size;
    const { bytes, length } = size === undefined ? await this.count(target) : { bytes: found.start, length: size };
    const resumable = validator !== undefined || length === found.start.length;
    const about = { ...target, name, path, size: length, key, validator, resumable, packed };
    return new RemoteFile(about, this.client, this.sha256, bytes);
  }

  /** Reads a whole file, for a server that does not say how long it is. */
  private count(target: Target) {
    const read = (reply: Reply) => {
      if (reply.status !== 200) throw target.refusal(reply);
      return collect(reply, Infinity, KEPT_BYTES);
    };
    return this.client.retry(target.what, () => this.client.get(target.url, undefined, read));
  }

  private async probe(name: string): Promise<Probe | undefined> {
    if (!this.probes.has(name)) {
      const found = await probe(this.target(name), this.client, this.sha256).catch(async (error: BlueshiftError) => {
        if (Object.values(MAIN).includes(name) || !(await this.meansAbsent(error))) throw error;
        return undefined;
      });
      this.probes.set(name, found);
    }
    return this.probes.get(name);
  }

  private async meansAbsent({ code, cause }: BlueshiftError): Promise<boolean> {
    // S3 answers 403 for an absent file, unless the reader may list the bucket.
    if (code === "not-found" || cause === 403) return true;
    // Many servers leave CORS headers off a 404, which then looks like a dead connection. But that is not dead.
    if (!(cause instanceof Unanswered && this.probes.get(MAIN.folder)?.crossOrigin)) return false;
    return this.client.get(this.target(MAIN.folder).url, "0-0", () => true).catch(() => false);
  }

  private target(name: string): Target {
    const within = (base: string | URL) => {
      const url = new URL(base);
      const path = name.split("/").map(encodeURIComponent).join("/");
      url.pathname = ggufPath(url.pathname, name) ?? `${url.pathname.replace(/\/$/, "")}/${path}`;
      return url.href;
    };
    const what = within(this.address.id);
    return { url: within(this.address.url), what, refusal: ({ status }) => this.refusal(what, status) };
  }

  private refusal(what: string, status: number): BlueshiftError {
    if (status === 404 || status === 410) {
      return new BlueshiftError("not-found", `${what} does not exist (HTTP ${status}); check the URL`);
    }
    if (status === 401 || status === 403) {
      const remedy = `check the URL and any signature in it, or ${this.client.tokenAdvice}`;
      return new BlueshiftError("unauthorized", `${what} was refused (HTTP ${status}); ${remedy}`, { cause: status });
    }
    return new BlueshiftError("network", `${what} cannot be downloaded: the server answered HTTP ${status}`);
  }
}
