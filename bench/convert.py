#!/usr/bin/env python3
"""Measures `blueshift convert`, and prints a Markdown table. Linux only.

With --text, it quantises each GGUF file of floats as llama-quantize does, and compares size, time and perplexity.
Without, it gives the time and the peak of the memory that is not a mapped file.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from compare import HERE, MB, positive, print_table, run


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    seconds: float
    anonymous_bytes: int


def measure(*command: object) -> Cost:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as log:
        start, peak_bytes = time.perf_counter(), 0
        try:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            raise SystemExit(f"cannot run {words[0]}: {error.strerror}; build it, or give its path") from error
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak_bytes = max(peak_bytes, int(found[1]) * 1024)
            time.sleep(0.005)
        _, status, usage = ended
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{log.read().decode(errors='replace')[-2000:]}\n{words[0]} failed ({process.returncode})")
        return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, peak_bytes)


def convert(args: argparse.Namespace, model: Path, dtype: str, out: Path) -> Cost:
    return measure(args.blueshift, "convert", model, out, f"--type={dtype}", f"--threads={args.threads}", "--force")


def perplexity(args: argparse.Namespace, model: Path) -> float:
    return float(run(args.blueshift, "perplexity", model, args.text, "--json").output["perplexity"])


def compare(args: argparse.Namespace, model: Path, folder: Path) -> None:
    rows, ours, theirs = [], folder / "ours.gguf", folder / "theirs.gguf"
    for dtype in args.types:
        peer = (args.llama_quantize, model, theirs, dtype.upper(), args.threads)
        rounds = [(convert(args, model, dtype, ours), measure(*peer)) for _ in range(args.rounds)]
        scores = [f"{perplexity(args, file):.3f}" for file in (ours, theirs)]
        sizes = [f"{file.stat().st_size / MB:.2f}" for file in (ours, theirs)]
        times = [f"{statistics.median(pair[side].cpu_seconds for pair in rounds):.2f}" for side in (0, 1)]
        rows.append([dtype, *scores, *sizes, *times])
    print(f"{model.name} has a perplexity of {perplexity(args, model):.3f} on {args.text.name}.\n")
    print_table(["Type", "Perplexity", "llama.cpp", "MB", "llama.cpp", "CPU seconds", "llama.cpp"], rows)


def footprint(args: argparse.Namespace, model: Path, folder: Path) -> None:
    rows = []
    for dtype in args.types:
        for name in args.formats:
            with tempfile.TemporaryDirectory(dir=folder) as inner:
                cost = convert(args, model, dtype, Path(inner) / f"model.{name}")
            figures = f"{cost.anonymous_bytes / MB:.0f}", f"{cost.cpu_seconds:.1f}", f"{cost.seconds:.1f}"
            rows.append([f"{dtype}, {name}", *figures])
    print(f"{model.name} has {model.stat().st_size / MB:,.0f} MB. Threads: {args.threads}.\n")
    print_table(["Output", "Peak anonymous MB", "CPU seconds", "Seconds"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("models", nargs="+", type=Path, help="GGUF files; outputs are written beside them, and deleted")
    add("--text", type=Path, help="prose to measure perplexity on")
    add("--types", nargs="+", default=["q4_k_m", "q5_k_m", "q8_0"], help="what to convert to")
    add("--formats", nargs="+", choices=["gguf", "rdrr"], default=["gguf", "rdrr"], help="without --text")
    add("--blueshift", default=HERE.parent / "target/release/blueshift", help="our binary")
    add("--llama-quantize", default="llama-quantize", help="llama.cpp's binary")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), help="for both programs")
    add("--rounds", type=positive, default=3, help="runs of each program, with --text")
    args = parser.parse_args()
    for model in args.models:
        with tempfile.TemporaryDirectory(dir=model.parent) as folder:
            (compare if args.text else footprint)(args, model, Path(folder))


if __name__ == "__main__":
    main()
