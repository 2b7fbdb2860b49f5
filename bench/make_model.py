#!/usr/bin/env python3
"""Writes a GGUF file with the shape of a real model and random weights, to measure speed with.

Without --vocabulary, the file takes token ids only. Only numpy is needed.
"""

import argparse
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from shapes import SHAPES, Llama, Weight

ALIGNMENT = 32
PIECE_BLOCKS = 1 << 18
# The types of metadata.
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9


@dataclass(frozen=True)
class DType:
    code: int
    block_len: int
    block_bytes: int
    # The place of each f16 scale in a block, and what to divide the wanted deviation by to get its value.
    scales: tuple[tuple[int, float], ...] = ()


F32 = DType(0, 1, 4)
F16 = DType(1, 1, 2)
BF16 = DType(30, 1, 2)
Q4_0 = DType(2, 32, 18, ((0, 4.6),))
Q5_0 = DType(6, 32, 22, ((0, 9.2),))
Q8_0 = DType(8, 32, 34, ((0, 74.0),))
Q4_K = DType(12, 256, 144, ((0, 258.0), (2, 34.4)))
Q6_K = DType(14, 256, 210, ((208, 1367.0),))

# The type of most matrices, and of those that matter most to quality.
RECIPES = {"q4_k_m": (Q4_K, Q6_K), "q4_0": (Q4_0, Q4_0), "q8_0": (Q8_0, Q8_0), "f16": (F16, F16), "bf16": (BF16, BF16)}
# What llama-quantize uses where a row is no whole number of blocks.
FALLBACKS = {Q4_K: Q5_0, Q6_K: Q8_0}
# What it leaves as f32, besides vectors.
UNQUANTIZED = r"ffn_gate_inp|conv1d|\.conv\."
# Of each kind, Q4_K_M spends more bits on the first and last eighth, and on every third in between.
FAVOURED = (r"attn_(qk)?v\.", r"ffn_down")


@dataclass(frozen=True)
class Tensor:
    weight: Weight
    dtype: DType

    @property
    def blocks(self) -> int:
        return math.prod(self.weight.shape) // self.dtype.block_len


def list_tensors(shape: Llama, recipe: str) -> Iterator[Tensor]:
    weights = list(shape.weights())
    precise = {"token_embd.weight" if shape.tied_head else "output.weight"}
    for pattern in FAVOURED:
        names = [weight.name for weight in weights if re.search(pattern, weight.name)]
        start, end = len(names) // 8, len(names) * 7 // 8
        precise.update(names[:start], names[start + 2 : end : 3], names[end:])
    for weight in weights:
        is_float = len(weight.shape) == 1 or re.search(UNQUANTIZED, weight.name)
        dtype = F32 if is_float else RECIPES[recipe][weight.name in precise]
        yield Tensor(weight, FALLBACKS[dtype] if weight.shape[-1] % dtype.block_len else dtype)


def random_blocks(rng: np.random.Generator, tensor: Tensor, count: int) -> bytes:
    dtype, deviation = tensor.dtype, tensor.weight.deviation
    if dtype.block_len == 1:
        values = rng.standard_normal(count, np.float32) * np.float32(deviation) + np.float32(tensor.weight.mean)
        if dtype == BF16:
            return (values.view(np.uint32) >> 16).astype("<u2").tobytes()
        return values.astype(f"<f{dtype.block_bytes}").tobytes()
    words = dtype.block_bytes // 2
    blocks = rng.integers(1 << 16, size=(count, words), dtype=np.uint16)
    for offset, divisor in dtype.scales:
        blocks.view(np.float16)[:, offset // 2] = deviation / divisor
    return blocks.tobytes()


def write_string(file: BinaryIO, text: str) -> None:
    encoded = text.encode()
    file.write(struct.pack(f"<Q{len(encoded)}s", len(encoded), encoded))


def write_vocabulary(file: BinaryIO, size: int) -> None:
    """Writes three entries: SentencePiece's special tokens, its bytes and made-up words, with scores and types."""
    normal, unknown, control, byte = 1, 2, 3, 6
    tokens = [("<unk>", unknown), ("<s>", control), ("</s>", control), *((f"<0x{i:02X}>", byte) for i in range(256))]
    tokens += [(f"\u2581w{i}", normal) for i in range(len(tokens), size)]

    def begin(name: str, element: int) -> None:
        write_string(file, f"tokenizer.ggml.{name}")
        file.write(struct.pack("<IIQ", ARRAY, element, size))

    begin("tokens", STRING)
    for text, _ in tokens:
        write_string(file, text)
    begin("scores", FLOAT32)
    file.write(bytes(4 * size))
    begin("token_type", INT32)
    file.write(struct.pack(f"<{size}i", *(kind for _, kind in tokens)))


def write_header(file: BinaryIO, name: str, shape: Llama, tensors: list[Tensor], *, vocabulary: bool) -> None:
    tokenizer = "llama" if vocabulary else "none"
    texts = {"general.architecture": shape.architecture, "general.name": name, "tokenizer.ggml.model": tokenizer}
    numbers = shape.keys()
    version, entries = 3, len(texts) + len(numbers) + (3 if vocabulary else 0)
    file.write(struct.pack("<4sIQQ", b"GGUF", version, len(tensors), entries))
    for key, text in texts.items():
        write_string(file, key)
        file.write(struct.pack("<I", STRING))
        write_string(file, text)
    for key, number in numbers.items():
        write_string(file, f"{shape.architecture}.{key}")
        if isinstance(number, list):
            file.write(struct.pack(f"<IIQ{len(number)}i", ARRAY, INT32, len(number), *number))
        elif isinstance(number, int):
            file.write(struct.pack("<II", UINT32, number))
        else:
            file.write(struct.pack("<If", FLOAT32, number))
    if vocabulary:
        write_vocabulary(file, shape.vocab)
    start = 0
    for tensor in tensors:
        write_string(file, tensor.weight.name)
        axes = tensor.weight.shape[::-1]
        file.write(struct.pack(f"<I{'Q' * len(axes)}IQ", len(axes), *axes, tensor.dtype.code, start))
        start += tensor.blocks * tensor.dtype.block_bytes
        start += -start % ALIGNMENT


def write_model(path: Path, shape: str, recipe: str, *, vocabulary: bool) -> None:
    tensors = list(list_tensors(SHAPES[shape], recipe))
    rng = np.random.default_rng(1)
    with path.open("wb") as file:
        write_header(file, f"random {shape} {recipe}", SHAPES[shape], tensors, vocabulary=vocabulary)
        for tensor in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            for start in range(0, tensor.blocks, PIECE_BLOCKS):
                file.write(random_blocks(rng, tensor, min(PIECE_BLOCKS, tensor.blocks - start)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out", type=Path, help="the file to write")
    parser.add_argument("--type", choices=RECIPES, default="q4_k_m", help="how weights are stored (%(default)s)")
    parser.add_argument("--vocabulary", action="store_true", help="adds a made-up one, which some engines need")
    args = parser.parse_args()
    try:
        write_model(args.out, args.shape, args.type, vocabulary=args.vocabulary)
    except OSError as error:
        raise SystemExit(f"cannot write {args.out}: {error.strerror}") from error


if __name__ == "__main__":
    main()
