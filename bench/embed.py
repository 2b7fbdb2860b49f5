#!/usr/bin/env python3
"""Times `blueshift embed` and sentence-transformers on the same sentences and threads, by turns.

    embed.py BINARY [--model ID] [--sentences 1000] [--threads N] [--rounds 5]

Needs `pip install sentence-transformers`, and Linux. Loading is not timed, and tokenizing is. sentence-transformers is
warmed up first, and Blueshift starts anew each round. Processor time is that of all threads.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

PROSE = Path(__file__).resolve().parent.parent / "crates/testkit/data/prose.txt"
# A child of this process would count the memory of PyTorch as its own, so a small one starts it and reports.
MEASURE = """
import os, sys
usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2]
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
"""


def sentences(count: int) -> list[str]:
    """Runs of 5 to 30 words of English."""
    words, rng = PROSE.read_text(encoding="utf-8").split(), random.Random(0)
    starts = (rng.randrange(len(words) - 30) for _ in range(count))
    return [" ".join(words[start : start + rng.randint(5, 30)]) for start in starts]


def blueshift(options: argparse.Namespace, texts: list[str]) -> tuple[bytes, float, float]:
    """Its output, its processor time with loading, and its peak of resident memory in MiB."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(*texts, sep="\n", file=file, flush=True)
        command = [options.binary, "embed", options.model, "--lines", file.name, "--json", "--device", "cpu"]
        command += ["--threads", str(options.threads)]
        done = subprocess.run(["python3", "-S", "-c", MEASURE, *command], capture_output=True, check=True)
    assert done.stdout, done.stderr.decode()
    processor_s, peak_kib = map(float, done.stderr.split()[-2:])
    return done.stdout, processor_s, peak_kib / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    os.environ["RAYON_NUM_THREADS"] = str(options.threads)
    torch.set_num_threads(options.threads)
    texts, peer = sentences(options.sentences), SentenceTransformer(options.model, device="cpu")
    peer.encode(texts[:100])
    times: dict[str, list[tuple[float, float]]] = {"Blueshift": [], "sentence-transformers": []}
    for _ in range(options.rounds):
        output, processor_s, _ = blueshift(options, texts)
        ours = json.loads(output)
        times["Blueshift"].append((ours["seconds"], processor_s))
        began = time.perf_counter(), time.process_time()
        theirs = peer.encode(texts, convert_to_tensor=True)
        times["sentence-transformers"].append((time.perf_counter() - began[0], time.process_time() - began[1]))

    cosine = torch.cosine_similarity(torch.tensor(ours["embeddings"]).double(), theirs.double()).min()
    print(f"{len(texts)} sentences, {ours['tokens']} tokens; {ours['device']}; lowest cosine {cosine:.9f}")
    for name, rounds in times.items():
        wall, processor = zip(*rounds, strict=True)
        spread = f"{statistics.median(wall):.2f} s ({min(wall):.2f} to {max(wall):.2f})"
        print(f"{name}: {spread}, {statistics.median(processor):.2f} s of processor time")
    for count in (len(texts), 10 * len(texts)):
        print(f"Blueshift's peak for {count} sentences: {blueshift(options, sentences(count))[2]:.0f} MiB")


if __name__ == "__main__":
    main()
