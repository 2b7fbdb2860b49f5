"""The Messages API, through Anthropic's Python client."""

from typing import Any

import anthropic
import jsonschema
import pytest
from anthropic import Anthropic
from anthropic.types import Message, RawMessageStreamEvent
from harness import CONTEXT, MODEL, REFERENCE, WEATHER, Server
from test_chat import QUESTION, Weather

PATH = "/v1/messages"
SKY: dict[str, Any] = {"model": MODEL, "messages": REFERENCE["messages"], "max_tokens": 2}
GREEDY = {"temperature": 0}
TOOLS: Any = [{"name": "weather", "description": "Today's weather.", "input_schema": WEATHER}]


def prompt_tokens(message: Any) -> int:
    return int(message.usage.input_tokens + message.usage.cache_read_input_tokens)


def test_a_message_is_that_of_transformers(server: Server, anthropic_client: Anthropic) -> None:
    body = server.post(PATH, SKY | GREEDY, Message)
    assert (body["content"], body["stop_reason"]) == ([{"type": "text", "text": "The sky"}], "max_tokens")
    counted = anthropic_client.messages.count_tokens(model=MODEL, messages=REFERENCE["messages"])
    assert prompt_tokens(Message(**body)) == counted.input_tokens == len(REFERENCE["prompt_ids"])


def test_a_stream_has_every_event_in_order(server: Server) -> None:
    events = server.events(PATH, SKY | GREEDY | {"stop_sequences": ["never", " sky"]}, RawMessageStreamEvent)
    blocks = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert [event["type"] for event in events] == ["message_start", *blocks, "message_delta", "message_stop"]
    assert prompt_tokens(Message(**events[0]["message"])) == len(REFERENCE["prompt_ids"])
    assert events[-2]["delta"] == {"stop_reason": "stop_sequence", "stop_sequence": " sky"}


def test_a_streamed_tool_loop_completes(anthropic_client: Anthropic) -> None:
    body: dict[str, Any] = {"model": MODEL, "messages": [QUESTION], "tools": TOOLS, "extra_body": GREEDY}
    one_call: Any = {"type": "any", "disable_parallel_tool_use": True}
    with anthropic_client.messages.stream(**body, max_tokens=100, tool_choice=one_call) as stream:
        snapshots = [event.snapshot for event in stream if event.type == "input_json"]
        first = stream.get_final_message()
    (call,) = first.content
    assert call.type == "tool_use" and (call.name, first.stop_reason) == ("weather", "tool_use")
    assert len(snapshots) > 1 and snapshots[-1] == call.input
    jsonschema.validate(call.input, WEATHER)

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is 21 degrees."}
    body["messages"] += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    with anthropic_client.messages.stream(**body, max_tokens=4, tool_choice={"type": "none"}) as stream:
        assert "".join(stream.text_stream)
        second = stream.get_final_message()
    no_call: Any = {"type": "none"}
    alone = anthropic_client.messages.count_tokens(model=MODEL, messages=[QUESTION], tools=TOOLS, tool_choice=no_call)
    assert prompt_tokens(second) > alone.input_tokens + first.usage.output_tokens


def test_the_parse_helper_gets_its_type(anthropic_client: Anthropic) -> None:
    message = anthropic_client.messages.parse(model=MODEL, max_tokens=100, messages=[QUESTION], output_format=Weather)
    assert isinstance(message.parsed_output, Weather) and message.stop_reason == "end_turn"


def test_requests_in_the_manner_of_claude_code_pass_and_share_the_cache(anthropic_client: Anthropic) -> None:
    def ask(nonce: str) -> Any:
        def block(text: str) -> Any:
            return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}

        return anthropic_client.beta.messages.create(
            model=MODEL,
            max_tokens=1,
            system=[block(f"x-anthropic-billing-header: cch={nonce};"), block("You write code, and do it well. " * 20)],
            messages=[{"role": "user", "content": [block("Hello.")]}, {"role": "system", "content": "It is Monday."}],
            metadata={"user_id": "someone"},
            thinking={"type": "adaptive"},
            output_config={"effort": "high"},
            context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            betas=["context-management-2025-06-27"],
        )

    first, second = ask("1"), ask("23456")
    assert prompt_tokens(first) == prompt_tokens(second) and second.usage.cache_read_input_tokens > 100


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": [QUESTION | {"content": "word " * CONTEXT}], "stream": True}, "prompt is too long"),
        ({"messages": [QUESTION, {"role": "assistant", "content": "It is"}]}, "prefilled"),
        ({"messages": [QUESTION | {"content": [{"type": "document"}]}]}, r"messages\[0\].content\[0\].type.*document"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"container": "box"}, "container"),
        ({"max_tokens": None, "timeout": 600}, "`max_tokens` is missing"),
    ],
)
def test_what_is_not_honoured_is_refused(anthropic_client: Anthropic, fields: dict[str, Any], words: str) -> None:
    with pytest.raises(anthropic.BadRequestError, match=words) as caught:
        anthropic_client.messages.create(**SKY | fields)
    assert anthropic.types.ErrorResponse.model_validate(caught.value.body).error.type == "invalid_request_error"
