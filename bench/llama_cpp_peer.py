#!/usr/bin/env python3
"""Times llama.cpp on the CPU, with the options and the output of `blueshift bench --json`.

It needs `pip install llama-cpp-python`, which compiles llama.cpp for the processor at hand. llama.cpp keeps its default
settings, and samples nothing.
"""

import argparse
import ctypes
import importlib
import json
import random
import statistics
import time
from typing import Any

BATCH = 512


class Peer:
    """One sequence of random tokens."""

    def __init__(self, path: str, threads: int, capacity: int) -> None:
        try:
            self.api: Any = importlib.import_module("llama_cpp")
        except ImportError as error:
            raise SystemExit(f"{error}: run `pip install llama-cpp-python`") from error
        self.api.llama_backend_init()
        model_params = self.api.llama_model_default_params()
        model_params.n_gpu_layers = 0
        model = self.api.llama_model_load_from_file(path.encode(), model_params)
        if not model:
            raise SystemExit(f"llama.cpp could not load {path}")
        params = self.api.llama_context_default_params()
        params.n_ctx, params.n_threads, params.n_threads_batch = capacity, threads, threads
        self.context = self.api.llama_init_from_model(model, params)
        if not self.context:
            raise SystemExit(f"llama.cpp could not make a context of {capacity} tokens")
        self.vocab: int = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(model))

    def append(self, tokens: int, per_step: int) -> None:
        for done in range(0, tokens, per_step):
            count = min(per_step, tokens - done)
            ids = (ctypes.c_int32 * count)(*random.choices(range(self.vocab), k=count))
            if status := self.api.llama_decode(self.context, self.api.llama_batch_get_one(ids, count)):
                raise SystemExit(f"llama_decode gave status {status}")
            self.api.llama_synchronize(self.context)

    def speed(self, depth: int, tokens: int, per_step: int) -> float:
        """Tokens a second, starting with `depth` tokens in the cache."""
        if not self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, depth, -1):
            # Recurrent state cannot be cut back.
            self.api.llama_memory_clear(self.api.llama_get_memory(self.context), True)
            self.append(depth, BATCH)
        start = time.perf_counter()
        self.append(tokens, per_step)
        return tokens / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for option in ("--threads", "--prompt-tokens", "--new-tokens", "--depth", "--repeats"):
        parser.add_argument(option, type=int, required=True)
    args = parser.parse_args()

    peer = Peer(args.model, args.threads, args.depth + max(args.prompt_tokens, args.new_tokens, 64))
    peer.append(args.depth, BATCH)
    report: dict[str, object] = {"device": f"llama-cpp-python {peer.api.__version__}"}
    for phase, tokens, per_step in (("prefill", args.prompt_tokens, BATCH), ("decode", args.new_tokens, 1)):
        peer.speed(args.depth, min(tokens, 32), per_step)  # Touches the weights and starts the threads.
        speeds = [peer.speed(args.depth, tokens, per_step) for _ in range(args.repeats)]
        report[f"{phase}_tokens_per_s"] = statistics.median(speeds)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
