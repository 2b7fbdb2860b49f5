#!/usr/bin/env python3
"""Times llama.cpp on the CPU, with the options and the output of `blueshift bench --json`.

It needs `pip install llama-cpp-python`, which compiles llama.cpp for the processor at hand. llama.cpp keeps its default
settings, and samples nothing.
"""

import argparse
import importlib
import itertools
import json
import random
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

BATCH = 512


class Peer:
    """Sequences of random tokens, each with room for `capacity`."""

    def __init__(self, path: str, threads: int, sequences: int, capacity: int) -> None:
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
        params.n_ctx, params.n_seq_max = sequences * capacity, sequences
        params.n_threads = params.n_threads_batch = threads
        self.context = self.api.llama_init_from_model(model, params)
        if not self.context:
            raise SystemExit(f"llama.cpp could not make a context of {params.n_ctx} tokens")
        self.vocab: int = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(model))
        self.sequences = sequences
        self.batch = self.api.llama_batch_init(max(BATCH, sequences), 0, 1)

    def step(self, sequences: Iterable[int], positions: range) -> None:
        """Gives each sequence tokens at these positions, and computes the logits after the last."""
        batch = self.batch
        for row, (sequence, position) in enumerate(itertools.product(sequences, positions)):
            batch.token[row], batch.pos[row] = random.randrange(self.vocab), position
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
            batch.logits[row], batch.n_tokens = position == positions[-1], row + 1
        if status := self.api.llama_decode(self.context, batch):
            raise SystemExit(f"llama_decode gave status {status}")
        self.api.llama_synchronize(self.context)

    def prefill(self, positions: range) -> None:
        for sequence in range(self.sequences):
            for start in range(0, len(positions), BATCH):
                self.step([sequence], positions[start : start + BATCH])

    def decode(self, positions: range) -> None:
        for position in positions:
            self.step(range(self.sequences), range(position, position + 1))

    def speed(self, depth: int, tokens: int, append: Callable[[range], None]) -> float:
        """Tokens a second of all sequences together, each starting with `depth` tokens in the cache."""
        memory = self.api.llama_get_memory(self.context)
        if not all(self.api.llama_memory_seq_rm(memory, sequence, depth, -1) for sequence in range(self.sequences)):
            # Recurrent state cannot be cut back.
            self.api.llama_memory_clear(memory, True)
            self.prefill(range(depth))
        start = time.perf_counter()
        append(range(depth, depth + tokens))
        return self.sequences * tokens / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for option in ("--threads", "--prompt-tokens", "--new-tokens", "--depth", "--parallel", "--repeats"):
        parser.add_argument(option, type=int, required=True)
    args = parser.parse_args()

    peer = Peer(args.model, args.threads, args.parallel, args.depth + max(args.prompt_tokens, args.new_tokens, 64))
    peer.prefill(range(args.depth))
    report: dict[str, object] = {"device": f"llama-cpp-python {peer.api.__version__}"}
    for phase, tokens, append in (
        ("prefill", args.prompt_tokens, peer.prefill),
        ("decode", args.new_tokens, peer.decode),
    ):
        peer.speed(args.depth, min(tokens, 32), append)  # Touches the weights and starts the threads.
        speeds = [peer.speed(args.depth, tokens, append) for _ in range(args.repeats)]
        report[f"{phase}_tokens_per_s"] = statistics.median(speeds)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
