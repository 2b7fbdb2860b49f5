// The real `blueshift serve`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { binary } from "./models.js";

/** Starts it on a free port, and waits until it has loaded its models. */
export async function startServer(...args) {
  const command = ["serve", "--json", "--port=0", "--device=cpu", "--threads=1", ...args];
  const child = spawn(binary(), command, { stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(child, "exit");
  const close = () => (child.kill("SIGKILL"), ended);
  for await (const line of createInterface(child.stdout)) return { url: JSON.parse(line).url, close };
  throw new Error("blueshift serve ended before it listened");
}
