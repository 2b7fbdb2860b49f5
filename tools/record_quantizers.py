#!/usr/bin/env python3
"""Records how much llama.cpp's quantisers lose of seeded weights, as gguf-py decodes them.

record_quantizers.py path/to/libggml-base.so > crates/formats/tests/formats/quantizers.json
"""

import argparse
import ctypes
import json

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

TYPES = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K")
ROWS, COLS = 128, 256


def normals(seed: int) -> Floats:
    """`Rng::new(seed).normals(ROWS * COLS)` of crates/testkit."""
    z = np.uint64(seed) + np.arange(1, ROWS * COLS + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    sums = np.asarray(z ^ z >> np.uint64(31), dtype="<u8").view("<u2").reshape(-1, 4).sum(axis=1).astype(np.float32)
    return np.asarray((sums - np.float32(131070)) / np.float32(37837), dtype=np.float32)


def relative_error(library: ctypes.CDLL, dtype: str, weights: Floats) -> float:
    kind = gguf.GGMLQuantizationType[dtype]
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.zeros(weights.size // block_len * block_bytes, np.uint8)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (weights, blocks))
    library.ggml_quantize_chunk(int(kind), *pointers, *map(ctypes.c_int64, (0, ROWS, COLS)), None)
    lost = gguf.quants.dequantize(blocks, kind).ravel().astype(np.float64) - weights
    return float(f"{np.linalg.norm(lost) / np.linalg.norm(weights):.5g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="llama.cpp's libggml-base")
    library = ctypes.CDLL(parser.parse_args().library)
    a, b = normals(1), normals(2)
    samples = {"normal": a * 0.02, "tailed": a * b * 0.02, "positive": a * 0.125 + 1, "tiny": a * 0.0002}
    errors = {name: {dtype: relative_error(library, dtype, x) for dtype in TYPES} for name, x in samples.items()}
    print(json.dumps(errors, indent=1))


if __name__ == "__main__":
    main()
