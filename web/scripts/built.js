// Keeps npm from packing a package with nothing in it. The types are the last that a build writes.

import { existsSync } from "node:fs";

if (!existsSync(new URL("../dist/types/index.d.ts", import.meta.url))) {
  console.error("the package is not built; run `npm run build` first");
  process.exit(1);
}
