// Builds the demo and serves it on this machine, cross-origin isolated so that the CPU has threads.

import { preview } from "vite";
import { buildSite, SITE } from "./site.js";

await buildSite();
const server = await preview({
  configFile: false,
  appType: "mpa",
  build: { outDir: SITE },
  preview: { headers: { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" } },
});
server.printUrls();
