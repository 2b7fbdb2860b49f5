#!/usr/bin/env python3
"""Runs Blueshift and llama.cpp by turns on the same GGUF files, and prints their speeds as a Markdown table.

On the CPU the peer is llama-cpp-python, in this interpreter. On a GPU, or for a fork such as ik_llama.cpp, it is the
`llama-bench` that you name.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MB = 1e6
SHORT_PROMPT = ",".join(str(token) for token in range(1, 17))


@dataclass(frozen=True)
class Finished:
    output: Any
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Speeds:
    prefill: float
    decode: float
    device: str


def run(*command: object) -> Finished:
    """Runs a command that prints JSON. What it says besides is shown only if it fails."""
    words = [str(word) for word in command]
    print(shlex.join(words), file=sys.stderr)
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        try:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=log)
        except OSError as error:
            raise SystemExit(f"cannot run {words[0]}: {error.strerror}; build it, or give its path") from error
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{log.read().decode(errors='replace')[-2000:]}\n{words[0]} failed ({process.returncode})")
        return Finished(json.load(output), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def workload(args: argparse.Namespace) -> list[str]:
    names = ("threads", "prompt_tokens", "new_tokens", "depth", "parallel", "repeats")
    return [f"--{name.replace('_', '-')}={getattr(args, name)}" for name in names]


def speeds(report: dict[str, Any]) -> Speeds:
    return Speeds(report["prefill_tokens_per_s"], report["decode_tokens_per_s"], str(report["device"]))


def time_blueshift(args: argparse.Namespace, model: Path) -> Finished:
    return run(args.blueshift, "bench", model, "--json", f"--device={args.device}", *workload(args))


def time_peer(args: argparse.Namespace, model: Path) -> Speeds:
    if not args.llama_bench:
        return speeds(run(sys.executable, HERE / "llama_cpp_peer.py", model, *workload(args)).output)
    options = {"-m": model, "-fa": 1, "-ngl": 999 if args.device == "gpu" else 0, "-t": args.threads, "-o": "json"}
    options |= {"-p": args.prompt_tokens, "-n": args.new_tokens, "-r": args.repeats}
    options |= {"-d": args.depth} if args.depth else {}  # ik_llama.cpp has no such option, nor names its back ends.
    prefill, decode = run(args.llama_bench, *(word for option in options.items() for word in option)).output
    if args.device == "gpu" and not decode["gpu_info"]:
        raise SystemExit(f"{args.llama_bench} found no GPU; use a build with a back end for yours")
    device = f"llama-bench {decode['build_commit']}, {decode.get('backends', 'CPU')}, {decode[f'{args.device}_info']}"
    return Speeds(statistics.median(prefill["samples_ts"]), statistics.median(decode["samples_ts"]), device)


def compare(args: argparse.Namespace) -> None:
    rows = []
    for model in args.models:
        rounds = [(speeds(time_blueshift(args, model).output), time_peer(args, model)) for _ in range(args.rounds)]
        row = [model.stem]
        for phase in ("prefill", "decode"):
            ours, theirs = (statistics.median(getattr(pair[side], phase) for pair in rounds) for side in (0, 1))
            row += [f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}"]
        rows.append(row)
    print(f"Tokens a second on {rounds[0][0].device}, against {rounds[0][1].device}: `{shlex.join(workload(args))}`.\n")
    print_table(["Model", "Prefill", "llama.cpp", "Ratio", "Decode", "llama.cpp", "Ratio"], rows)


def footprint(args: argparse.Namespace) -> None:
    rows = []
    for model in args.models:
        peak_bytes = time_blueshift(args, model).peak_bytes  # This also brings the file into the page cache.
        options = ["--json", "--max-tokens=1", f"--device={args.device}", f"--threads={args.threads}"]
        starts = [run(args.blueshift, "run", model, f"--prompt-ids={SHORT_PROMPT}", *options) for _ in range(5)]
        seconds = statistics.median(start.seconds for start in starts)
        size = model.stat().st_size
        sizes = (size, peak_bytes, 1.15 * size + 150 * MB)
        rows.append([model.stem, f"{seconds:.2f} s", *(f"{size / MB:,.0f} MB" for size in sizes)])
    print("A whole process that answers 16 tokens with one, and the peak resident memory of the benchmark.")
    print("The bound leaves out the cache in use, which is allowed on top.\n")
    print_table(["Model", "First token", "File", "Peak memory", "1.15 x file + 150 MB"], rows)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print("| " + " | ".join(row) + " |")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("models", nargs="+", type=Path, help="GGUF files, such as make_model.py writes")
    add("--device", choices=["cpu", "gpu"], default="cpu", help="what both engines run on")
    add("--blueshift", default=HERE.parent / "target/release/blueshift", help="our binary")
    add("--llama-bench", help="llama.cpp's benchmark binary, which a GPU needs")
    add("--threads", type=positive, default=cores, help="for both engines")
    add("--prompt-tokens", type=positive, default=512, help="tokens to prefill")
    add("--new-tokens", type=positive, default=128, help="tokens to decode")
    add("--depth", type=int, default=0, help="tokens in the cache beforehand")
    add("--parallel", type=positive, default=1, help="sequences that run together, whose speeds are summed")
    add("--repeats", type=positive, default=3, help="measurements in one run of an engine")
    add("--rounds", type=positive, default=3, help="runs of each engine")
    add("--footprint", action="store_true", help="measure our start-up time and memory instead")
    args = parser.parse_args()
    if args.device == "gpu" and not args.llama_bench and not args.footprint:
        parser.error("--device gpu needs --llama-bench")
    if args.llama_bench and args.parallel > 1:
        parser.error("llama-bench runs one sequence, so --parallel needs the CPU and no --llama-bench")
    (footprint if args.footprint else compare)(args)


if __name__ == "__main__":
    main()
