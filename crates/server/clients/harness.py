"""Starts `blueshift serve`, and has what the tests share."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import anthropic
import openai
from pydantic import TypeAdapter

ROOT = Path(__file__).resolve().parents[3]
BINARY = os.environ.get("BLUESHIFT_BINARY", str(ROOT / "target/debug/blueshift"))
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# The name and the context with which the `server` fixture offers SmolLM2.
MODEL = "smol"
CONTEXT = 2048

# What transformers computes for one question, and how far the lead of a token may be from that.
REFERENCE: dict[str, Any] = json.loads((ROOT / "crates/testkit/data/smollm2.json").read_text())
LEAD_TOLERANCE = 0.15

# Each value is one of few, so that even a small model's call soon ends.
WEATHER: dict[str, Any] = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Oslo"]}, "metric": {"type": "boolean"}},
    "required": ["city", "metric"],
    "additionalProperties": False,
}


@dataclass
class Server:
    port: int
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def openai(self, api_key: str = "none", strict: bool = True) -> openai.OpenAI:
        """With `strict`, it checks each body and event against its types."""
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=api_key, max_retries=0, _strict_response_validation=strict
        )

    def anthropic(self, api_key: str = "none") -> anthropic.Anthropic:
        return anthropic.Anthropic(base_url=self.url, api_key=api_key, max_retries=0, _strict_response_validation=True)

    def request(self, path: str, body: Any = None) -> tuple[int, str]:
        """The status and the text of the answer, with no client in between. It is a POST if it has a body."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, data, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def post(self, path: str, body: dict[str, Any], kind: Any = None) -> Any:
        """The JSON of a success. It must be of a client's type `kind`, with no value converted."""
        status, text = self.request(path, {"model": MODEL} | body)
        assert status == 200, text
        TypeAdapter(kind or Any).validate_json(text, strict=True)
        return json.loads(text)

    def events(self, path: str, body: dict[str, Any], kind: Any = None) -> list[Any]:
        """The same for each event of a stream."""
        status, text = self.request(path, {"model": MODEL, "stream": True} | body)
        assert status == 200, text
        lines = [line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: ")]
        if path.endswith("completions"):
            assert lines.pop() == "[DONE]"
        lines = [line for line in lines if json.loads(line) != {"type": "ping"}]
        adapter = TypeAdapter(kind or Any)
        for line in lines:
            adapter.validate_json(line, strict=True)
        return [json.loads(line) for line in lines]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serve(*arguments: str) -> Iterator[Server]:
    """A server on the CPU and a free port of the loopback interface, once it is ready."""
    port = free_port()
    process = subprocess.Popen([BINARY, "serve", "--device", "cpu", "--port", str(port), *arguments])
    server = Server(port, process)
    try:
        # The first run downloads the model.
        deadline = time.monotonic() + 600
        while not is_ready(server):
            assert process.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.05)
        yield server
    finally:
        process.kill()
        process.wait()


def is_ready(server: Server) -> bool:
    try:
        return server.request("/health")[0] == 200
    except ConnectionError:
        return False
