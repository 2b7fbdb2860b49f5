#!/usr/bin/env python3
"""Writes a GGUF file with the shape of a real Llama model and random weights, to measure speed with.

Without --vocabulary, the file takes token ids only. Only numpy is needed.
"""

import argparse
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

ALIGNMENT = 32
DEVIATION = 0.02
PIECE_BLOCKS = 1 << 18
# The types of metadata.
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocab: int
    tied_head: bool


# SmolLM2 135M, Llama 3.2 1B and Llama 3.1 8B.
SHAPES = {
    "135m": Shape(layers=30, hidden=576, feed_forward=1536, heads=9, kv_heads=3, vocab=49152, tied_head=True),
    "1b": Shape(layers=16, hidden=2048, feed_forward=8192, heads=32, kv_heads=8, vocab=128256, tied_head=True),
    "8b": Shape(layers=32, hidden=4096, feed_forward=14336, heads=32, kv_heads=8, vocab=128256, tied_head=False),
}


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


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: DType

    @property
    def blocks(self) -> int:
        return math.prod(self.shape) // self.dtype.block_len


def list_tensors(shape: Shape, recipe: str) -> Iterator[Tensor]:
    def matrix(name: str, rows: int, cols: int, *, precise: bool = False) -> Tensor:
        dtype = RECIPES[recipe][precise]
        return Tensor(name, (rows, cols), FALLBACKS[dtype] if cols % dtype.block_len else dtype)

    hidden, kv_width = shape.hidden, shape.hidden // shape.heads * shape.kv_heads
    yield matrix("token_embd", shape.vocab, hidden, precise=shape.tied_head)
    for layer in range(shape.layers):
        # Q4_K_M spends more bits on the first and last eighth of the layers, and on every third in between.
        inner = range(shape.layers // 8, shape.layers * 7 // 8)
        precise = layer not in inner or layer in inner[2::3]
        yield Tensor(f"blk.{layer}.attn_norm", (hidden,), F32)
        yield matrix(f"blk.{layer}.attn_q", hidden, hidden)
        yield matrix(f"blk.{layer}.attn_k", kv_width, hidden)
        yield matrix(f"blk.{layer}.attn_v", kv_width, hidden, precise=precise)
        yield matrix(f"blk.{layer}.attn_output", hidden, hidden)
        yield Tensor(f"blk.{layer}.ffn_norm", (hidden,), F32)
        yield matrix(f"blk.{layer}.ffn_gate", shape.feed_forward, hidden)
        yield matrix(f"blk.{layer}.ffn_up", shape.feed_forward, hidden)
        yield matrix(f"blk.{layer}.ffn_down", hidden, shape.feed_forward, precise=precise)
    yield Tensor("output_norm", (hidden,), F32)
    if not shape.tied_head:
        yield matrix("output", shape.vocab, hidden, precise=True)


def random_blocks(rng: np.random.Generator, dtype: DType, count: int) -> bytes:
    if dtype == F32:
        return np.ones(count, "<f4").tobytes()  # Only norms have this type.
    if dtype.block_len == 1:
        values = rng.standard_normal(count, np.float32) * np.float32(DEVIATION)
        return (values.astype("<f2") if dtype == F16 else (values.view(np.uint32) >> 16).astype("<u2")).tobytes()
    words = dtype.block_bytes // 2
    blocks = rng.integers(1 << 16, size=(count, words), dtype=np.uint16)
    for offset, divisor in dtype.scales:
        blocks.view(np.float16)[:, offset // 2] = DEVIATION / divisor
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


def write_header(file: BinaryIO, name: str, shape: Shape, tensors: list[Tensor], *, vocabulary: bool) -> None:
    tokenizer = "llama" if vocabulary else "none"
    texts = {"general.architecture": "llama", "general.name": name, "tokenizer.ggml.model": tokenizer}
    numbers: dict[str, int | float] = {
        "block_count": shape.layers,
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.feed_forward,
        "vocab_size": shape.vocab,
        "context_length": 32768,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": shape.hidden // shape.heads,
        "rope.freq_base": 5e5,
    }
    version, entries = 3, len(texts) + len(numbers) + (3 if vocabulary else 0)
    file.write(struct.pack("<4sIQQ", b"GGUF", version, len(tensors), entries))
    for key, text in texts.items():
        write_string(file, key)
        file.write(struct.pack("<I", STRING))
        write_string(file, text)
    for key, number in numbers.items():
        write_string(file, f"llama.{key}")
        file.write(struct.pack("<II", UINT32, number) if type(number) is int else struct.pack("<If", FLOAT32, number))
    if vocabulary:
        write_vocabulary(file, shape.vocab)
    start = 0
    for tensor in tensors:
        write_string(file, f"{tensor.name}.weight")
        axes = tensor.shape[::-1]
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
                file.write(random_blocks(rng, tensor.dtype, min(PIECE_BLOCKS, tensor.blocks - start)))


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
