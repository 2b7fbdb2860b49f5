// Installs the development dependencies, unless those of this lock file are there. It can rely on none of them.

import { execSync } from "node:child_process";
import { copyFileSync, existsSync, readFileSync } from "node:fs";

const [wanted, installed] = ["package-lock.json", "node_modules/.installed-lock.json"];
if (!existsSync(installed) || !readFileSync(installed).equals(readFileSync(wanted))) {
  execSync("npm ci --include=dev --ignore-scripts --no-audit --no-fund", { stdio: "inherit" });
  copyFileSync(wanted, installed);
}
