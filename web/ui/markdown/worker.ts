// Parses off the page's thread, because some Markdown takes quadratic time or worse.

import { parse } from "./parse.js";

self.onmessage = ({ data, ports }: MessageEvent<string>) => ports[0]?.postMessage(parse(data));
