"""Sampled replies under varied schemas, judged by an independent validator."""

import datetime
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal

from harness import MODEL, WEATHER, Server
from jsonschema import Draft202012Validator
from openai.types.chat.chat_completion import Choice
from pydantic import BaseModel, ConfigDict, Field

REPLIES_EACH = 8
MOST_TOKENS = 48


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Cat(Closed):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(Closed):
    kind: Literal["dog"] = "dog"
    name: str = Field(max_length=10)


class Home(Closed):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    since: datetime.date | None


class Chain(Closed):
    value: bool
    next: "Chain | None"


class Parcel(Closed):
    size: tuple[int, float]
    fragile: bool = False


class Tag(Closed):
    id: uuid.UUID


def closed(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


WORD = {"type": "string", "minLength": 2, "maxLength": 8}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
SCHEMAS: list[dict[str, Any]] = [
    *(kind.model_json_schema() for kind in (Home, Chain, Parcel, Tag)),
    WEATHER,
    {"type": "object"},
    {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["age"]},
    {"type": "object", "additionalProperties": DIGIT, "minProperties": 1, "maxProperties": 2},
    {"type": "object", "patternProperties": {"^x[0-9]$": {"type": "boolean"}}, "additionalProperties": False},
    closed(**{'é "quoted"\\': WORD, "日本": {"const": "🌌"}}),
    closed(outer=closed(inner=closed(digit=DIGIT))),
    closed(at={"type": "string", "format": "date-time"}),
    closed(host={"type": "string", "format": "ipv4"}, mail={"type": "string", "format": "email", "maxLength": 16}),
    {"type": "array", "items": WORD, "minItems": 2, "maxItems": 4},
    {"type": "array", "prefixItems": [DIGIT, WORD, {"type": "null"}], "items": False, "minItems": 3},
    {"type": "array", "items": {"anyOf": [DIGIT, {"$ref": "#"}]}, "maxItems": 2},
    {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3,5}$"},
    {"type": "string", "pattern": "sky", "maxLength": 12},
    {"type": "integer", "minimum": -50, "exclusiveMaximum": 700, "multipleOf": 7},
    closed(share={"type": "number", "exclusiveMinimum": 0, "maximum": 0.5}),
    closed(cold={"type": "number", "minimum": -273.15, "exclusiveMaximum": -40}),
    {"enum": ["a\nb", 1.5, None, [1, 2], {"k": True}]},
    closed(maybe={"type": ["string", "null", "boolean"], "maxLength": 5}),
    {"oneOf": [closed(error=WORD), {"type": "array", "items": DIGIT, "maxItems": 3}]},
    {"allOf": [closed(n={"type": "integer", "minimum": 10}), {"properties": {"n": {"maximum": 12}}}]},
]


def test_200_replies_are_valid_or_end_by_their_length(server: Server) -> None:
    client = server.openai()

    def sample(seed: int, schema: dict[str, Any]) -> list[Choice]:
        return client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "user", "content": "Make up some short JSON."}],
            response_format={"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
            n=REPLIES_EACH,
            seed=seed,
            temperature=1,
            top_p=1,
            extra_body={"top_k": 0},
            max_tokens=MOST_TOKENS,
        ).choices

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(sample, range(len(SCHEMAS)), SCHEMAS))
    assert sum(map(len, replies)) == 200

    valid = []
    for schema, choices in zip(SCHEMAS, replies, strict=True):
        validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        for choice in choices:
            if choice.finish_reason != "length":
                assert choice.finish_reason == "stop" and choice.message.content
                validator.validate(json.loads(choice.message.content))
                valid.append(choice.message.content)
    print(f"{len(valid)} are valid, of which {len(set(valid))} differ")
    # Replies that all ran on, or were all alike, would show nothing.
    assert len(set(valid)) > 100
