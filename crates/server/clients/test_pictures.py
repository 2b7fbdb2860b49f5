"""Pictures in each API, shown to a tiny model. The reference is `run --image`, which is held to transformers."""

import base64
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anthropic
import openai
import pytest
from harness import BINARY, MODEL, ROOT, Server, serve

PICTURES = ROOT / "crates/testkit/data/pictures"
NAMES = ["large.png", "turned.jpg", "lossy.webp"]
QUESTION, TOKENS = "Which is the oldest?", 12


def encoded(name: str) -> str:
    return base64.b64encode((PICTURES / name).read_bytes()).decode()


def media_type(name: str) -> str:
    return "image/" + name.rpartition(".")[2].replace("jpg", "jpeg")


def url(name: str) -> str:
    return f"data:{media_type(name)};base64,{encoded(name)}"


def block(name: str) -> Any:
    return {"type": "image", "source": {"type": "base64", "media_type": media_type(name), "data": encoded(name)}}


def chat(*urls: str) -> dict[str, Any]:
    parts: list[Any] = [{"type": "image_url", "image_url": {"url": url, "detail": "auto"}} for url in urls]
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": QUESTION}]}]
    return {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": TOKENS}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    cases = tmp_path_factory.mktemp("cases")
    subprocess.run(["cargo", "run", "--locked", "--quiet", "--example=write_cases", "--", cases], cwd=ROOT, check=True)
    return cases / "qwen35-vl"


@pytest.fixture(scope="module")
def seer(folder: Path) -> Iterator[Server]:
    with serve(f"{MODEL}={folder}", "--deterministic") as server:
        yield server


@pytest.fixture(scope="module")
def expected(folder: Path) -> tuple[str, int]:
    """The reply, and the tokens of the prompt."""
    pictures = [f"--image={PICTURES / name}" for name in NAMES]
    options = ["--device=cpu", "--deterministic", "--temperature=0", f"--max-tokens={TOKENS}", "--json"]
    reply = json.loads(subprocess.check_output([BINARY, "run", str(folder), QUESTION, *pictures, *options]))
    assert reply["text"]
    return reply["text"], reply["usage"]["prompt_tokens"]


def test_a_chat_completion_sees_and_caches_its_pictures(seer: Server, expected: tuple[str, int]) -> None:
    create, (text, tokens) = seer.openai().chat.completions.create, expected
    first = create(**chat(*map(url, NAMES)), n=2)
    assert ([choice.message.content for choice in first.choices], first.usage.prompt_tokens) == ([text] * 2, tokens)

    *chunks, last = create(**chat(*map(url, NAMES)), stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert last.usage.prompt_tokens_details.cached_tokens > tokens - 64

    reordered = create(**chat(*map(url, reversed(NAMES))))
    assert (reordered.usage.prompt_tokens, reordered.usage.prompt_tokens_details.cached_tokens) == (tokens, 0)


def test_a_response_sees_them(seer: Server, expected: tuple[str, int]) -> None:
    parts: list[Any] = [{"type": "input_image", "image_url": url(name), "detail": "auto"} for name in NAMES]
    items: Any = [{"role": "user", "content": [*parts, {"type": "input_text", "text": QUESTION}]}]
    response = seer.openai().responses.create(model=MODEL, input=items, temperature=0, max_output_tokens=TOKENS)
    assert response.usage and (response.output_text, response.usage.input_tokens) == expected


def test_a_message_sees_them(seer: Server, expected: tuple[str, int]) -> None:
    messages: Any = [{"role": "user", "content": [*map(block, NAMES), {"type": "text", "text": QUESTION}]}]
    reply = seer.post("/v1/messages", {"messages": messages, "temperature": 0, "max_tokens": TOKENS})
    counted = seer.anthropic().messages.count_tokens(model=MODEL, messages=messages)
    assert (reply["content"][0]["text"], counted.input_tokens) == expected


def test_a_tool_may_answer_with_a_picture(seer: Server) -> None:
    def tokens(*result: Any) -> int:
        messages: Any = [
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": result}]},
        ]
        usage = seer.anthropic().messages.create(model=MODEL, messages=messages, max_tokens=1).usage
        return usage.input_tokens + (usage.cache_read_input_tokens or 0)

    # 91 tokens and 6.
    assert tokens(block("large.png")) - tokens(block("exact.png")) == 85


def test_the_node_client(seer: Server, expected: tuple[str, int]) -> None:
    case = json.dumps({"request": chat(*map(url, NAMES)), "text": expected[0]})
    environment = os.environ | {"BLUESHIFT_URL": seer.url, "BLUESHIFT_CASE": case}
    subprocess.run(["node", "--test", "pictures.test.js"], cwd=Path(__file__).parent, env=environment, check=True)


def test_what_cannot_be_seen_is_refused(seer: Server, client: openai.OpenAI) -> None:
    with pytest.raises(openai.BadRequestError, match="cannot see pictures"):
        client.chat.completions.create(**chat(url("exact.png")))
    for bad, words in [
        (f"{seer.url}/health", r"messages\[0\].content\[0\].image_url.url.*no other URL is fetched"),
        ("data:image/png;base64,*", "not valid base64"),
        (url("preprocessor_config.json"), "not a PNG, JPEG or WebP"),
        (url("large.png")[:1002], "the picture is damaged"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            seer.openai().chat.completions.create(**chat(bad), stream=True)

    linked: Any = [{"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": seer.url}}]}]
    with pytest.raises(anthropic.BadRequestError, match="no URL is fetched"):
        seer.anthropic().messages.create(model=MODEL, messages=linked, max_tokens=1)
    stored: Any = [{"role": "user", "content": [{"type": "input_image", "file_id": "file-1", "detail": "auto"}]}]
    with pytest.raises(openai.BadRequestError, match="no file is stored"):
        seer.openai().responses.create(model=MODEL, input=stored)
