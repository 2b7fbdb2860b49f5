"""One server with SmolLM2 and one for retrieval, and a client of each kind."""

import os
from collections.abc import Iterator

import anthropic
import openai
import pytest
from harness import CONTEXT, EMBEDDER, MODEL, RERANKER, SMOLLM2, Server, serve

# The clients must see neither a developer's accounts nor a proxy.
for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
    del os.environ[name]
os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy", os.environ.get("NO_PROXY"))]))


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    """It is deterministic, so that a seeded reply depends neither on the cache nor on what runs beside it."""
    with serve(f"{MODEL}={SMOLLM2}", "--context", str(CONTEXT), "--deterministic") as server:
        yield server


@pytest.fixture(scope="session")
def retrieval() -> Iterator[Server]:
    with serve(f"embedder={EMBEDDER}", f"reranker={RERANKER}") as server:
        yield server


@pytest.fixture(scope="session")
def client(server: Server) -> openai.OpenAI:
    return server.openai()


@pytest.fixture(scope="session")
def anthropic_client(server: Server) -> anthropic.Anthropic:
    return server.anthropic()
