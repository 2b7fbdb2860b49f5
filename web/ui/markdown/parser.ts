// The page's side of the Markdown worker.

import { unparsed, type Parsed } from "./tree.js";

const PATIENCE_MS = 3000;

const start = () => new Worker("markdown.js");
let worker = start();

/** Never fails: if the worker gives no answer in time, it is replaced, and the text is shown as it is. */
export function parseInWorker(text: string): Promise<Parsed> {
  const { port1: answer, port2 } = new MessageChannel();
  worker.postMessage(text, [port2]);
  return new Promise<Parsed>((resolve) => {
    const timer = setTimeout(() => {
      worker.terminate();
      worker = start();
      resolve(unparsed(text));
    }, PATIENCE_MS);
    answer.onmessage = ({ data }: MessageEvent<Parsed>) => {
      clearTimeout(timer);
      resolve(data);
    };
  }).finally(() => answer.close());
}
