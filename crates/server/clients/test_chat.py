"""Chat completions, through OpenAI's Python client."""

import json
import re
import time
from typing import Any, Literal

import jsonschema
import openai
import pytest
from harness import CONTEXT, LEAD_TOLERANCE, MODEL, REFERENCE, WEATHER, Server
from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from pydantic import BaseModel

PATH = "/v1/chat/completions"
SKY: Any = {"model": MODEL, "messages": REFERENCE["messages"], "temperature": 0}
TOOLS: Any = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
QUESTION: Any = {"role": "user", "content": "What is the weather in Paris?"}


class Weather(BaseModel):
    city: Literal["Paris", "Oslo"]
    metric: bool


def test_a_reply_is_that_of_transformers(server: Server) -> None:
    body = server.post(PATH, SKY | {"max_tokens": 2, "logprobs": True, "top_logprobs": 2}, ChatCompletion)
    (choice,), usage = body["choices"], body["usage"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("The sky", "length")
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(REFERENCE["prompt_ids"]), 2)
    assert body["model"] == MODEL and abs(body["created"] - time.time()) < 600
    tokens = choice["logprobs"]["content"]
    assert [bytes(token["bytes"]) for token in tokens] == [b"The", b" sky"]
    for token, lead in zip(tokens, REFERENCE["greedy_margins"], strict=False):
        best, second = token["top_logprobs"]
        assert (best["token"], best["logprob"]) == (token["token"], token["logprob"])
        assert best["logprob"] - second["logprob"] == pytest.approx(lead, abs=LEAD_TOLERANCE)


def test_a_stream_ends_with_usage(server: Server) -> None:
    body = SKY | {"max_completion_tokens": 2, "stream_options": {"include_usage": True}}
    *chunks, last = server.events(PATH, body, ChatCompletionChunk)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert deltas == [{"role": "assistant", "content": ""}, {"content": "The"}, {"content": " sky"}, {}]
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None, None, None, "length"]
    assert all(chunk["usage"] is None and chunk["id"] == last["id"] for chunk in chunks) and last["choices"] == []
    assert last["usage"]["total_tokens"] == len(REFERENCE["prompt_ids"]) + 2


def test_a_later_turn_counts_what_is_cached(client: OpenAI) -> None:
    asked: Any = [{"role": "user", "content": "Name a colour."}]
    first = client.chat.completions.create(**SKY | {"messages": asked}, max_tokens=2)
    turns = [*asked, first.choices[0].message, QUESTION]
    usage = client.chat.completions.create(**SKY | {"messages": turns}, max_tokens=1).usage
    assert first.usage and usage and usage.prompt_tokens_details
    assert first.usage.prompt_tokens <= (usage.prompt_tokens_details.cached_tokens or 0) <= first.usage.total_tokens


def test_the_stream_helper_gathers_choices_that_differ(client: OpenAI) -> None:
    body = SKY | {"temperature": 2, "top_p": 1, "n": 3, "seed": 7, "max_tokens": 6, "logprobs": True}
    with client.chat.completions.stream(**body, stream_options={"include_usage": True}) as stream:
        # The helper has no final completion for a reply that ends by its length.
        final = stream.until_done().current_completion_snapshot
    assert len({choice.message.content for choice in final.choices}) == 3
    for choice in final.choices:
        assert choice.logprobs and choice.logprobs.content
        spelt = b"".join(bytes(token.bytes or []) for token in choice.logprobs.content)
        assert spelt.decode(errors="replace") == choice.message.content
    assert final.usage and final.usage.prompt_tokens == len(REFERENCE["prompt_ids"])


def test_stop_bias_and_content_parts(client: OpenAI) -> None:
    parts = [{"role": "user", "content": [{"type": "text", "text": REFERENCE["messages"][0]["content"]}]}]
    stopped = client.chat.completions.create(**SKY | {"messages": parts}, stop="ky").choices[0]
    assert (stopped.message.content, stopped.finish_reason) == ("The s", "stop")
    sky = str(REFERENCE["greedy_ids"][1])
    biased = client.chat.completions.create(**SKY, max_tokens=2, logit_bias={sky: 100})
    assert biased.choices[0].message.content == " sky sky"


def test_the_parse_helper_gets_its_type(client: OpenAI) -> None:
    reply = client.chat.completions.parse(model=MODEL, messages=[QUESTION], response_format=Weather, seed=1)
    assert isinstance(reply.choices[0].message.parsed, Weather)
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(model=MODEL, messages=[QUESTION], response_format=Weather, max_tokens=2)


@pytest.mark.parametrize(("syntax", "definition"), [("regex", "[0-9]{2}-[xy]"), ("lark", 'start: /[0-9]{2}/ "-x"')])
def test_a_reply_fits_a_grammar(server: Server, syntax: str, definition: str) -> None:
    grammar = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    (choice,) = server.post(PATH, SKY | {"response_format": grammar}, ChatCompletion)["choices"]
    assert re.fullmatch("[0-9]{2}-[xy]", choice["message"]["content"]) and choice["finish_reason"] == "stop"


def test_a_call_goes_round(client: OpenAI, server: Server) -> None:
    body = SKY | {"messages": [QUESTION], "tools": TOOLS, "parallel_tool_calls": False}
    first = ChatCompletion(**server.post(PATH, body | {"tool_choice": "required"}, ChatCompletion))
    (choice,) = first.choices
    (call,) = choice.message.tool_calls or []
    assert call.type == "function" and call.function.name == "weather"
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    jsonschema.validate(json.loads(call.function.arguments), WEATHER)

    body["messages"] += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "It is 21 degrees."}]
    second = client.chat.completions.create(**body, tool_choice="none", max_tokens=4)
    assert second.choices[0].message.content and second.choices[0].message.tool_calls is None
    alone = client.chat.completions.create(**body | {"messages": [QUESTION]}, tool_choice="none", max_tokens=1)
    assert first.usage and second.usage.prompt_tokens > alone.usage.prompt_tokens + first.usage.completion_tokens


def test_the_stream_helper_parses_a_named_call(client: OpenAI) -> None:
    tools = [*TOOLS, openai.pydantic_function_tool(Weather, name="forecast")]
    named: Any = {"type": "function", "function": {"name": "forecast"}}
    with client.chat.completions.stream(model=MODEL, messages=[QUESTION], tools=tools, tool_choice=named) as stream:
        done = [event for event in stream if event.type == "tool_calls.function.arguments.done"]
        (choice,) = stream.get_final_completion().choices
    assert [event.name for event in done] == ["forecast"] and isinstance(done[0].parsed_arguments, Weather)
    assert choice.finish_reason == "tool_calls" and choice.message.tool_calls and choice.message.tool_calls[0].id


@pytest.mark.parametrize("stream", [False, True])
def test_an_overflow_is_refused_before_any_stream(client: OpenAI, stream: bool) -> None:
    with pytest.raises(openai.BadRequestError, match=str(CONTEXT)) as caught:
        client.chat.completions.create(model=MODEL, messages=[QUESTION] * CONTEXT, stream=stream)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")


def test_errors_name_their_cause(client: OpenAI) -> None:
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(**SKY, web_search_options={})
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", "web_search_options")
    with pytest.raises(openai.BadRequestError, match="no_such_type"):
        schema = {"name": "bad", "schema": {"type": "no_such_type"}}
        client.chat.completions.create(**SKY | {"response_format": {"type": "json_schema", "json_schema": schema}})
    with pytest.raises(openai.NotFoundError, match="other"):
        client.models.retrieve("other")
    assert [model.id for model in client.models.list()] == [MODEL]


def test_each_field_of_the_client_is_honoured_harmless_or_refused(server: Server) -> None:
    honoured = """frequency_penalty logit_bias logprobs max_completion_tokens max_tokens messages model n
        parallel_tool_calls presence_penalty reasoning_effort response_format seed stop stream_options temperature
        tool_choice tools top_logprobs top_p"""
    harmless = {
        "metadata": {"run": "1"},
        "prediction": {"type": "content", "content": "The sea"},
        "prompt_cache_key": "key",
        "prompt_cache_options": {"mode": "implicit"},
        "prompt_cache_retention": "24h",
        "safety_identifier": "someone",
        "service_tier": "auto",
        "store": False,
        "user": "someone",
    }
    refused = {
        "audio": {"voice": "any", "format": "wav"},
        "function_call": "auto",
        "functions": [{"name": "weather"}],
        "modalities": ["audio"],
        "moderation": {"model": "any"},
        "verbosity": "low",
        "web_search_options": {},
    }
    assert {*honoured.split(), *harmless, *refused} == set(CompletionCreateParamsBase.__annotations__)
    body = SKY | harmless | dict.fromkeys(refused) | {"max_tokens": 2}
    assert server.post(PATH, body)["choices"][0]["message"]["content"] == "The sky"
    for name, value in refused.items():
        status, text = server.request(PATH, body | {name: value})
        assert (status, json.loads(text)["error"]["param"]) == (400, name)
