"""Seeded weights, byte for byte those of crates/testkit/src/random.rs and fp8.rs."""

import math

import gguf
import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

# How a folder stores FP8: its name there, and the side of the squares of weights that share a scale.
E4M3, FP8_SIDE = "F8_E4M3", 128

# For each block type: where its scales lie, and what the deviation of the weights is divided by to give each.
SCALES = {
    "FP8": {0: 107.0},
    "Q8_0": {0: 74.0},
    "Q4_0": {0: 4.6},
    "Q4_1": {0: 4.6, 2: -0.613},
    "Q5_0": {0: 9.2},
    "Q5_1": {0: 9.2, 2: -0.594},
    "IQ4_NL": {0: 67.4},
    "MXFP4": {0: 4.3},
    "Q2_K": {80: 13.9, 82: 9.25},
    "Q3_K": {108: 43.3},
    "Q4_K": {0: 258.0, 2: 34.4},
    "Q5_K": {0: 527.0, 2: 34.0},
    "Q6_K": {208: 1367.0},
    "Q8_K": {0: 74.0},
    "IQ4_XS": {0: 1246.0},
}
FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def bits(name: str, count: int) -> NDArray[np.uint64]:
    """SplitMix64, seeded with the FNV-1a hash of the name."""
    seed = 0xCBF29CE484222325
    for byte in name.encode():
        seed = (seed ^ byte) * 0x100000001B3 % 2**64
    z = np.uint64(seed) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ z >> np.uint64(31), dtype="<u8")


def stored(name: str, dtype: str, count: int, mean: float, deviation: float) -> Bytes:
    """The bytes of `count` weights."""
    if dtype in FLOATS:
        sums = bits(name, count).view("<u2").reshape(count, 4).sum(axis=1).astype(np.float32)
        values = (sums - np.float32(131070)) / np.float32(37837) * np.float32(deviation) + np.float32(mean)
        return np.asarray(torch.from_numpy(values).to(FLOATS[dtype]).view(torch.uint8), dtype=np.uint8)

    block_len, block_bytes = (32, 36) if dtype == "FP8" else gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[dtype]]
    draws = bits(name, count // block_len * (2 + math.ceil(block_bytes / 8))).reshape(count // block_len, -1)
    sign = np.where(draws[:, 0] % 2 == 0, np.float32(1), np.float32(-1))
    factor = sign * ((draws[:, 1] >> np.uint64(40)).astype(np.float32) / np.float32(2**24) + np.float32(0.5))
    blocks = draws[:, 2:].copy().view(np.uint8)[:, :block_bytes].copy()
    if dtype == "FP8":
        blocks[blocks % 128 == 127] -= 1  # NaN becomes the largest number.
    for offset, spread in SCALES[dtype].items():
        scales = factor * (np.float32(deviation) / np.float32(spread))
        if dtype == "MXFP4":
            fields = ((scales.view(np.uint32) >> 23) + 1).astype(np.uint8)
        else:
            fields = scales.astype("<f4" if dtype in ("FP8", "Q8_K") else "<f2").view(np.uint8)
        blocks[:, offset : offset + len(fields) // len(blocks)] = fields.reshape(len(blocks), -1)
    return blocks.reshape(-1)


def decode(data: Bytes, dtype: str) -> Floats:
    """The weights as gguf-py decodes them. It has no FP8, which is PyTorch's, nor Q8_K, which follows ggml's layout."""
    if dtype == "FP8":
        rows = torch.from_numpy(data).reshape(-1, 36)
        values = rows[:, :4].contiguous().view(torch.float32) * rows[:, 4:].view(torch.float8_e4m3fn).float()
        return np.array(values.numpy(), dtype=np.float32).reshape(-1)
    if dtype == "Q8_K":
        blocks = data.view([("d", "<f4", 1), ("qs", "i1", 256), ("bsums", "<i2", 16)])
        return np.array(blocks["d"] * blocks["qs"], dtype=np.float32).reshape(-1)
    return np.array(gguf.dequantize(data, gguf.GGMLQuantizationType[dtype]), dtype=np.float32)


def block_scaled(name: str, shape: list[int], deviation: float) -> torch.Tensor:
    """FP8 weights with any code but NaN, times a scale for each square of them."""
    draws = bits(name, math.prod(shape))
    codes = (draws % np.uint64(127) | draws >> np.uint64(63) << np.uint64(7)).astype(np.uint8)
    *outer, rows, cols = shape
    grid = [*outer, math.ceil(rows / FP8_SIDE), math.ceil(cols / FP8_SIDE)]
    uniform = (bits(f"{name}_scale_inv", math.prod(grid)) >> np.uint64(40)).astype(np.float32) / np.float32(2**24)
    scales = torch.from_numpy((uniform + np.float32(0.5)) * (np.float32(deviation) / np.float32(100))).reshape(grid)
    scales = scales.repeat_interleave(FP8_SIDE, -2).repeat_interleave(FP8_SIDE, -1)[..., :rows, :cols]
    return torch.from_numpy(codes).view(torch.float8_e4m3fn).float().reshape(shape) * scales


def tensor(name: str, dtype: str, shape: list[int], mean: float, deviation: float) -> torch.Tensor:
    """The decoded weights of one tensor."""
    if dtype == E4M3:
        return block_scaled(name, shape, deviation)
    return torch.from_numpy(decode(stored(name, dtype, math.prod(shape), mean, deviation), dtype)).reshape(shape)
