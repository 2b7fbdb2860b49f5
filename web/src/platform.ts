// Workers, as browsers and Node each have them. Node's modules are asked for at run time, so bundlers never see them.

import { BlueshiftError, crash, messageOf } from "./errors.js";

/** Tells the engine's own workers from any other that imports it. */
const WORKER_NAME = "blueshift";

export interface Channel {
  post(message: unknown, transfer?: ArrayBuffer[]): void;
  listen(receive: (message: never) => void): void;
}

export interface Thread extends Channel {
  /** Whether Node has to wait for it before it exits. */
  setBusy(busy: boolean): void;
  terminate(): void;
}

/** The process, in Node and its likes. A page that has one too, as in Electron, counts as a page. */
export function node(): NodeJS.Process | undefined {
  const { process } = globalThis as { process?: NodeJS.Process };
  return process?.versions?.node && !("document" in globalThis || "importScripts" in globalThis) ? process : undefined;
}

export function spawn(url: string, onCrash: (error: BlueshiftError) => void): Thread {
  const threads = node()?.getBuiltinModule("node:worker_threads");
  if (threads) {
    // The flags of the process, such as --input-type, are not for a worker.
    const worker = new threads.Worker(new URL(url), { workerData: WORKER_NAME, execArgv: [] });
    worker.on("error", (error) => onCrash(crash(messageOf(error))));
    return {
      post: (message, transfer) => worker.postMessage(message, transfer),
      listen: (receive) => worker.on("message", receive as (message: unknown) => void),
      setBusy: (busy) => (busy ? worker.ref() : worker.unref()),
      terminate: () => void worker.terminate(),
    };
  }
  // A worker's script must be of the page's origin, but it may import one from a CDN.
  const foreign = new URL(url).origin !== location.origin;
  const stub = foreign && URL.createObjectURL(new Blob([`import ${JSON.stringify(url)}`], { type: "text/javascript" }));
  const worker = new Worker(stub || url, { type: "module", name: WORKER_NAME });
  worker.addEventListener("error", (event) => {
    event.preventDefault();
    // A browser does not say why a script did not load.
    const remedy = "check the connection, that the file is served there, and the Content Security Policy";
    onCrash(event.message ? crash(event.message) : new BlueshiftError("network", `cannot load ${url}; ${remedy}`));
  });
  const terminate = (): void => {
    worker.terminate();
    if (stub) URL.revokeObjectURL(stub);
  };
  return { ...channelOf(worker), setBusy: () => {}, terminate };
}

/** The way to whoever spawned this thread, if that was `spawn`. */
export function parent(): Channel | undefined {
  const threads = node()?.getBuiltinModule("node:worker_threads");
  if (!threads)
    return "importScripts" in globalThis && self.name === WORKER_NAME ? channelOf(self as never) : undefined;
  const port = threads.workerData === WORKER_NAME ? threads.parentPort : null;
  if (!port) return undefined;
  return {
    post: (message, transfer) => port.postMessage(message, transfer),
    listen: (receive) => port.on("message", receive as (message: unknown) => void),
  };
}

function channelOf(port: Worker): Channel {
  return {
    post: (message, transfer = []) => port.postMessage(message, transfer),
    listen: (receive) => port.addEventListener("message", (event) => receive(event.data as never)),
  };
}

/** Takes the traps on this thread that end up as rejections which nobody handles. */
export function onStrayTrap(take: (trap: Error) => void): void {
  const taken = (reason: unknown): boolean => reason instanceof WebAssembly.RuntimeError && (take(reason), true);
  if (node()) node()?.on("unhandledRejection", taken);
  else addEventListener("unhandledrejection", (event) => taken(event.reason) && event.preventDefault());
}

/** Lets waiting messages in. A timer would take 4 ms, and a whole second in a hidden tab. */
export function nextTask(): Promise<void> {
  return new Promise((resolve) => {
    if (node()) return void setImmediate(resolve);
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}
