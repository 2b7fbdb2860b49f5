"""Embeddings and reranking with published models, through OpenAI's Python client."""

import json
import math
from collections.abc import Sequence
from typing import Any

import openai
import pytest
from harness import EMBEDDER, RERANKER, ROOT, Server

PUBLISHED: dict[str, Any] = json.loads((ROOT / "crates/testkit/data/embedders/published.json").read_text())
TEXTS, IDS, VECTORS = (PUBLISHED[EMBEDDER][key] for key in ("texts", "ids", "results"))


def cosine(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)


def test_vectors_are_those_of_sentence_transformers(retrieval: Server) -> None:
    # By default the client asks for base64, which its own types forbid.
    replies = [
        retrieval.openai(strict=False).embeddings.create(model="embedder", input=TEXTS),
        retrieval.openai().embeddings.create(model="embedder", input=TEXTS, encoding_format="float", user="me"),
        retrieval.openai().embeddings.create(model="embedder", input=IDS, encoding_format="float"),
    ]
    for reply in replies:
        assert [item.index for item in reply.data] == [0, 1, 2] and reply.model == "embedder"
        assert all(cosine(item.embedding, vector) > 0.9999 for item, vector in zip(reply.data, VECTORS, strict=True))
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, IDS))


def test_a_shortened_vector_has_length_one(retrieval: Server) -> None:
    (item,) = retrieval.openai(strict=False).embeddings.create(model="embedder", input=TEXTS[0], dimensions=64).data
    assert cosine(item.embedding, VECTORS[0][:64]) > 0.9999 and math.hypot(*item.embedding) == pytest.approx(1)


def test_a_long_text_is_refused_unless_it_may_be_truncated(retrieval: Server) -> None:
    create, text = retrieval.openai(strict=False).embeddings.create, "word " * 300
    with pytest.raises(openai.BadRequestError, match="302 tokens, and the model takes 256") as refusal:
        create(model="embedder", input=text)
    assert refusal.value.code == "context_length_exceeded"
    assert create(model="embedder", input=text, extra_body={"truncate": True}).usage.prompt_tokens == 256


def test_rerank_gives_the_best_first(retrieval: Server) -> None:
    run = PUBLISHED[RERANKER]
    body = {"model": "reranker", "query": run["query"], "documents": [*run["texts"][:2], {"text": run["texts"][2]}]}
    reply: Any = retrieval.openai().post("/rerank", body=body | {"top_n": 2, "return_documents": True}, cast_to=object)
    best = sorted(range(3), key=lambda index: run["results"][index], reverse=True)[:2]
    assert [result["index"] for result in reply["results"]] == best
    for index, result in zip(best, reply["results"], strict=True):
        assert result["relevance_score"] == pytest.approx(run["results"][index][0], abs=0.01)
        assert result["document"] == {"text": run["texts"][index]}


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}, "this is an embedding model"),
        ("embeddings", {"model": "reranker", "input": "a"}, "this is a reranker"),
        ("rerank", {"query": "a", "documents": ["b"]}, "use a cross-encoder"),
        ("embeddings", {"input": []}, "1 to 2048 texts"),
        ("embeddings", {"input": ["a"] * 2049}, "1 to 2048 texts"),
        ("embeddings", {"input": ["a", 1]}, "`input[1]`"),
        ("embeddings", {"input": [40000]}, "40000"),
        ("embeddings", {"input": [[]]}, "no token"),
        ("embeddings", {"input": "a", "dimensions": 385}, "from 1 to 384"),
        ("embeddings", {"input": "a", "pooling": "sum"}, "mean, last, cls"),
        ("embeddings", {"input": "a", "stream": True}, "`stream` is not supported"),
        ("rerank", {"model": "reranker", "documents": ["b"]}, "`query` is missing"),
    ],
)
def test_a_bad_request_is_told_why(retrieval: Server, path: str, body: dict[str, Any], words: str) -> None:
    status, text = retrieval.request(f"/v1/{path}", {"model": "embedder"} | body)
    assert status == 400 and words in json.loads(text)["error"]["message"], text
