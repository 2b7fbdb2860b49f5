#!/usr/bin/env python3
"""Shows that ten times the input costs about ten times as much, and that input past a limit is refused cheaply.

    scale.py BINARY [--tokenizer MODEL]... [--chat MODEL] [--writer MODEL] [--embedder MODEL] [--size 1.0]

--tokenizer: 1 and 10 MB of prose and of repetitive texts. Give one for each kind of vocabulary.
--chat: 100 and 1,000 turns through its template, and the refusals, under a cap on address space.
--writer: replies of 10,000 and 100,000 tokens through stop strings and the parser of calls. Give a tiny recurrent
    model, such as target/cases/mamba, since attention itself is not linear.
--embedder: 1,000 and 10,000 sentences.

Needs Linux. Times are processor time. A ratio leaves out what the least input takes, which is mostly loading.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

PROSE = (Path(__file__).resolve().parent.parent / "crates/testkit/data/prose.txt").read_text(encoding="utf-8")
UNITS = {"prose": PROSE, "letters": "a", "spaces": " ", "line ends": "\n", "digits": "7", "Chinese": "青い星の光"}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"properties": {"at": {"type": "string"}}}}}]
BARE = "{{ messages[0].content }}"
TURNS = "{% for i in range(99999) %}"
RUNAWAYS = {
    "loops": TURNS + "{% for j in range(99999) %}{% endfor %}{% endfor %}",
    "doubles a string": "{% set n = namespace(x='x') %}" + TURNS + "{% set n.x = n.x ~ n.x %}{% endfor %}",
    "doubles a list": "{% set n = namespace(x=[1]) %}" + TURNS + "{% set n.x = n.x + n.x %}{% endfor %}",
    "nests a list": "{% set n = namespace(x=[]) %}" + TURNS + "{% set n.x = [n.x] %}{% endfor %}",
    "joins 100 GB": "{{ (['x' * 10**6] * 10**5) | join }}",
    "writes 10 GB": TURNS + "x" * 99_999 + "{% endfor %}",
    "has 50,000 operators": "{{ " + "1 + " * 50_000 + "1 }}",
}
# A child of this process would count its memory too, so a small one starts it and reports.
MEASURE = """
import os, resource, sys
if cap := int(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
"""

# An argument that is bytes stands for a file with them.
Arguments = list[str | bytes]


@dataclass(frozen=True)
class Cost:
    status: int
    processor_s: float
    peak_mib: float
    message: str


def measure(binary: str, arguments: Arguments, cap_mib: int = 0) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-S", "-c", MEASURE, str(cap_mib << 20), binary]
        for index, argument in enumerate(arguments):
            if isinstance(argument, bytes):
                Path(folder, str(index)).write_bytes(argument)
            command.append(argument if isinstance(argument, str) else f"{folder}/{index}")
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
    *said, figures = done.stderr.decode(errors="replace").replace(folder, "").splitlines()
    status, processor_s, peak_kib = figures.split()
    return Cost(int(status), float(processor_s), int(peak_kib) / 1024, "".join(said[-1:]))


def encoded(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def said(unit: str, size_bytes: int) -> Arguments:
    text = (unit * (size_bytes // len(unit.encode()) + 1)).encode()[:size_bytes].decode(errors="ignore")
    return ["--messages", encoded([{"role": "user", "content": text + "."}])]


def tokenize(model: str, unit: str, size_bytes: int) -> Arguments:
    return ["tokenize", model, "--json", "--control-tokens", "--chat-template", BARE.encode(), *said(unit, size_bytes)]


def converse(model: str, special: str, turns: int) -> Arguments:
    """Each turn spells out a control token, and every fourth is a call."""
    messages: list[dict[str, object]] = []
    text = PROSE[:1000] + special
    for index in range(turns // 4):
        call = {"id": f"call{index}", "type": "function", "function": {"name": "look", "arguments": '{"at": "sky"}'}}
        messages += [{"role": "user", "content": text}, {"role": "assistant", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": text}]
        messages += [{"role": "assistant", "content": text}]
    messages.append({"role": "user", "content": text})
    return ["tokenize", model, "--json", "--tools", encoded(TOOLS), "--messages", encoded(messages)]


def write(model: str, tokens: int) -> Arguments:
    arguments: Arguments = ["run", model, "Hi", "--device=cpu", "--threads=1", "--seed=1", "--ignore-eos"]
    arguments += [f"--max-tokens={tokens}", f"--context={tokens + 1000}", "--tools", encoded(TOOLS)]
    arguments += ["--chat-template", (BARE + "{{ tools | length }}").encode()]
    return arguments + [f"--stop={letter}{'-' * 1000}" for letter in "abcdefghijklmnopqrstuvwxyz"]


def embed(model: str, count: int) -> Arguments:
    words = PROSE.split()
    lines = "\n".join(" ".join(words[index % (len(words) - 12) :][:12]) for index in range(count))
    return ["embed", model, "--json", "--device=cpu", "--threads=1", "--lines", lines.encode()]


def special_token(binary: str, model: str) -> str:
    names = "{{ eos_token or sep_token or unk_token }}"
    command = [binary, "tokenize", model, "Hi", "--json", "--chat-template", "-"]
    return str(json.loads(subprocess.check_output(command, input=names, text=True))["text"])


def scalings(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[int], Arguments], int]]:
    """Each case's name, its command for a size, and its usual size."""
    for model in options.tokenizer:
        for name, unit in (UNITS | {"a special token": special_token(options.binary, model)}).items():
            yield f"Bytes of {name}, {Path(model).name}", partial(tokenize, model, unit), 1_000_000
    if options.chat:
        yield "Turns", partial(converse, options.chat, special_token(options.binary, options.chat)), 100
    if options.writer:
        yield "Tokens of a reply", partial(write, options.writer), 10_000
    if options.embedder:
        yield "Embeddings", partial(embed, options.embedder), 1000


def refusals(model: str) -> Iterator[tuple[str, Arguments]]:
    for name, source in RUNAWAYS.items():
        yield f"A template that {name}", ["tokenize", model, "Hi", "--chat-template", source.encode()]
    run: Arguments = ["run", model, "--device=cpu", "--threads=1", "--context=2048"]
    yield "A prompt of 30 MB", run + said(PROSE, 30_000_000)
    yield "A file of 100 MB", run + said("a", 100_000_000)
    yield "Messages nested 100,000 deep", [*run, "--messages", b"[" * 100_000]
    yield "A schema of 2 MB", [*run, "Hi", "--schema", encoded({"const": "a" * 2_000_000})]
    yield "A schema of 50,000 values", [*run, "Hi", "--schema", encoded({"enum": list(range(50_000))})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--tokenizer", action="append", default=[])
    parser.add_argument("--chat")
    parser.add_argument("--writer")
    parser.add_argument("--embedder")
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the sizes that are compared")
    parser.add_argument("--cap-mib", type=int, default=2048, help="the address space of a refusal")
    options = parser.parse_args()

    failures = 0
    print("| Input | Size | Seconds | Ratio | Peak MiB |\n|---|---:|---:|---:|---:|")
    for name, command, usual in scalings(options):
        size = max(1, round(usual * options.size))
        least, small, large = costs = [measure(options.binary, command(count)) for count in (1, size, 10 * size)]
        if failed := next((cost for cost in costs if cost.status), None):
            failures += 1
            print(f"| {name} | FAILED with {failed.status}: {failed.message} | | | |")
            continue
        work_s = small.processor_s - least.processor_s
        ratio = f"{(large.processor_s - least.processor_s) / work_s:.1f}" if work_s > 0.05 else "too quick"
        seconds = f"{small.processor_s:.2f}, {large.processor_s:.2f}"
        peaks = f"{small.peak_mib:.0f}, {large.peak_mib:.0f}"
        print(f"| {name} | {size:,}, {10 * size:,} | {seconds} | {ratio} | {peaks} |", flush=True)

    if options.chat:
        print(f"\n| Under {options.cap_mib} MiB | Seconds | Peak MiB | Message |\n|---|---:|---:|---|")
        for name, arguments in refusals(options.chat):
            cost = measure(options.binary, arguments, options.cap_mib)
            failures += cost.status != 1
            verdict = "" if cost.status == 1 else f"FAILED with {cost.status}: "
            print(
                f"| {name} | {cost.processor_s:.2f} | {cost.peak_mib:.0f} | {verdict}{cost.message:.100} |", flush=True
            )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
