// Builds the demo as static files, which work from any path of any file host.

import { build, type Plugin } from "esbuild";
import { createHash } from "node:crypto";
import { cp, readdir, readFile, rm } from "node:fs/promises";
import { join, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { buildInterface } from "./interface.js";

const web = fileURLToPath(new URL("..", import.meta.url));
export const SITE = join(web, "site");

/** The package finds its worker and its wasm beside itself, so it is copied and not bundled. */
const packageAsCopy: Plugin = {
  name: "package-as-copy",
  setup(bundler) {
    bundler.onResolve({ filter: /^blueshift-llm$/ }, () => ({ path: "./blueshift/index.js", external: true }));
  },
};

/** `dist` is the built package. */
export async function buildSite({ dist = join(web, "dist"), site = SITE } = {}): Promise<void> {
  // The demo has no grammars, and its service worker fetches every file.
  const packageFiles = (await readdir(dist, { withFileTypes: true })).filter(
    (entry) => entry.isFile() && entry.name !== "grammar.wasm",
  );
  await rm(site, { recursive: true, force: true });
  for (const { name } of packageFiles) await cp(join(dist, name), join(site, "blueshift", name));

  await buildInterface("demo", site, { plugins: [packageAsCopy] });
  await build({
    entryPoints: [join(web, "demo/service-worker.ts")],
    outdir: site,
    bundle: true,
    minify: true,
    define: { SITE: JSON.stringify(await listSite(site)) },
  });
}

/** The files to keep offline. Their hash changes the service worker, which makes browsers install it again. */
async function listSite(site: string): Promise<{ files: string[]; version: string }> {
  const paths = (await readdir(site, { withFileTypes: true, recursive: true }))
    .filter((entry) => entry.isFile() && !entry.name.endsWith(".map"))
    .map((entry) => join(entry.parentPath, entry.name))
    .sort();
  const hash = createHash("sha256");
  for (const path of paths) hash.update(await readFile(path));
  return { files: paths.map((path) => relative(site, path).replaceAll(sep, "/")), version: hash.digest("hex") };
}
