// Compiles the wasm modules. Wasm cannot detect features at run time, so the engine has one for each set of them.

import { execFileSync, type ExecFileSyncOptions } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { storeDifferences } from "./differences.js";
import { nameByLikeness } from "./order.js";

const TARGET = "wasm32-unknown-unknown";
const ROOT = resolve(import.meta.dirname, "../..");

/** Where each module's `NAME.js` and `NAME_bg.wasm` are left. */
export const BINDINGS = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "bindings");

const SHARED_MEMORY = [
  "--shared-memory",
  "--import-memory",
  `--max-memory=${2 ** 32}`,
  ...["__wasm_init_tls", "__tls_size", "__tls_align", "__tls_base"].map((name) => `--export=${name}`),
];

/** The order of the functions saves 100 kB, gzipped. Binaryen's own levels inline, which gains gzip nothing. */
const PASSES = [
  ...["dce", "remove-unused-names", "dae", "precompute", "code-folding", "rse", "remove-unused-module-elements"],
  ...["coalesce-locals", "simplify-locals", "vacuum", "optimize-instructions", "remove-unused-brs", "merge-blocks"],
  ...["reorder-locals", "duplicate-function-elimination", "reorder-functions-by-name", "strip-debug"],
  "strip-target-features",
].map((pass) => `--${pass}`);

const PLAIN = {
  // The smaller sorts save 30 kB. They would show only in sampling on the CPU, next to a model that has threads.
  cargo: ["-Zbuild-std-features=optimize_for_size"],
  rustc: ["-Ctarget-feature=+simd128"],
  passes: [],
};

export const MODULES = {
  main: { ...PLAIN, crate: "blueshift-web", cargo: [...PLAIN.cargo, "--features=gpu"] },
  // llguidance exports a C interface wherever it is linked, which is also why this cannot be built with `main`.
  grammar: { ...PLAIN, crate: "blueshift-web-grammar", passes: ["--remove-exports=llg_*"] },
  threads: {
    crate: "blueshift-web",
    cargo: [],
    rustc: ["-Ctarget-feature=+atomics,+simd128,+relaxed-simd", ...SHARED_MEMORY.map((flag) => `-Clink-arg=${flag}`)],
    passes: [],
  },
};

export type Name = keyof typeof MODULES;

function run(program: string, args: string[], options: ExecFileSyncOptions = {}): string {
  try {
    return String(execFileSync(program, args, { cwd: ROOT, stdio: "inherit", ...options })).trim();
  } catch (error) {
    const absent = (error as NodeJS.ErrnoException).code === "ENOENT";
    console.error(absent ? `${program} is not on the path; install Rust with rustup` : `${program} failed`);
    process.exit(1);
  }
}

export function compile(name: Name): void {
  const library = join(run("rustc", ["--print=sysroot"], { stdio: "pipe" }), "lib/rustlib");
  if (!existsSync(join(library, TARGET))) run("rustup", ["target", "add", TARGET]);
  if (!existsSync(join(library, "src"))) run("rustup", ["component", "add", "rust-src"]);

  const { crate, cargo, rustc, passes } = MODULES[name];
  // Panic messages name source files, and should not name whoever built them.
  const flags = [...rustc, `--remap-path-prefix=${homedir()}=~`, "-Zlocation-detail=file"];
  // The standard library that ships has no atomics, and is not built for size.
  const build = ["build", "--locked", `--package=${crate}`, "--profile=web", "-Zbuild-std=std,panic_abort"];
  run("cargo", [...build, `--target=${TARGET}`, ...cargo], {
    // The `-Z` options are not yet stable.
    env: { ...process.env, RUSTC_BOOTSTRAP: "1", CARGO_ENCODED_RUSTFLAGS: flags.join("\x1f") },
  });
  const module = join(BINDINGS, "..", TARGET, "web", `${crate.replaceAll("-", "_")}.wasm`);
  run("cargo", ["run", "--locked", "--example=bindgen", "--", module, BINDINGS, name]);
  const bound = join(BINDINGS, `${name}_bg.wasm`);
  writeFileSync(bound, nameByLikeness(readFileSync(bound)));
  const optimizer = fileURLToPath(import.meta.resolve("binaryen/bin/wasm-opt"));
  run(process.execPath, [optimizer, bound, ...passes, ...PASSES, "-o", bound]);
  writeFileSync(bound, storeDifferences(readFileSync(bound)));
}
