#!/usr/bin/env python3
"""Writes a PEFT folder with a random LoRA adapter on all projections of a shape, to measure speed with.

It fits what make_model.py writes for that shape, and the shape 135m also fits SmolLM2. Only numpy is needed.
"""

import argparse
import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from shapes import SHAPES, Lfm2, Llama

# By their GGUF names.
MODULES = {
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_out": "linear_attn.out_proj",
}
LFM2_MODULES = MODULES | {
    "attn_output": "self_attn.out_proj",
    "ffn_gate": "feed_forward.w1",
    "ffn_up": "feed_forward.w3",
    "ffn_down": "feed_forward.w2",
    "shortconv.in_proj": "conv.in_proj",
    "shortconv.out_proj": "conv.out_proj",
}
# Small, so that a real model still makes sense.
DEVIATION = 0.01


def list_tensors(shape: Llama, rank: int) -> Iterator[tuple[str, list[int]]]:
    modules = LFM2_MODULES if isinstance(shape, Lfm2) else MODULES
    for layer in range(shape.layers):
        for weight in (*shape.mixer(layer), *shape.feed_forward()):
            if module := modules.get(weight.name.removesuffix(".weight")):
                rows, cols = weight.shape
                yield f"base_model.model.model.layers.{layer}.{module}.lora_A.weight", [rank, cols]
                yield f"base_model.model.model.layers.{layer}.{module}.lora_B.weight", [rows, rank]


def write_adapter(folder: Path, shape: Llama, rank: int) -> None:
    tensors, header, end = dict(list_tensors(shape, rank)), {}, 0
    for name, axes in tensors.items():
        start, end = end, end + 4 * math.prod(axes)
        header[name] = {"dtype": "F32", "shape": axes, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    values = np.random.default_rng(1).standard_normal(end // 4, np.float32) * np.float32(DEVIATION)
    targets = sorted({name.split(".")[-3] for name in tensors})
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    weights = struct.pack("<Q", len(encoded)) + encoded + values.astype("<f4").tobytes()
    (folder / "adapter_model.safetensors").write_bytes(weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--rank", type=int, default=16, help="from 1 to 1024 (%(default)s)")
    args = parser.parse_args()
    if not 1 <= args.rank <= 1024:
        parser.error("the rank must be from 1 to 1024")
    try:
        write_adapter(args.out, SHAPES[args.shape], args.rank)
    except OSError as error:
        raise SystemExit(f"cannot write {args.out}: {error.strerror}") from error


if __name__ == "__main__":
    main()
