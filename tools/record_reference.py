#!/usr/bin/env python3
"""Records the answers that the tests expect, from transformers (f32, eager attention) and gguf-py.

    record_reference.py [blocks] [smollm2] [CASE...]      by default, all of them

Needs `pip install torch 'transformers>=5,<6' gguf`.
"""

import argparse
import json
import math
import random
import re
from pathlib import Path
from typing import Any

import seeded
import torch
import transformers
from tiny_cases import CASES, SPECIAL_TOKENS, VOCAB, Case, Json, gguf_keys, tensor_recipe

CRATES = Path(__file__).resolve().parent.parent / "crates"
DATA = CRATES / "testkit" / "data"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

STEPS = 24
# Longer than every window, every original RoPE length, and two pages of the cache.
PROMPT_TOKENS = 141
MIN_MARGIN, MIN_DISTINCT, MIN_SENSITIVITY = 0.05, 12, 0.05
PERPLEXITY_WINDOW = 512
F16_MAX = 65504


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


def last_logits(model: Any, ids: list[int]) -> torch.Tensor:
    """One whole forward pass, with no cache."""
    logits: torch.Tensor = model(torch.tensor([ids]), use_cache=False, logits_to_keep=1).logits
    return logits[0, -1]


def outputs(model: Any, prompt: list[int], logit_stride: int = 1) -> Json:
    """The logits after the prompt, and plain argmax from there, with the lead of each choice."""
    ids = torch.tensor([prompt])
    plain = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
    steps = torch.cat(model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=STEPS, **plain).logits)
    best = steps.topk(2)
    return {
        "transformers": transformers.__version__,
        "prompt_ids": prompt,
        "logit_stride": logit_stride,
        "last_logits": rounded(last_logits(model, prompt)[::logit_stride], 7),
        "greedy_ids": best.indices[:, 0].tolist(),
        "greedy_margins": rounded(best.values[:, 0] - best.values[:, 1], 4),
    }


def build(settings: Json, weights: dict[str, torch.Tensor] | None = None) -> Any:
    """The model that a config.json describes."""
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(settings)))
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_config(config, dtype=torch.float32, attn_implementation="eager").eval()
    if weights:
        for name, parameter in model.named_parameters():
            parameter.copy_(weights[name])
    return model


def telling_outputs(model: Any) -> Json:
    """Outputs for a prompt whose continuation is varied, and has no special token and no near tie."""
    for seed in range(200):
        rng = random.Random(seed)
        found = outputs(model, [1] + [rng.randrange(SPECIAL_TOKENS, VOCAB) for _ in range(PROMPT_TOKENS - 1)])
        ids = found["greedy_ids"]
        ordinary = all(SPECIAL_TOKENS <= token < VOCAB for token in ids)
        if ordinary and len(set(ids)) >= MIN_DISTINCT and min(found["greedy_margins"]) > MIN_MARGIN:
            return found
    raise SystemExit("no prompt gives a usable continuation; change the case's sizes or gains")


def sensitivity(case: Case, settings: Json, weights: dict[str, torch.Tensor], prompt: list[int]) -> dict[str, float]:
    """How far the logits move without each feature, and with each kind of norm weight or bias made constant."""
    variants = {feature: (settings | change, weights) for feature, change in case.features.items()}
    vectors = {name: re.sub(r"model\.(layers\.\d+\.)?", "", name) for name in weights if weights[name].ndim == 1}
    for kind in sorted(set(vectors.values())):
        flat = {name: weights[name].mean() for name in vectors if vectors[name] == kind}
        variants[kind] = (settings, weights | flat)
    reference = last_logits(build(settings, weights), prompt)
    moved = {
        name: round(float((last_logits(build(*variant), prompt) - reference).norm() / reference.norm()), 3)
        for name, variant in variants.items()
    }
    if weak := {name: change for name, change in moved.items() if change < MIN_SENSITIVITY}:
        raise SystemExit(f"{case.name}: these hardly move the logits: {weak}")
    return moved


def peaks(model: Any, prompt: list[int]) -> dict[str, float]:
    """The largest magnitudes that the last token has in the residual stream and inside the last MLP."""
    found: dict[str, float] = {}
    for name, module in ("residual", model.model.norm), ("mlp", model.model.layers[-1].mlp.down_proj):
        module.register_forward_pre_hook(lambda _, x, name=name: found.update({name: float(x[0][0, -1].abs().max())}))
    last_logits(model, prompt)
    if min(found.values()) <= F16_MAX:
        raise SystemExit(f"the activations stay within the range of f16: {found}")
    return found


def rope_divisors(model: Any) -> list[float] | None:
    """Llama 3's scaling as GGUF stores it."""
    if model.config.rope_parameters.get("rope_type") != "llama3":
        return None
    rotary = model.model.rotary_emb
    return rounded(rotary.compute_default_rope_parameters(model.config)[0] / rotary.inv_freq, 8)


def record_case(case: Case) -> None:
    """Writes config.json, the recipe for the weights, and the outputs."""
    dtype = str(seeded.FLOATS[case.dtype]).removeprefix("torch.")
    if case.spelling == 4:
        settings = case.config | {"torch_dtype": dtype}
    else:
        settings = json.loads(transformers.AutoConfig.for_model(**case.config, dtype=dtype).to_json_string())

    blank = build(settings)
    tensors = [tensor_recipe(case, blank.config, name, list(value.shape)) for name, value in blank.named_parameters()]
    weights = {}
    for t in tensors:
        data = seeded.stored(t["name"], t["dtype"], math.prod(t["shape"]), t["mean"], t["deviation"])
        weights[t["name"]] = torch.from_numpy(seeded.decode(data, t["dtype"])).reshape(t["shape"])

    model = build(settings, weights)
    expected = telling_outputs(model)
    expected["sensitivity"] = sensitivity(case, settings, weights, expected["prompt_ids"])
    if case.exceeds_f16:
        expected["peaks"] = peaks(model, expected["prompt_ids"])

    mlp_width = next(t["shape"][0] for t in tensors if t["gguf"]["name"] == "blk.0.ffn_up.weight")
    recipe = {"shards": case.shards, "gguf": gguf_keys(model.config, mlp_width), "rope_freqs": rope_divisors(model)}
    write_json(DATA / case.name / "config.json", settings)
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
            data.reshape(-1, 36)[:8, 4:].flat = [code - (code % 128 == 127) for code in range(256)]
        if dtype == "MXFP4":
            # Exponents: the two whose scales are subnormal, and a large one.
            data[17::17] = 0, 1, 250
        values = rounded(torch.from_numpy(seeded.decode(data, dtype)), 9)
        samples.append({"dtype": dtype, "hex": data.tobytes().hex(), "values": values})
    write_json(CRATES / "formats" / "tests" / "formats" / "blocks.json", {"samples": samples})


def load_smollm2() -> tuple[Any, Any]:
    """The model and its tokenizer."""
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32, attn_implementation="eager")
    return model, transformers.AutoTokenizer.from_pretrained(SMOLLM2)


def smollm2_outputs(model: Any, tokenizer: Any) -> Json:
    """The answer to one question, and the perplexity of prose.txt as `blueshift perplexity` defines it."""
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    found = outputs(model, prompt, logit_stride=16)

    ids = tokenizer.encode((DATA / "prose.txt").read_text(encoding="utf-8"), add_special_tokens=False)
    losses = torch.cat(
        [
            torch.nn.functional.cross_entropy(model(window[None]).logits[0, :-1], window[1:], reduction="none")
            for window in torch.split(torch.tensor(ids), PERPLEXITY_WINDOW)
        ]
    )
    perplexity = {"window": PERPLEXITY_WINDOW, "scored_tokens": len(losses), "value": math.exp(losses.double().mean())}
    return found | {
        "messages": messages,
        "greedy_text": tokenizer.decode(found["greedy_ids"]),
        "perplexity": perplexity | {"ids": ids},
    }


def main() -> None:
    """Records what the command line names."""
    cases = {case.name: case for case in CASES}
    known = ["blocks", *cases, "smollm2"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=known, metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")

    torch.set_grad_enabled(False)
    # The order of a sum, and so its last bits, would otherwise depend on the number of cores.
    torch.set_num_threads(1)
    for name in names:
        if name == "blocks":
            record_blocks()
        elif name == "smollm2":
            write_json(DATA / "smollm2.json", smollm2_outputs(*load_smollm2()))
        else:
            record_case(cases[name])


if __name__ == "__main__":
    main()
