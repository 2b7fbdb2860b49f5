// A repository of the Hugging Face Hub. Its revision is resolved once, and every file comes from that commit.

import { BlueshiftError } from "../errors.js";
import { type HubAddress, isNamedGguf } from "./address.js";
import { type Client, collect, type Reply } from "./http.js";
import { isNamedMmproj } from "./mmproj.js";
import { ggufPath, isLaterPart, unsplit } from "./parts.js";
import { isNamedShard, RDRR_MANIFEST } from "./rdrr.js";
import { keyOf, type Origin, RemoteFile } from "./remote-file.js";
import type { RemoteOptions } from "./source.js";

const DEFAULT_GGUF = "Q4_K_M";
const MAX_LISTING_BYTES = 64 * 2 ** 20;
const MAX_LISTING_PAGES = 100;

/** An entry of the Hub's tree. `oid` is Git's hash, and `lfs.oid` the SHA-256 of a large file. */
interface Listed {
  type: string;
  path: string;
  size: number;
  oid?: string;
  lfs?: { oid?: string };
}

export async function openHub(
  { id, repository, revision, tag }: HubAddress,
  hub: string,
  client: Client,
  sha256: RemoteOptions["sha256"],
): Promise<Origin> {
  const notHub = () =>
    new BlueshiftError("network", `${id} cannot be downloaded: ${hub} does not answer as a Hub does`);
  const refusal = (reply: Reply) => refusalOf(reply, id, client.tokenAdvice);
  const ask = (path: string) =>
    client.retry(id, () =>
      client.get(`${hub}/api/models/${repository}/${path}`, undefined, async (reply) => {
        if (reply.status !== 200) throw refusal(reply);
        const text = new TextDecoder().decode((await collect(reply, MAX_LISTING_BYTES)).bytes);
        try {
          return { json: JSON.parse(text) as unknown, link: reply.headers.get("link") ?? "" };
        } catch {
          throw notHub();
        }
      }),
    );

  const commit = ((await ask(`revision/${encodeURIComponent(revision)}`)).json as { sha?: string } | null)?.sha ?? "";
  if (!/^[0-9a-f]{40}$/.test(commit)) throw notHub();
  const listing = new Map<string, Listed>();
  for (let query: string | undefined = "?recursive=true", pages = 0; query; pages++) {
    const { json, link } = await ask(`tree/${commit}${query}`);
    if (!Array.isArray(json) || pages === MAX_LISTING_PAGES) throw notHub();
    for (const entry of json as (Listed | null)[]) {
      if (entry?.type !== "file") continue;
      if (typeof entry.path !== "string" || !Number.isSafeInteger(entry.size) || entry.size < 0) throw notHub();
      listing.set(entry.path, entry);
    }
    // Only the query is taken: a mirror may link to the Hub itself, and the token is not meant for that.
    query = /<[^>?]*(\?[^>]*)>;\s*rel="next"/.exec(link)?.[1];
  }

  const gguf = chooseGguf([...listing.keys()], repository, tag);
  const find = (name: string) => {
    const entry = listing.get((gguf && ggufPath(gguf, name)) ?? name);
    if (!entry) return undefined;
    const { path, size } = entry;
    // The Hub masks the hashes of a gated repository.
    const [large, small] = [entry.lfs?.oid, entry.oid].map((hash) => /^[0-9a-f]{40,64}$/.exec(hash ?? "")?.[0]);
    const key = (entry.lfs ? large : small) ?? keyOf(sha256, [commit, path]);
    const url = `${hub}/${repository}/resolve/${commit}/${path.split("/").map(encodeURIComponent).join("/")}`;
    const what = `${repository}/${path}`;
    const about = { name, path, size, key, url, what, sha256: large, resumable: true, refusal };
    return new RemoteFile(about, client, sha256);
  };
  return { format: gguf ? "gguf" : "folder", hub: { url: hub, commit }, find: (name) => Promise.resolve(find(name)) };
}

/** The GGUF file that an id means, or `undefined` if it means the repository's safetensors or RDRR shards. */
export function chooseGguf(names: string[], repository: string, tag: string | undefined): string | undefined {
  const isRdrr = names.includes(RDRR_MANIFEST) && names.some(isNamedShard);
  const isFolder = isRdrr || names.some((name) => name.endsWith(".safetensors"));
  if (!tag && (isFolder || !names.some(isNamedGguf))) return undefined;
  // Vision towers are GGUF files too, and are meant only by a tag that says so.
  const isMeant = (name: string) => isNamedMmproj(name) === isNamedMmproj(tag ?? "");
  const all = names.filter((name) => isNamedGguf(name) && isMeant(name) && !isLaterPart(name)).sort();
  // The name is the tag, or ends in it as a word: `F16` is not `BF16`. The number of a part may follow.
  // The plainest name wins.
  const ending = `${(tag ?? DEFAULT_GGUF).toLowerCase().replace(/\.gguf$/, "")}.gguf`;
  const endsInTag = (name: string) =>
    name.toLowerCase().endsWith(ending) && !/[\p{L}\p{N}]$/u.test(name.slice(0, -ending.length));
  const fits = (name: string) => endsInTag(name) || endsInTag(unsplit(name));
  const chosen = all.filter(fits).sort((a, b) => a.length - b.length)[0] ?? (!tag && all.length === 1 && all[0]);
  if (chosen) return chosen;
  const choices = all.length > 0 ? `name one after a colon: ${all.slice(0, 40).join(", ")}` : "it has none at all";
  throw new BlueshiftError("not-found", `${repository} has no GGUF file for ${tag ?? DEFAULT_GGUF}; ${choices}`);
}

function refusalOf({ status, headers }: Reply, id: string, token: string): BlueshiftError {
  const code = headers.get("x-error-code");
  if (code === "GatedRepo") {
    const remedy = `accept the terms on the model's page on the Hub, and ${token}`;
    return new BlueshiftError("unauthorized", `${id} is gated; ${remedy}`);
  }
  if (code === "RevisionNotFound") {
    return new BlueshiftError("not-found", `${id} does not exist; name a branch, tag or commit of the repository`);
  }
  if (![401, 403, 404].includes(status)) {
    return new BlueshiftError("network", `${id} cannot be downloaded: the server answered HTTP ${status}`);
  }
  // To a stranger, the Hub answers 401 for a private repository and for an absent one alike.
  return new BlueshiftError(
    status === 404 || code === "RepoNotFound" ? "not-found" : "unauthorized",
    `${id} is not available on the Hub (HTTP ${status}); check the spelling, or if it is private or gated, ${token}`,
  );
}
