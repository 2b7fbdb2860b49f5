// The syntax of a remote model's address: a Hub id, `owner/name[@revision][:tag]`, or a URL.

import { BlueshiftError } from "../errors.js";
import type { Quantization } from "../types/index.js";
import { PEFT_FILE } from "./adapter.js";

export const HUB = "https://huggingface.co";

export interface HubAddress {
  /** What the model is called and stored as. */
  id: string;
  repository: string;
  revision: string;
  tag?: string;
  /** The Hub, if the address names one. */
  hub?: string;
}

export interface UrlAddress {
  /** The URL without its secrets. */
  id: string;
  url: URL;
}

/** Parameters that say who may read a file, and not which file it is: those of S3, Google, CloudFront and Azure. */
const CREDENTIAL =
  /^(x-amz-.*|x-goog-.*|.*(signature|token|secret|password|accessid|accesskeyid|api[-_]?key)|auth|authorization|jwt|expires|policy|key-pair-id|download)$/i;
const AZURE_CREDENTIAL = /^(sig|s[a-z]{1,4})$/;
/** People paste the link of a file that they see in a model's folder. */
const FILE_OF_FOLDER = /(?<=\/)((config|manifest)\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?)$/;

export const QUANTIZATIONS = [
  ...(["q4_k_m", "q5_k_m", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k"] as const),
  ...(["f16", "bf16", "f32"] as const),
] satisfies Quantization[];

/**
 * A model that was quantised here is stored under its source's id, with `#` and the type. An adapter has an ending too,
 * since one repository may hold both.
 */
export const storedId = (id: string, ending?: Quantization | "adapter") => (ending ? `${id}#${ending}` : id);

export function splitStoredId(text: string): { id: string; quantize?: Quantization; adapter?: true } {
  if (text.endsWith("#adapter")) return { id: text.slice(0, text.lastIndexOf("#")), adapter: true };
  const quantize = QUANTIZATIONS.find((type) => text.toLowerCase().endsWith(`#${type}`));
  return quantize ? { id: text.slice(0, text.lastIndexOf("#")), quantize } : { id: text };
}

export const isNamedGguf = (name: string) => /\.gguf$/i.test(name);

/** `undefined` for what can only be meant as a path, so that a mistyped one is not sent to the Hub. */
export function parseHubId(text: string): HubAddress | undefined {
  const [, repository, revision = "main", tag] = /^(\w[\w.-]*\/\w[\w.-]*)(?:@([^:]+))?(?::(.+))?$/.exec(text) ?? [];
  if (!repository || repository.includes("--") || isNamedGguf(repository) || /^\.\.?$/.test(revision)) return undefined;
  const id = repository + (revision === "main" ? "" : `@${revision}`) + (tag ? `:${tag}` : "");
  return { id, repository, revision, tag };
}

/** Takes a Hub id or an absolute URL. */
export function parseAddress(text: string): HubAddress | UrlAddress {
  const hubId = parseHubId(text);
  if (hubId) return hubId;
  if (!/^https?:/i.test(text) || !URL.canParse(text)) {
    throw new BlueshiftError("invalid-input", `${JSON.stringify(text)} is neither a Hub id nor an HTTP URL`);
  }
  const url = new URL(text);
  if (url.username || url.password) {
    throw new BlueshiftError("invalid-input", "a model's URL cannot hold a password; send it in the option `headers`");
  }
  url.hash = "";
  url.pathname = url.pathname.replace(FILE_OF_FOLDER, "").replace(PEFT_FILE, "");
  if (/^(www\.)?(huggingface|hf)\.co$/.test(url.host)) {
    const page = parseHubPage(url.pathname);
    if (page) return { ...page, hub: HUB };
    url.pathname = url.pathname.replace(/^((?:\/[^/]+){2,3}?)\/(?:blob|tree)\//, "$1/resolve/");
  }

  const id = new URL(url);
  for (const name of url.searchParams.keys()) {
    if (CREDENTIAL.test(name) || (url.searchParams.has("sig") && AZURE_CREDENTIAL.test(name))) {
      id.searchParams.delete(name);
    }
  }
  return { id: id.href, url };
}

/** The id that a page of the Hub stands for: that of a repository, or of a GGUF file in one. */
function parseHubPage(path: string): HubAddress | undefined {
  const page = /^\/([^/]+\/[^/]+)(?:\/(?:tree|blob|resolve)\/(refs\/pr\/\d+|[^/]+)(?:\/(.+\.gguf))?)?\/?$/i.exec(path);
  if (!page) return undefined;
  try {
    return parseHubId(decodeURIComponent(`${page[1]}@${page[2] ?? "main"}${page[3] ? `:${page[3]}` : ""}`));
  } catch {
    return undefined; // A stray percent sign.
  }
}
