// Builds `dist/`, and fails if a page would have to download too much. Arguments name the wasm modules to
// compile, and --js none; the others are reused.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build, type Plugin } from "esbuild";
import { BINDINGS, compile, MODULES, type Name } from "./wasm.js";

const MOST_GZIPPED_BYTES = 1_500_000;

/** wasm-bindgen writes a script that holds one instance. Inside a function, it serves any number. */
const bindings: Plugin = {
  name: "bindings",
  setup(build) {
    build.onResolve({ filter: /^bindings:/ }, ({ path }) => ({ path: path.split(":")[1], namespace: "bindings" }));
    build.onLoad({ filter: /./, namespace: "bindings" }, ({ path }) => {
      const script = readFileSync(join(BINDINGS, `${path}.js`), "utf8");
      const scope = "{ reportPanic, queueMicrotask, nextTask, guideMaker }";
      // A grammar's instance is dropped whole after a trap. A finalizer would call into it later, and trap uncaught.
      const hidden = path === "grammar" ? "let FinalizationRegistry;" : "";
      return { contents: `export default (${scope}) => { ${hidden} ${script}; return wasm_bindgen; }` };
    });
  },
};

process.chdir(join(import.meta.dirname, ".."));
mkdirSync("dist", { recursive: true });
for (const name of Object.keys(MODULES) as Name[]) {
  if (process.argv.length === 2 || process.argv.includes(name)) compile(name);
  copyFileSync(join(BINDINGS, `${name}_bg.wasm`), `dist/${name}.wasm`);
}
for (const licence of ["LICENSE-APACHE", "LICENSE-MIT"]) copyFileSync(join("..", licence), join("dist", licence));

const common = { bundle: true, format: "esm", target: "es2022", logLevel: "warning" } as const;
// The entry keeps its comments, some of which are for the bundlers of its users.
await build({ ...common, entryPoints: ["src/index.ts"], outfile: "dist/index.js" });
await build({
  ...common,
  entryPoints: ["src/engine/worker.ts"],
  outfile: "dist/worker.js",
  minify: true,
  plugins: [bindings],
});
rmSync("dist/types", { recursive: true, force: true });
const tsc = fileURLToPath(import.meta.resolve("typescript/bin/tsc"));
execFileSync(process.execPath, [tsc, "--project", "tsconfig.types.json"], { stdio: "inherit" });

const gzipped = (file: string) => gzipSync(readFileSync(join("dist", file)), { level: 9 }).length;
for (const variant of ["main", "threads"]) {
  const files = ["index.js", "worker.js", `${variant}.wasm`];
  const bytes = files.reduce((sum, file) => sum + gzipped(file), 0);
  console.log(`${files.join(" + ")}: ${Math.round(bytes / 1000)} kB gzipped, of ${MOST_GZIPPED_BYTES / 1000} allowed`);
  if (bytes > MOST_GZIPPED_BYTES) process.exitCode = 1;
}
console.log(`grammar.wasm, for a page that needs it: ${Math.round(gzipped("grammar.wasm") / 1000)} kB gzipped`);
