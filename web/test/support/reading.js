// Uses a `Source` as the engine does, in Node or in a page.

const NAMES = ["config.json", "model.safetensors", "tokenizer.json", "chat_template.jinja"];
const PIECE_BYTES = 3_000_001;

/** Opens the files and reads their headers. Gives the readers of those that exist. */
export async function readHeaders(source) {
  const readers = new Map();
  for (const name of source.format === "gguf" ? ["model.gguf"] : NAMES) {
    const reader = await source.open(name);
    if (!reader) continue;
    readers.set(name, reader);
    if (name === "tokenizer.json") continue;
    await reader.read(0, Math.min(32, reader.size));
    if (reader.size > 8) await reader.read(8, Math.min(20_000, reader.size - 8));
  }
  return readers;
}

/** Downloads, and reads every file from its last piece to its first. It closes the source. */
export async function readModel(source, report = () => {}) {
  try {
    const readers = await readHeaders(source);
    const measured = await source.measure();
    await readers.get("tokenizer.json")?.read(0, readers.get("tokenizer.json").size);
    const outcome = await source.download(report);
    const files = {};
    for (const name of readers.keys()) {
      const reader = await source.open(name);
      files[name] = new Uint8Array(reader.size);
      for (let end = reader.size; end > 0; end -= PIECE_BYTES) {
        const start = Math.max(0, end - PIECE_BYTES);
        files[name].set(await reader.read(start, end - start), start);
      }
    }
    return { ...measured, ...outcome, files };
  } finally {
    await source.close();
  }
}
