// Runs the tests against `dist/`, a file at a time, since most start a browser. Arguments name the files to run.

import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";

process.chdir(join(import.meta.dirname, ".."));
const all = readdirSync("test").filter((name) => name.endsWith(".test.js"));
const files = process.argv.length > 2 ? process.argv.slice(2) : all.map((name) => join("test", name));
const options = [
  "--test",
  "--test-concurrency=1",
  "--test-timeout=1200000",
  "--test-force-exit",
  "--test-reporter=spec",
];
process.exitCode =
  spawnSync(process.execPath, ["--import=tsx", ...options, ...files], { stdio: "inherit" }).status ?? 1;
