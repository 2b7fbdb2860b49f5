#!/usr/bin/env python3
"""Starts `blueshift serve`, loads it over loopback, and prints what it measures as Markdown tables.

speed: tokens a second of streaming clients, by turns with `blueshift bench --parallel`.
churn: many short requests, a third of which leave midway; the server's memory, and what is still running.
stall: the speed of other clients beside one that does not read, and how long that one is kept.
replicas: two servers behind the nginx set-up of docs/serving.md, of which one is stopped under load.
"""

import argparse
import asyncio
import json
import random
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from compare import HERE, MB, run

# Ordinary tokens of any vocabulary.
IDS = range(100, 300)
CHURNING_CLIENTS = 16
READERS = 8
PATIENCE_S = 60


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int

    async def send(self, line: str, body: dict[str, Any] | None = None, narrow: bool = False) -> socket.socket:
        """Sends a request. With `narrow`, the system buffers as little of the response as it can."""
        loop, connection = asyncio.get_running_loop(), socket.socket()
        if narrow:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        connection.setblocking(False)
        await loop.sock_connect(connection, ("127.0.0.1", self.port))
        text = json.dumps(body) if body else ""
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(text)}\r\n\r\n"
        await loop.sock_sendall(connection, (head + text).encode())
        return connection

    async def ask(self, tokens: int, prompt_tokens: int = 1, narrow: bool = False, **more: Any) -> socket.socket:
        """Asks for what `bench` times: a greedy reply to random ids."""
        body = {"prompt": random.choices(IDS, k=prompt_tokens), "max_tokens": tokens, "ignore_eos": True}
        body |= {"temperature": 0, "repetition_penalty": 1, "stream": True, "stream_options": {"include_usage": True}}
        return await self.send("POST /v1/completions", body | more, narrow)

    async def metric(self, pattern: str) -> int:
        report = await receive(await self.send("GET /metrics"))
        return sum(int(value) for value in re.findall(rf"^blueshift_{pattern}\S* (\d+)$", report, re.MULTILINE))

    async def settle(self) -> float:
        """The seconds until no request is left."""
        start = time.perf_counter()
        while await self.metric("requests_open"):
            if time.perf_counter() - start > PATIENCE_S:
                raise SystemExit(f"a request is still open after {PATIENCE_S} s")
            await asyncio.sleep(0.05)
        return time.perf_counter() - start

    def resident_bytes(self) -> int:
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)]))


@contextmanager
def spawned(*command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(args: argparse.Namespace) -> Iterator[Server]:
    with spawned(args.blueshift, "serve", args.model, "--port=0", "--json", *args.loading) as process:
        line = process.stdout.readline() if process.stdout else b""
        if not line or not (port := urlsplit(json.loads(line)["url"]).port):
            raise SystemExit("the server did not start")
        yield Server(process, port)


@contextmanager
def proxying(first: Server, second: Server) -> Iterator[Server]:
    """The set-up of the docs, with only its ports changed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        ports = {"8080": free.getsockname()[1], "8081": first.port, "8082": second.port}
    site = (HERE.parent / "docs/serving.md").read_text().split("```nginx")[1].split("```")[0]
    site = re.sub("|".join(ports), lambda written: str(ports[written[0]]), site)
    spills = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    with tempfile.TemporaryDirectory() as prefix:
        main = "daemon off; master_process off; pid pid; error_log log; events {}"
        Path(prefix, "conf").write_text(f"{main} http {{ access_log off; {spills} {site} }}")
        with spawned("nginx", "-p", prefix, "-c", "conf", "-e", "log") as process:
            while not Path(prefix, "pid").exists():
                if process.poll() is not None:
                    raise SystemExit(f"nginx did not start: {Path(prefix, 'log').read_text()}")
                time.sleep(0.01)
            yield Server(process, ports["8080"])


async def receive(connection: socket.socket, events: int | None = None) -> str:
    """Reads a response, or so many events of it, and closes the connection."""
    received = bytearray()
    with connection:
        while events is None or received.count(b"data: ") < events:
            if not (part := await asyncio.get_running_loop().sock_recv(connection, 1 << 16)):
                break
            received += part
    if not received.startswith(b"HTTP/1.1 200"):
        raise SystemExit(f"the server answered {received.decode(errors='replace')!r}")
    return received.decode(errors="replace")


async def whole(connection: socket.socket, tokens: int) -> None:
    response = await receive(connection)
    if f'"completion_tokens":{tokens},' not in response:
        raise SystemExit(f"a reply does not have its {tokens} tokens: {response[-500:]!r}")


async def tokens_per_s(server: Server, clients: int, tokens: int) -> float:
    """From before the first connection until after the last byte."""

    async def client() -> None:
        await whole(await server.ask(tokens), tokens)

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return clients * tokens / (time.perf_counter() - start)


def spread(speeds: list[float]) -> str:
    return f"{statistics.median(speeds):.1f} ({min(speeds):.1f} to {max(speeds):.1f})"


async def speed(server: Server, args: argparse.Namespace) -> None:
    rows = ["| Clients | `bench`, tokens/s | Served, tokens/s | Ratio |", "|---|---|---|---|"]
    for clients in args.clients:
        workload = [f"--parallel={clients}", "--prompt-tokens=0", f"--new-tokens={args.new_tokens}", "--repeats=1"]
        alone, served = [], []
        await tokens_per_s(server, clients, args.new_tokens + 1)
        for _ in range(args.repeats):
            report = run(args.blueshift, "bench", args.model, "--json", *args.loading, *workload).output
            alone.append(report["decode_tokens_per_s"])
            # `bench` leaves out the step that reads the prompt, and its token.
            served.append(await tokens_per_s(server, clients, args.new_tokens + 1))
        ratio = statistics.median(served) / statistics.median(alone)
        rows.append(f"| {clients} | {spread(alone)} | {spread(served)} | {ratio:.0%} |")
    print(*rows, sep="\n")


async def churn(server: Server, args: argparse.Namespace) -> None:
    async def client(numbers: range) -> None:
        for number in numbers:
            prompt_tokens, stream = random.randint(2, 8), number % 2 == 0
            if number % 3:
                await whole(await server.ask(8, prompt_tokens, stream=stream), 8)
            elif stream:
                await receive(await server.ask(1000, prompt_tokens), events=4)
            else:
                with await server.ask(1000, prompt_tokens, stream=False):
                    await asyncio.sleep(random.uniform(0.01, 0.2))

    print("| Requests | Cancelled | Still running | Cache, MB | Resident, MB |\n|---|---|---|---|---|")
    cancelled = r'replies_total\S*"cancelled"'
    before, ends = await server.metric(cancelled), [args.requests * part // 8 for part in range(9)]
    for start, end in pairwise(ends):
        await asyncio.gather(*(client(range(start + n, end, CHURNING_CLIENTS)) for n in range(CHURNING_CLIENTS)))
        await server.settle()
        counts = f"{end} | {await server.metric(cancelled) - before} | {await server.metric('requests_(?:runn|que)')}"
        sizes = f"{await server.metric('cache_used_bytes') / MB:.0f} | {server.resident_bytes() / MB:.1f}"
        print(f"| {counts} | {sizes} |", flush=True)


async def stall(server: Server, args: argparse.Namespace) -> None:
    """The other client has as many rows in each step whether or not it reads."""
    choices, tokens = 8, args.new_tokens
    speeds: dict[bool, list[float]] = {False: [], True: []}
    # With so many chunks, and the usage in each, its stream is more than the socket holds.
    wordy: dict[str, Any] = {"n": choices, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
    for turn in range(2 * args.repeats):
        await server.settle()
        with await server.ask(tokens, narrow=True, **wordy) as other:
            stalls = turn % 2 == 1
            reading = [] if stalls else [asyncio.create_task(whole(other, choices * tokens))]
            speeds[stalls].append(await tokens_per_s(server, READERS, tokens))
            await asyncio.gather(*reading)
            if turn == 2 * args.repeats - 1:
                kept_s = await server.settle()
    print(f"| Beside a client that | {READERS} others, tokens/s |\n|---|---|")
    print(f"| Reads | {spread(speeds[False])} |\n| Does not read | {spread(speeds[True])} |")
    print(f"\nThe last that did not read was dropped {kept_s:.0f} s after the others had ended.")


async def replicas(first: Server, args: argparse.Namespace) -> None:
    """A reply that fails or is cut short ends the script."""
    tokens, turns = 16, 12
    with serving(args) as second, proxying(first, second) as front:

        async def client(number: int) -> None:
            for turn in range(turns):
                await whole(await front.ask(tokens, stream=turn % 2 == 0, prompt_cache_key=f"{number}.{turn}"), tokens)

        clients, requests = asyncio.gather(*map(client, range(READERS))), READERS * turns
        while not clients.done() and await first.metric("replies_total") < requests // 6:
            await asyncio.sleep(0.02)
        while not (running := await first.metric("requests_open")) and not clients.done():
            await asyncio.sleep(0.005)
        first.process.terminate()
        await clients
        stayed, status = await second.metric("replies_total"), first.process.wait(PATIENCE_S)
    print("| Whole replies | By the replica that stayed | Open on the other at SIGTERM | Its exit status |")
    print(f"|---|---|---|---|\n| {requests} of {requests} | {stayed} | {running} | {status} |")


PARTS: dict[str, Callable[[Server, argparse.Namespace], Awaitable[None]]] = {
    "speed": speed,
    "churn": churn,
    "stall": stall,
    "replicas": replicas,
}


async def measure(args: argparse.Namespace) -> None:
    for part in args.parts:
        with serving(args) as server:
            await PARTS[part](server, args)
        print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="one with a tokenizer")
    parser.add_argument("--blueshift", type=Path, default=Path("target/release/blueshift"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--requests", type=int, default=2000)
    parser.epilog = "Other options, such as --device=gpu, go to both `serve` and `bench`."
    args, loading = parser.parse_known_args()
    args.loading = loading
    if min(*args.clients, args.new_tokens, args.repeats, args.requests) < 1:
        parser.error("each number must be at least 1")
    if not args.blueshift.is_file():
        parser.error(f"there is no {args.blueshift}; build it, or give its path with --blueshift")
    if "replicas" in args.parts and not shutil.which("nginx"):
        parser.error("nginx is not on the PATH; install it, or leave replicas out of --parts")
    random.seed(0)
    asyncio.run(measure(args))


if __name__ == "__main__":
    main()
