#!/usr/bin/env python3
"""Runs GGUF files in Blueshift and in an installed llama.cpp, and compares prompt ids and greedy tokens.

    blueshift convert HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf --type q4_k_m
    against_llama_cpp.py smollm2.gguf

Each engine applies the file's chat template and tokenizer by itself. It needs only Python's own modules.
"""

import argparse
import json
import math
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PROMPT = "Why is the sky blue? Naïve answers of 12345 words or fewer won't do.\n\n  Be brief. 🌌"
# Greedy tokens may part where the best leads by less: the bound for block formats in ARCHITECTURE.md.
CLOSE_RACE = 0.5
# Requests go to the loopback address, and so past any proxy.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(url: str, body: Any = None) -> Any:
    """The server's reply."""
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


@contextmanager
def serving(program: str, model: Path) -> Iterator[str]:
    """The address of a llama-server that has loaded the model."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [program, "-m", str(model), "--host", "127.0.0.1", "--port", str(port), "-c", "512", "-np", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                try:
                    ask(f"{url}/health")
                    break
                except OSError:
                    if server.poll() is not None:
                        raise RuntimeError(f"llama.cpp does not load it; see why with: {' '.join(command)}") from None
                    time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def likeliest(url: str, ids: list[int], count: int) -> dict[int, float]:
    """The log-probabilities of the best next tokens, the best first."""
    # The server fails on a reply that is part of a character, so it is made to draw a letter. That changes no logit.
    letter = ask(f"{url}/tokenize", {"content": "a"})["tokens"][-1]
    request = {"prompt": ids, "n_predict": 1, "temperature": 0, "n_probs": count, "logit_bias": [[letter, 1e6]]}
    best = ask(f"{url}/completion", request)["completion_probabilities"][0]["top_logprobs"]
    return {token["id"]: token["logprob"] for token in best}


def compare(options: argparse.Namespace, model: Path) -> str:
    """How far the two agree. Raises if they do not."""

    def blueshift(command: str, *arguments: str) -> Any:
        line = [options.blueshift, command, str(model), options.prompt, "--json", *arguments]
        return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)

    prompt_ids = blueshift("tokenize")["ids"]
    greedy = ["--temperature", "0", "--repetition-penalty", "1", "--ignore-eos", "--device", "cpu"]
    ours = blueshift("run", "--max-tokens", str(options.tokens), *greedy)["token_ids"]
    with serving(options.llama_server, model) as url:
        text = ask(f"{url}/apply-template", {"messages": [{"role": "user", "content": options.prompt}]})["prompt"]
        if (theirs := ask(f"{url}/tokenize", {"content": text, "add_special": True})["tokens"]) != prompt_ids:
            raise RuntimeError(f"the prompt is {prompt_ids} in Blueshift and {theirs} in llama.cpp")
        # llama.cpp goes on from our tokens, so that one close race does not hide the rest.
        leads = []
        for count, token in enumerate(ours):
            best = likeliest(url, prompt_ids + ours[:count], 5)
            if next(iter(best)) != token:
                leads.append(max(best.values()) - best.get(token, -math.inf))
    if max(leads, default=0) >= CLOSE_RACE:
        raise RuntimeError(f"{len(leads)} of {len(ours)} greedy tokens differ")
    races = f", and the rest lose by at most {max(leads):.3f}" if leads else ""
    return f"the same {len(prompt_ids)} prompt ids, and {len(ours) - len(leads)} of {len(ours)} greedy tokens{races}"


def main() -> None:
    """Exits with 1 if the engines disagree on any file."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--blueshift", default="blueshift")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=32)
    options = parser.parse_args()
    has_failed = False
    for model in options.models:
        try:
            print(f"{model}: {compare(options, model)}")
        except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{model}: FAILED: {error}")
            has_failed = True
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
