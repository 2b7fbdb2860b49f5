"""Completions of plain text, through OpenAI's Python client."""

import pytest
from harness import LEAD_TOLERANCE, MODEL, REFERENCE, Server
from openai.types import Completion

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

PATH = "/v1/completions"


def test_each_prompt_gets_its_choices(server: Server) -> None:
    ids = REFERENCE["prompt_ids"]
    prompts = [ids, ids + REFERENCE["greedy_ids"][:1]]
    body = server.post(PATH, {"prompt": prompts, "n": 2, "max_tokens": 1, "temperature": 0}, Completion)
    assert [choice["text"] for choice in body["choices"]] == ["The", "The", " sky", " sky"]
    assert [choice["index"] for choice in body["choices"]] == [0, 1, 2, 3]
    assert (body["usage"]["prompt_tokens"], body["usage"]["completion_tokens"]) == (2 * len(ids) + 1, 4)


# OpenAI too sends the nulls that the client's types forbid: for the first token, and for a chunk's finish reason.
def test_an_echo_scores_the_prompt_as_transformers_does(server: Server) -> None:
    prompt = REFERENCE["prompt_ids"] + REFERENCE["greedy_ids"]
    reply = server.openai(strict=False).completions.create(
        model=MODEL, prompt=prompt, echo=True, logprobs=2, max_tokens=0
    )
    (choice,) = reply.choices
    assert choice.text.endswith(REFERENCE["greedy_text"]) and choice.finish_reason == "length"
    assert choice.logprobs and choice.logprobs.top_logprobs and choice.logprobs.token_logprobs
    assert len(choice.logprobs.token_logprobs) == len(prompt) and choice.logprobs.token_logprobs[0] is None
    ranked = [sorted(top.values()) for top in choice.logprobs.top_logprobs[len(REFERENCE["prompt_ids"]) :]]
    assert [top[-1] - top[-2] for top in ranked] == pytest.approx(REFERENCE["greedy_margins"], abs=LEAD_TOLERANCE)


def test_a_stream_has_offsets_into_the_whole_text(server: Server) -> None:
    stream = server.openai(strict=False).completions.create(
        model=MODEL, prompt="Café: one, two,", echo=True, logprobs=0, max_tokens=3, temperature=0, stream=True
    )
    choices = [chunk.choices[0] for chunk in stream]
    text = "".join(choice.text for choice in choices)
    assert text.startswith("Café: one, two, three") and choices[-1].finish_reason == "length"
    parts = [choice.logprobs for choice in choices if choice.logprobs]
    spans = [span for own in parts for span in zip(own.text_offset or [], own.tokens or [], strict=True)]
    assert "".join(token for _, token in spans) == text
    assert all(text.startswith(token, offset) for offset, token in spans)
