// A folder or a GGUF file on any web server. There is no list of files, so each name is asked for.

import { BlueshiftError, messageOf } from "../errors.js";
import type { Contents } from "../storage/shelf.js";
import { besideManifest, isNamedManifest, PEFT_SETTINGS } from "./adapter.js";
import { isNamedGguf, type UrlAddress } from "./address.js";
import { type Client, collect, type Reply, Unanswered } from "./http.js";
import { endingOf, ggufPath } from "./parts.js";
import { type Probe, probe, type Target } from "./probe.js";
import { RDRR_MANIFEST, type Shard, shardsOf } from "./rdrr.js";
import { KEPT_BYTES, keyOf, type Origin, RemoteFile } from "./remote-file.js";
import { GGUF, type Kind, type RemoteOptions } from "./source.js";

export class Site {
  private readonly probes = new Map<string, Probe | undefined>();
  private readonly files = new Map<string, Promise<RemoteFile | undefined>>();
  /** By the name of their manifest. */
  private readonly shards = new Map<string, Map<string, Shard>>();
  /** The name of a file that makes a folder a model. */
  private main?: string;
  /** The file that is looked for before a manifest. */
  private readonly config: string;
  /** The name of an adapter's manifest, if the URL is that of one. */
  private readonly named?: string;

  constructor(
    private readonly address: UrlAddress,
    kind: Kind,
    private readonly client: Client,
    private readonly sha256: RemoteOptions["sha256"],
    private readonly stored: Contents | undefined,
  ) {
    this.config = kind === "adapter" ? PEFT_SETTINGS : "config.json";
    const last = address.url.pathname.split("/").pop()!;
    if (kind === "adapter" && isNamedManifest(last)) this.named = last;
  }

  async open(): Promise<Origin> {
    const format = await this.format();
    await this.reach(format);
    return { format, find: (name) => this.find(name) };
  }

  /** Whether the server has other files now than those that are stored. */
  async hasChanged({ format, files, absent }: Contents): Promise<boolean> {
    await this.reach(format);
    const keys = [...files.filter(({ listed }) => !listed), ...absent.map((name) => ({ name, key: undefined }))];
    const changes = await Promise.all(keys.map(async ({ name, key }) => (await this.probe(name))?.key !== key));
    return changes.includes(true);
  }

  private async format(): Promise<Origin["format"]> {
    const path = this.address.url.pathname;
    if (isNamedGguf(path)) return "gguf";
    if (path.endsWith("/") || this.named) return "folder";
    if (this.stored?.complete) return this.stored.format;
    const [file, folder] = await Promise.allSettled([this.require(GGUF), this.reach("folder")]);
    if (file.status === "fulfilled" && new TextDecoder().decode(file.value.start).startsWith("GGUF")) return "gguf";
    if (folder.status === "fulfilled") return "folder";
    if (file.status === "rejected") {
      throw (file.reason as BlueshiftError).code === "unauthorized" ? file.reason : folder.reason;
    }
    const problem = `is neither a GGUF file nor a folder with ${this.config} or ${RDRR_MANIFEST}`;
    throw new BlueshiftError("invalid-model", `${this.address.id} ${problem}`);
  }

  /** Finds the file that a model must have. What the server says of it holds for the whole model. */
  private async reach(format: Origin["format"]): Promise<void> {
    if (format === "gguf") return void (await this.require(GGUF));
    if (this.main) return;
    if (this.named) {
      await this.require(RDRR_MANIFEST);
      this.main = RDRR_MANIFEST;
      return void this.probes.set(this.config, undefined);
    }
    try {
      await this.require(this.config);
      this.main = this.config;
    } catch (error) {
      const { code, cause } = error as BlueshiftError;
      if (code !== "not-found" && cause !== 403 && !(cause instanceof Unanswered)) throw error;
      await this.require(RDRR_MANIFEST).catch((other: BlueshiftError) => {
        if (other.code !== "not-found") throw code === "not-found" ? other : error;
        throw new BlueshiftError(code, messageOf(error).replace(/(?=; check the URL$)/, `, nor does ${RDRR_MANIFEST}`));
      });
      this.main = RDRR_MANIFEST;
      if (await this.meansAbsent(error as BlueshiftError)) this.probes.set(this.config, undefined);
    }
  }

  private find(name: string): Promise<RemoteFile | undefined> {
    if (!this.files.has(name)) {
      this.files.set(
        name,
        this.findListed(name).then((file) => file ?? this.findByProbe(name)),
      );
    }
    return this.files.get(name)!;
  }

  /** An RDRR manifest spares a request for each of its shards. */
  private async findListed(name: string): Promise<RemoteFile | undefined> {
    const folder = /^(\.\.\/[^/]+\/)?/.exec(name)![0];
    const list = folder + RDRR_MANIFEST;
    const manifest = this.main && name !== list && (await this.find(list));
    // A host that keeps the manifest compressed may do so with the shards, which only a probe shows.
    if (!manifest || manifest.about.packed || manifest.about.size > KEPT_BYTES) return undefined;
    if (!this.shards.has(list)) this.shards.set(list, shardsOf(await manifest.read(0, manifest.about.size, true)));
    const shard = this.shards.get(list)!.get(name.slice(folder.length));
    if (!shard) return undefined;
    const key = keyOf(this.sha256, [name, shard]);
    const about = { ...this.target(name), name, path: name, size: shard.size, key, resumable: true, listed: true };
    return new RemoteFile(about, this.client, this.sha256);
  }

  private async findByProbe(name: string): Promise<RemoteFile | undefined> {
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

  private async require(name: string): Promise<Probe> {
    const found = this.probes.get(name) ?? (await probe(this.target(name), this.client, this.sha256));
    this.probes.set(name, found);
    return found;
  }

  private async probe(name: string): Promise<Probe | undefined> {
    if (!this.probes.has(name)) {
      await this.require(name).catch(async (error: BlueshiftError) => {
        if (!(await this.meansAbsent(error))) throw error;
        this.probes.set(name, undefined);
      });
    }
    return this.probes.get(name);
  }

  private async meansAbsent({ code, cause }: BlueshiftError): Promise<boolean> {
    // S3 answers 403 for an absent file, unless the reader may list the bucket.
    if (code === "not-found" || cause === 403) return true;
    // Many servers leave CORS headers off a 404, which then looks like a dead connection. But that is not dead.
    if (!(cause instanceof Unanswered && this.main && this.probes.get(this.main)?.crossOrigin)) return false;
    return this.client.get(this.target(this.main).url, "0-0", () => true).catch(() => false);
  }

  private target(name: string): Target {
    const within = (base: string | URL) => {
      const url = new URL(base);
      const path = name.split("/").map(encodeURIComponent).join("/");
      const folder = url.pathname.replace(this.named ? /\/[^/]*$/ : /\/$/, "");
      const file = (this.named && besideManifest(this.named, path)) ?? path;
      url.pathname = ggufPath(url.pathname, name) ?? `${folder}/${file}`;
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
