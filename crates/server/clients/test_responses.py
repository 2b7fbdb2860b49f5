"""The Responses API, through OpenAI's Python client."""

import json
from typing import Any

import jsonschema
import openai
import pytest
from harness import CONTEXT, MODEL, REFERENCE, WEATHER, Server
from openai import OpenAI
from openai.types.responses import Response, ResponseStreamEvent
from test_chat import QUESTION, Weather

PATH = "/v1/responses"
SKY: Any = {"model": MODEL, "input": REFERENCE["messages"][0]["content"], "temperature": 0}
TOOL: Any = {"type": "function", "name": "weather", "parameters": WEATHER, "strict": True}


def test_a_response_is_that_of_transformers(server: Server) -> None:
    response = Response(**server.post(PATH, SKY | {"max_output_tokens": 2}, Response))
    assert (response.output_text, response.status) == ("The sky", "incomplete")
    assert response.incomplete_details and response.incomplete_details.reason == "max_output_tokens"
    assert response.usage and response.usage.input_tokens == len(REFERENCE["prompt_ids"])


def test_a_stream_has_every_event_in_order(server: Server) -> None:
    events = server.events(PATH, SKY | {"max_output_tokens": 2}, ResponseStreamEvent)
    assert [event["type"].removeprefix("response.") for event in events] == [
        *["created", "in_progress", "output_item.added", "content_part.added"],
        *["output_text.delta", "output_text.delta", "output_text.done"],
        *["content_part.done", "output_item.done", "incomplete"],
    ]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["response"]["output"] == [events[-2]["item"]]


def test_the_stream_helper_parses_a_format(client: OpenAI) -> None:
    with client.responses.stream(model=MODEL, input=[QUESTION], text_format=Weather) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        final = stream.get_final_response()
    assert final.output_parsed == Weather(**json.loads(text)) and final.status == "completed"


def test_a_call_goes_round(client: OpenAI) -> None:
    body = SKY | {"input": [QUESTION], "tools": [TOOL], "parallel_tool_calls": False}
    with client.responses.stream(**body, tool_choice="required") as stream:
        arguments = "".join(event.delta for event in stream if event.type == "response.function_call_arguments.delta")
        first = stream.get_final_response()
    (call,) = first.output
    assert call.type == "function_call" and (call.name, call.arguments) == ("weather", arguments)
    jsonschema.validate(json.loads(arguments), WEATHER)

    body["input"] += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "It is 21 degrees."}]
    second = client.responses.create(**body, tool_choice="none", max_output_tokens=4)
    alone = client.responses.create(**body | {"input": [QUESTION]}, tool_choice="none", max_output_tokens=1)
    assert second.output_text and first.usage
    assert second.usage.input_tokens > alone.usage.input_tokens + first.usage.output_tokens


def test_a_request_in_the_manner_of_codex_passes(server: Server) -> None:
    def said(role: str, text: str) -> dict[str, Any]:
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    patch = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": ".*"}}
    space = {"type": "namespace", "name": "mcp__sky", "description": "", "tools": [TOOL]}
    body = {
        "instructions": "Be brief.",
        "input": [
            said("developer", "Ask first."),
            said("user", "Fix it."),
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": None},
            {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "+x"},
            {"type": "custom_tool_call_output", "call_id": "a", "output": "Done."},
        ],
        "tools": [patch, space, {"type": "web_search", "external_web_access": False}],
        "tool_choice": {"type": "function", "namespace": "mcp__sky", "name": "weather"},
        "parallel_tool_calls": False,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "key",
        "client_metadata": {"turn": "1"},
    }
    (call,) = server.events(PATH, body, ResponseStreamEvent)[-1]["response"]["output"]
    assert (call["namespace"], call["name"], call["status"]) == ("mcp__sky", "weather", "completed")
    jsonschema.validate(json.loads(call["arguments"]), WEATHER)


@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        ({"previous_response_id": "resp_1"}, "unsupported_parameter", "previous_response_id"),
        ({"truncation": "auto"}, "unsupported_parameter", "truncation"),
        ({"tools": [{"type": "code_interpreter"}]}, "invalid_value", "tools[0].type"),
        ({"tools": [{"type": "web_search"}]}, "invalid_value", "tools[0].type"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "invalid_value", "input[0].type"),
        ({"input": [QUESTION | {"content": [{"type": "input_file"}]}]}, "invalid_value", "input[0].content[0].type"),
        ({"input": "word " * CONTEXT, "stream": True}, "context_length_exceeded", "input"),
    ],
)
def test_what_is_not_honoured_is_refused(client: OpenAI, fields: dict[str, Any], code: str, param: str) -> None:
    with pytest.raises(openai.BadRequestError) as caught:
        client.responses.create(**SKY | fields)
    assert (caught.value.code, caught.value.param) == (code, param)
