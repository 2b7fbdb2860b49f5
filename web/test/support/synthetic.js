// Models too large to write to disk, as readers that make their bytes up.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export function readerOf(bytes) {
  return { size: bytes.length, read: (offset, length) => bytes.subarray(offset, offset + length) };
}

export function readersOf(folder) {
  return Object.fromEntries(readdirSync(folder).map((name) => [name, readerOf(readFileSync(join(folder, name)))]));
}

/** A safetensors file whose data is `zeros` zero bytes, and then `tail`. It counts what is read of the data. */
export function safetensors(header, zeros, tail = Buffer.alloc(0)) {
  const json = Buffer.from(JSON.stringify(header));
  const head = Buffer.concat([new Uint8Array(BigUint64Array.of(BigInt(json.length)).buffer), json]);
  return {
    size: head.length + zeros + tail.length,
    dataRead: 0,
    read(offset, length) {
      if (offset + length <= head.length) return head.subarray(offset, offset + length);
      this.dataRead += length;
      const start = offset - head.length - zeros;
      return start < 0 ? new Uint8Array(length) : tail.subarray(start, start + length);
    },
  };
}

/** The config and the safetensors header of a Llama in bf16. */
export function llama({ layers, hidden, inner, heads, kvHeads, vocab }) {
  const kv = (hidden / heads) * kvHeads;
  const shapes = { "model.embed_tokens": [vocab, hidden], "model.norm": [hidden] };
  const layer = {
    input_layernorm: [hidden],
    post_attention_layernorm: [hidden],
    "self_attn.q_proj": [hidden, hidden],
    "self_attn.k_proj": [kv, hidden],
    "self_attn.v_proj": [kv, hidden],
    "self_attn.o_proj": [hidden, hidden],
    "mlp.gate_proj": [inner, hidden],
    "mlp.up_proj": [inner, hidden],
    "mlp.down_proj": [hidden, inner],
  };
  for (let index = 0; index < layers; index++) {
    for (const [name, shape] of Object.entries(layer)) shapes[`model.layers.${index}.${name}`] = shape;
  }
  let bytes = 0;
  const header = {};
  for (const [name, shape] of Object.entries(shapes)) {
    const data_offsets = [bytes, (bytes += shape.reduce((size, length) => size * length, 2))];
    header[`${name}.weight`] = { dtype: "BF16", shape, data_offsets };
  }
  const config = {
    model_type: "llama",
    num_hidden_layers: layers,
    hidden_size: hidden,
    intermediate_size: inner,
    num_attention_heads: heads,
    num_key_value_heads: kvHeads,
    vocab_size: vocab,
    tie_word_embeddings: true,
  };
  return {
    "config.json": readerOf(Buffer.from(JSON.stringify(config))),
    "model.safetensors": safetensors(header, bytes),
  };
}
