// Builds a page around the interface in `ui/`: the demo, or the server's.

import { build, type BuildOptions } from "esbuild";
import { cp, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";

const web = join(import.meta.dirname, "..");

/** The folder `page` has `index.html`, `style.css` and `main.ts`. `<!-- include NAME -->` stands for a file of `ui/`. */
export async function buildInterface(page: string, outdir: string, options: BuildOptions): Promise<void> {
  const shared: BuildOptions = { absWorkingDir: web, outdir, bundle: true, minify: true, ...options };
  await build({ ...shared, entryPoints: [`${page}/style.css`, `${page}/main.ts`], format: "esm" });
  await build({ ...shared, entryPoints: { markdown: "ui/markdown/worker.ts" } });
  await cp(join(web, "ui/icon.svg"), join(outdir, "icon.svg"));

  let html = await readFile(join(web, page, "index.html"), "utf8");
  for (const [comment, name] of html.matchAll(/<!-- include (\S+) -->/g)) {
    const part = await readFile(join(web, "ui", name!), "utf8");
    html = html.replace(comment, () => part);
  }
  await writeFile(join(outdir, "index.html"), html);
}
