// Compiles the wasm modules. Wasm cannot detect features at run time, so the engine has one for each set of them.

import { execFileSync, type ExecFileSyncOptions } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { storeDifferences } from "./differences.js";
import { countHashes } from "./names.js";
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

/** What passes go by. They run none themselves. */
const LEVELS = ["--shrink-level=2", "--optimize-level=2"];

/** Binaryen's own pipelines inline and restructure, which makes a module smaller and its gzipped form larger. */
const PASSES = [
  "debuginfo",
  // The stack lies first, and ends at address 0.
  ...["low-memory-unused", "optimize-added-constants-propagate"],
  ...["dce", "remove-unused-names", "dae", "precompute", "code-folding", "rse", "remove-unused-module-elements"],
  ...["coalesce-locals", "simplify-locals-nostructure", "vacuum", "optimize-instructions", "remove-unused-brs"],
  ...[
    "merge-blocks",
    "duplicate-function-elimination",
    "dae",
    "code-pushing",
    "coalesce-locals",
    "remove-unused-names",
  ],
  ...["merge-blocks", "vacuum", "reorder-locals", "duplicate-function-elimination"],
].map((pass) => `--${pass}`);

/** A derived `Debug` then prints only a name. Not for a crate whose values we format, as a kernel's key does minijinja's. */
const TERSE = "-Zfmt-debug=shallow";
/** See `crates/web/examples/without.rs`. */
const without = (...features: string[]): string[] => features.map((feature) => `--without=${feature}`);

/** At level "s", what is marked `#[inline]` is copied up to a cost of 325. This saves 20 kB, and their loops run as fast. */
const LESS_INLINE = "-Cllvm-args=-inlinehint-threshold=100";

const flagsFor = (dependencies: Record<string, string[]>): string[] =>
  Object.entries(dependencies).map(
    ([name, flags]) => `--config=profile.web.package.${name}.rustflags=${JSON.stringify(flags)}`,
  );

/** What makes single crates smaller. */
const TRIMMED = flagsFor({
  // Each only speeds up some patterns, and a tokenizer's run on the lazy DFA. They match the same without.
  "regex-automata": [
    TERSE,
    ...without("dfa-build", "dfa-search", "dfa-onepass", "nfa-backtrack"),
    ...without("perf-literal-multisubstring", "perf-literal-substring", "perf-inline"),
  ],
  "fancy-regex": [TERSE, LESS_INLINE],
  tokenizers: [TERSE],
  "wgpu-types": [TERSE],
  // A build for release never turns it on.
  minijinja: without("debug"),
  "blueshift-dtypes": [LESS_INLINE],
  "blueshift-web": [LESS_INLINE],
  serde_json: [LESS_INLINE],
});

/** A constraint may name these properties. Tokenizers' patterns name only general categories and scripts. */
const FEWER_TABLES = flagsFor({
  "regex-syntax": [TERSE, ...without("unicode-age", "unicode-bool", "unicode-segment")],
});

const PLAIN = {
  // The smaller sorts save 30 kB. They would show only in sampling on the CPU, next to a model that has threads.
  cargo: ["-Zbuild-std-features=optimize_for_size"],
  rustc: ["-Ctarget-feature=+simd128"],
  passes: [],
};

export const MODULES = {
  main: { ...PLAIN, crate: "blueshift-web", cargo: [...PLAIN.cargo, ...FEWER_TABLES, "--features=gpu"] },
  // llguidance exports a C interface wherever it is linked, which is also why this cannot be built with `main`.
  grammar: { ...PLAIN, crate: "blueshift-web-grammar", passes: ["--remove-exports=llg_*"] },
  threads: {
    crate: "blueshift-web",
    cargo: FEWER_TABLES,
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

/** A program in `crates/web/examples`. */
const example = (name: string): string =>
  join(BINDINGS, "../debug/examples", process.platform === "win32" ? `${name}.exe` : name);

export function compile(name: Name): void {
  const library = join(run("rustc", ["--print=sysroot"], { stdio: "pipe" }), "lib/rustlib");
  if (!existsSync(join(library, TARGET))) run("rustup", ["target", "add", TARGET]);
  if (!existsSync(join(library, "src"))) run("rustup", ["component", "add", "rust-src"]);

  const { crate, cargo, rustc, passes } = MODULES[name];
  // A panic gives its message and not its place, and no path names whoever built it.
  const flags = [...rustc, `--remap-path-prefix=${homedir()}=~`, "-Zlocation-detail=none"];
  // The standard library that ships has no atomics, and is not built for size.
  const build = ["build", "--locked", `--package=${crate}`, "--profile=web", "-Zbuild-std=std,panic_abort"];
  run("cargo", ["build", "--locked", "--example=bindgen", "--example=without"]);
  run("cargo", [...build, `--target=${TARGET}`, "-Zprofile-rustflags", ...TRIMMED, ...cargo], {
    env: {
      ...process.env,
      // The `-Z` options are not yet stable.
      RUSTC_BOOTSTRAP: "1",
      RUSTC_WRAPPER: example("without"),
      CARGO_ENCODED_RUSTFLAGS: flags.join("\x1f"),
    },
  });
  const module = join(BINDINGS, "..", TARGET, "web", `${crate.replaceAll("-", "_")}.wasm`);
  run(example("bindgen"), [module, BINDINGS, name]);
  const bound = join(BINDINGS, `${name}_bg.wasm`);
  const optimizer = fileURLToPath(import.meta.resolve("binaryen/bin/wasm-opt"));
  const optimize = (...passes: string[]) =>
    run(process.execPath, [optimizer, bound, ...LEVELS, ...passes, "-o", bound]);
  optimize(...passes, ...PASSES);
  // The order of the functions saves 100 kB, gzipped.
  writeFileSync(bound, nameByLikeness(readFileSync(bound)));
  optimize("--vacuum", "--reorder-locals", "--reorder-functions-by-name", "--strip-debug", "--strip-target-features");
  const [finished, script] = [storeDifferences(readFileSync(bound)), join(BINDINGS, `${name}.js`)];
  writeFileSync(script, countHashes(finished, readFileSync(script, "utf8")));
  writeFileSync(bound, finished);
}
