#!/usr/bin/env python3
"""Records the answers that the tests expect, from transformers (f32, eager attention) and gguf-py.

    record_reference.py [blocks] [smollm2] [gpt2-124m] [CASE...]      by default, all of them

Needs `pip install torch 'transformers>=5,<6' gguf`.
"""

import argparse
import itertools
import json
import math
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import seeded
import torch
import transformers
from gguf_form import Json, gguf_keys, rope_tensors
from recipes import seeded_weights, tensor_recipes
from tiny_cases import CASES, SPECIAL_TOKENS, VOCAB, Case

CRATES = Path(__file__).resolve().parent.parent / "crates"
DATA = CRATES / "testkit" / "data"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLISHED = {"smollm2": SMOLLM2, "gpt2-124m": "openai-community/gpt2"}

STEPS = 24
# Longer than every window, all but one original RoPE length, and two pages of the cache.
PROMPT_TOKENS = 141
MIN_MARGIN, MIN_DISTINCT, MIN_SENSITIVITY = 0.05, 12, 0.05
PERPLEXITY_WINDOW = 512
F16_MAX = 65504
# The relative error in a router's input that must not change its choice, and how many such errors are tried.
ROUTER_NOISE, ROUTER_TRIALS = 0.015, 16


def write_json(path: Path, value: Json) -> None:
    """Writes a line for each key, and for each object in a list."""

    def render(item: Any) -> str:
        if isinstance(item, list) and item and isinstance(item[0], dict):
            return "[\n" + ",\n".join("    " + json.dumps(entry) for entry in item) + "\n  ]"
        return json.dumps(item)

    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"  {json.dumps(key)}: {render(item)}" for key, item in value.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def rounded(values: torch.Tensor, digits: int) -> list[float]:
    """The values to so many significant digits."""
    return [float(f"{value:.{digits}g}") for value in values.tolist()]


def forget_length(model: Any) -> None:
    """Dynamic RoPE keeps the frequencies of the longest text so far, until it sees a short one."""
    model(torch.tensor([[0]]), use_cache=False)


def last_logits(model: Any, ids: list[int]) -> torch.Tensor:
    """One whole forward pass, with no cache."""
    forget_length(model)
    logits: torch.Tensor = model(torch.tensor([ids]), use_cache=False, logits_to_keep=1).logits
    return logits[0, -1]


def outputs(model: Any, prompt: list[int], logit_stride: int = 1) -> Json:
    """The logits after the prompt, and plain argmax from there, with the lead of each choice."""
    last = last_logits(model, prompt)
    ids = torch.tensor([prompt])
    plain = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
    steps = torch.cat(model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=STEPS, **plain).logits)
    best = steps.topk(2)
    return {
        "transformers": transformers.__version__,
        "prompt_ids": prompt,
        "logit_stride": logit_stride,
        "last_logits": rounded(last[::logit_stride], 7),
        "greedy_ids": best.indices[:, 0].tolist(),
        "greedy_margins": rounded(best.values[:, 0] - best.values[:, 1], 4),
    }


def build(settings: Json, weights: dict[str, torch.Tensor] | None = None) -> Any:
    """The model that a config.json describes, or its text part. The weights are already decoded."""
    settings = json.loads(json.dumps(settings))
    settings.pop("quantization_config", None)
    config = transformers.AutoConfig.for_model(**settings)
    family: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    if not weights:
        return family(config)
    plain = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
    model, problems = family.from_pretrained(None, config=config, state_dict=weights, output_loading_info=True, **plain)
    if any(problems.values()):
        raise SystemExit(f"transformers does not take these tensors: {problems}")
    return model


def close_calls(model: Any, ids: list[int]) -> list[int]:
    """The places where some router would choose other experts if its input had a small error."""
    unsteady = torch.zeros(len(ids), dtype=torch.bool)

    def shake(router: Any, inputs: tuple[torch.Tensor], _: Any) -> None:
        x = inputs[0].reshape(len(ids), -1)
        errors = ROUTER_NOISE * torch.randn(ROUTER_TRIALS, 1, x.shape[1], generator=torch.Generator().manual_seed(0))
        trials = x * (1 + torch.cat([errors, -errors]))
        chosen = router.forward(trials.flatten(0, 1))[2].sort().values.unflatten(0, trials.shape[:2])
        unsteady.logical_or_((chosen != chosen[0]).any(2).any(0))

    hooks = [router.register_forward_hook(shake) for router in routers(model)]
    model(torch.tensor([ids]), use_cache=False)
    for hook in hooks:
        hook.remove()
    return list(unsteady.nonzero().flatten().tolist())


def routers(model: Any) -> list[Any]:
    """The modules that choose experts."""
    return [module for module in model.modules() if type(module).__name__.endswith("Router")]


def prompts(model: Any) -> Iterator[list[int]]:
    """Random prompts. Few are free of close calls for a router, so one is made so, and then ended in every way."""
    for seed in range(200):
        rng = random.Random(seed)
        prompt = [1] + [rng.randrange(SPECIAL_TOKENS, VOCAB) for _ in range(PROMPT_TOKENS - 1)]
        if not routers(model):
            yield prompt
            continue
        while places := close_calls(model, prompt):
            for place in places:
                prompt[place] = rng.randrange(SPECIAL_TOKENS, VOCAB)
        yield from ([*prompt[:-1], last] for last in range(SPECIAL_TOKENS, VOCAB))


def clear_outputs(model: Any) -> Iterator[Json]:
    """Outputs for prompts whose continuation is varied, and has no special token and no near tie."""
    for prompt in prompts(model):
        found = outputs(model, prompt)
        ids = found["greedy_ids"]
        ordinary = all(SPECIAL_TOKENS <= token < VOCAB for token in ids)
        clear = ordinary and len(set(ids)) >= MIN_DISTINCT and min(found["greedy_margins"]) > MIN_MARGIN
        if clear and not close_calls(model, prompt + ids[:-1]):
            yield found


def sensitivity(case: Case, settings: Json, weights: dict[str, torch.Tensor], prompt: list[int]) -> dict[str, float]:
    """How far the logits move without each feature, and with each kind of norm weight or bias made constant."""
    variants = {feature: (settings | change, weights) for feature, change in case.features.items()}
    small = (name for name in weights if weights[name].ndim == 1 or name.endswith(("_bias", "A_log")))
    vectors = {name: re.sub(r"^\w+\.(\w+\.\d+\.)?", "", name) for name in small}
    for kind in sorted(set(vectors.values())):
        flat = {name: torch.full_like(x, x.mean()) for name, x in weights.items() if vectors.get(name) == kind}
        variants[kind] = (settings, weights | flat)
    reference = last_logits(build(settings, weights), prompt)
    return {
        name: round(float((last_logits(build(*variant), prompt) - reference).norm() / reference.norm()), 3)
        for name, variant in variants.items()
    }


def telling_outputs(case: Case, settings: Json, weights: dict[str, torch.Tensor]) -> Json:
    """Clear outputs in which every feature counts. That of a router does so only for some tokens."""
    moved: dict[str, float] = {}
    for found in itertools.islice(clear_outputs(build(settings, weights)), 8):
        moved = sensitivity(case, settings, weights, found["prompt_ids"])
        if min(moved.values()) >= MIN_SENSITIVITY:
            return found | {"sensitivity": moved}
    raise SystemExit(f"{case.name}: no prompt gives a clear reply that all of {moved} move; change its sizes or gains")


def peaks(model: Any, prompt: list[int]) -> dict[str, float]:
    """The largest magnitudes that the last token has in the residual stream and inside the last MLP."""
    found: dict[str, float] = {}
    for name, module in ("residual", model.model.norm), ("mlp", model.model.layers[-1].mlp.down_proj):
        module.register_forward_pre_hook(lambda _, x, name=name: found.update({name: float(x[0][0, -1].abs().max())}))
    last_logits(model, prompt)
    if min(found.values()) <= F16_MAX:
        raise SystemExit(f"the activations stay within the range of f16: {found}")
    return found


def multimodal(text: Json) -> Json:
    """The config.json of a checkpoint whose text part has this one."""
    model_type = text["model_type"].removesuffix("_text")
    return {
        "architectures": [text["architectures"][0].replace("CausalLM", "ConditionalGeneration")],
        "model_type": model_type,
        "tie_word_embeddings": text["tie_word_embeddings"],
        "text_config": {key: value for key, value in text.items() if key != "architectures"},
        "vision_config": {"depth": 1, "hidden_size": 8, "num_heads": 1, "patch_size": 4},
    }


def record_case(case: Case) -> None:
    """Writes config.json, the recipe for the weights, and the outputs."""
    dtype = str(seeded.FLOATS[case.dtype]).removeprefix("torch.")
    if case.spelling == 4:
        settings = case.config | {"torch_dtype": dtype}
    else:
        settings = json.loads(transformers.AutoConfig.for_model(**case.config, dtype=dtype).to_json_string())

    tensors = tensor_recipes(case, build(settings))
    weights = seeded_weights(case, tensors)
    model = build(settings, weights)
    expected = telling_outputs(case, settings, weights)
    if case.exceeds_f16:
        expected["peaks"] = peaks(model, expected["prompt_ids"])

    recipe: Json = {"shards": case.shards}
    if case.has_gguf:
        recipe |= {"gguf": gguf_keys(model), "rope_tensors": rope_tensors(model)}
    write_json(DATA / case.name / "config.json", multimodal(settings) if case.towers else settings)
    write_json(DATA / case.name / "recipe.json", recipe | {"tensors": tensors})
    write_json(DATA / case.name / "expected.json", expected)
    print(case.name, expected["sensitivity"], flush=True)


def record_blocks() -> None:
    """Writes a few blocks of each type, with their values as gguf-py decodes them."""
    samples = []
    for dtype in [*seeded.FLOATS, *seeded.SCALES]:
        data = seeded.stored(dtype, dtype, 512 if dtype.endswith(("_K", "_XS", "FP8")) else 128, 0.0, 0.05)
        if dtype == "FP8":
            # Every code but the two of NaN.
            data.reshape(-1, 36)[:8, 4:].flat[:] = [code - (code % 128 == 127) for code in range(256)]
        if dtype == "MXFP4":
            # Exponents: the two whose scales are subnormal, and a large one.
            data[17::17] = 0, 1, 250
        values = rounded(torch.from_numpy(seeded.decode(data, dtype)), 9)
        samples.append({"dtype": dtype, "hex": data.tobytes().hex(), "values": values})
    write_json(CRATES / "formats" / "tests" / "formats" / "blocks.json", {"samples": samples})


def load_published(hub_id: str) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    model = transformers.AutoModelForCausalLM.from_pretrained(hub_id, dtype=torch.float32, attn_implementation="eager")
    return model, transformers.AutoTokenizer.from_pretrained(hub_id)


def published_outputs(model: Any, tokenizer: Any) -> Json:
    """The reply to one prompt, and the perplexity of prose.txt as `blueshift perplexity` defines it."""
    asked: Json
    if tokenizer.chat_template:
        asked = {"messages": [{"role": "user", "content": "Why is the sky blue?"}]}
        prompt = tokenizer.apply_chat_template(asked["messages"], add_generation_prompt=True, return_dict=True)
    else:
        asked = {"prompt_text": "The sky is blue by day and red at sunset, because the light of the sun"}
        prompt = tokenizer(asked["prompt_text"])
    found = outputs(model, prompt["input_ids"], logit_stride=16) | asked

    ids = tokenizer.encode((DATA / "prose.txt").read_text(encoding="utf-8"), add_special_tokens=False)
    losses = torch.cat(
        [
            torch.nn.functional.cross_entropy(model(window[None]).logits[0, :-1], window[1:], reduction="none")
            for window in torch.split(torch.tensor(ids), PERPLEXITY_WINDOW)
        ]
    )
    perplexity = {"window": PERPLEXITY_WINDOW, "scored_tokens": len(losses), "value": math.exp(losses.double().mean())}
    return found | {
        "greedy_text": tokenizer.decode(found["greedy_ids"]),
        "perplexity": perplexity | {"ids": ids},
    }


def main() -> None:
    """Records what the command line names."""
    cases = {case.name: case for case in CASES}
    known = ["blocks", *cases, *PUBLISHED]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=known, metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    # The order of a sum, and so its last bits, would otherwise depend on the number of cores.
    torch.set_num_threads(1)
    for name in names:
        if name == "blocks":
            record_blocks()
        elif name in PUBLISHED:
            write_json(DATA / f"{name}.json", published_outputs(*load_published(PUBLISHED[name])))
        else:
            record_case(cases[name])


if __name__ == "__main__":
    main()
