// Builds the server's chat page, by default into its crate. It is committed there, so that Cargo needs no Node.

import { appendFile, rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import { buildInterface } from "./interface.js";

const NOTE = "Generated from web/page and web/ui by `npm --prefix web run page`. Do not edit.";

const [, , given] = process.argv;
const folder = given ? resolve(given) : join(import.meta.dirname, "../../crates/server/page");
if (!given) await rm(folder, { recursive: true, force: true });
await buildInterface("page", folder, { banner: { js: `/* ${NOTE} */`, css: `/* ${NOTE} */` } });
await appendFile(join(folder, "index.html"), `<!-- ${NOTE} -->\n`);
