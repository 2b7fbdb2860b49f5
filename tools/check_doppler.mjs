#!/usr/bin/env node
// Shows RDRR folders to Doppler's own manifest parser, config builder, tokenizer and hashes.
//
//     npm install --prefix /tmp/peer doppler-gpu@0.5.1
//     tools/check_doppler.mjs /tmp/peer/node_modules/doppler-gpu FOLDER...

import { readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const [peer, ...folders] = process.argv.slice(2);
if (folders.length === 0) {
  console.error("usage: check_doppler.mjs PACKAGE FOLDER...");
  process.exit(2);
}
/** @param {string} path */
const load = (path) => import(pathToFileURL(resolve(peer, "src", path)).href);
const { parseManifest } = await load("formats/rdrr/index.js");
const { parseModelConfig } = await load("inference/pipelines/text/config.js");
const { BundledTokenizer } = await load("inference/tokenizers/bundled.js");
const { computeHash } = await load("storage/shard-manager.js");
(await load("debug/index.js")).setLogLevel("error");

/**
 * Throws what Doppler finds wrong with a folder.
 * @param {string} folder
 * @returns {Promise<string>} What was checked.
 */
async function check(folder) {
  const manifest = parseManifest(await readFile(join(folder, "manifest.json"), "utf8"));
  for (const { filename, size, hash } of manifest.shards) {
    const bytes = await readFile(join(folder, filename));
    if (bytes.length !== size || (await computeHash(new Uint8Array(bytes), manifest.hashAlgorithm)) !== hash) {
      throw new Error(`${filename} does not have its size and hash`);
    }
  }
  const { numLayers, stopTokenIds } = parseModelConfig(manifest);
  if (manifest.tokenizer) {
    const special = { bosToken: manifest.tokenizer.bosTokenId, eosToken: stopTokenIds[0], deferSpecialTokens: true };
    const tokenizer = new BundledTokenizer({ ...manifest.tokenizer, ...special });
    tokenizer.load(JSON.parse(await readFile(join(folder, manifest.tokenizer.file), "utf8")));
  }
  return `${numLayers} layers, ${manifest.shards.length} shards`;
}

for (const folder of folders) {
  try {
    console.log(`${folder}: accepted, ${await check(folder)}`);
  } catch (error) {
    console.log(`${folder}: REFUSED: ${error instanceof Error ? error.message : error}`);
    process.exitCode = 1;
  }
}
