// What the sources need to know of adapters. The engine reads them.

import { RDRR_MANIFEST } from "./rdrr.js";

/** The file that makes a folder a PEFT adapter. */
export const PEFT_SETTINGS = "adapter_config.json";

/** Either of PEFT's files stands for its folder. */
export const PEFT_FILE = /(?<=^|[/\\])adapter_(config\.json|model\.safetensors)$/;

/** Doppler's manifest of an adapter can have any name, and has its files beside it. */
export const isNamedManifest = (path: string) => /\.json$/i.test(path) && !PEFT_FILE.test(path);

/**
 * The real name of the file that the engine calls `name`, in the folder of a manifest that was named itself. That goes
 * before any other adapter there.
 */
export function besideManifest(manifest: string, name: string): string | undefined {
  return name === RDRR_MANIFEST ? manifest : name === PEFT_SETTINGS ? undefined : name;
}
