#!/usr/bin/env python3
"""Draws the pictures of the tests, and records what transformers makes of them with tiny checkpoints that see.

Needs `pip install torch 'transformers>=5,<6' gguf pillow`.
"""

import copy
import itertools
import math
import random
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import seeded
import torch
import transformers
from gguf_form import Json, conversions, deep_blocks, gguf_keys, tower_conversions, tower_keys
from PIL import ExifTags, Image, ImageDraw, ImageOps
from recipes import spread
from record_reference import DATA, MIN_MARGIN, MIN_SENSITIVITY, rounded, write_json
from tiny_cases import PADDED_VOCAB, QWEN35, SPECIAL_TOKENS, VOCAB, Case, rope, small
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

PICTURES = DATA / "pictures"
# The tokens that crates/testkit/src/seer.rs adds to the tokenizer.
START, END, PLACE = range(VOCAB, PADDED_VOCAB)
STEPS = 8

PROCESSOR: Json = {
    "patch_size": 16,
    "merge_size": 2,
    "temporal_patch_size": 2,
    "image_mean": [0.5, 0.45, 0.4],
    "image_std": [0.3, 0.4, 0.5],
    "size": {"shortest_edge": 64 * 64, "longest_edge": 320 * 320},
}
TOWER = {
    "hidden_size": 48,
    "num_heads": 2,
    "intermediate_size": 80,
    "out_hidden_size": 96,
    "num_position_embeddings": 36,
}
DEEP_TOWER = TOWER | {"depth": 3, "deepstack_visual_indexes": [0, 2]}
# As published, time has more pairs than a third.
QWEN3_VL = {"head_dim": 32, "rope_parameters": rope(500.0, mrope_section=[8, 5, 3], mrope_interleaved=True)}
# A sharp router leaves little weight to the expert that rounding could exchange.
GAINS = {r"self_attn\.o_proj": 2.0, r"mlp\.gate\.": 4.0}

# The second picture is reduced, and spans two pages of the cache. The third is enlarged.
CONVERSATION = ["exact.png", "large.png", "grey.png"]
FILES = ["alpha.png", "palette.png", "grey-alpha.png", "turned.jpg", "grey.jpg", "lossy.webp", "mirrored.webp"]


def text_part(model_type: str, layers: int, settings: Json) -> Json:
    """The config of a language model."""
    found = small("qwen3", layers=layers, vocab=PADDED_VOCAB) | settings | {"model_type": model_type}
    return {key: value for key, value in found.items() if key != "architectures"}


# Each with its type, its language model, its tower, and the pictures of each of its prompts.
SEERS: dict[str, tuple[str, Json, Json, list[list[str]]]] = {
    "qwen35-vl": (
        "qwen3_5",
        text_part("qwen3_5_text", 2, QWEN35 | {"layer_types": ["linear_attention", "full_attention"]}),
        TOWER | {"depth": 2},
        [CONVERSATION, *([name] for name in FILES)],
    ),
    "qwen3-vl": ("qwen3_vl", text_part("qwen3_vl_text", 3, QWEN3_VL), DEEP_TOWER, [CONVERSATION]),
    "qwen3-vl-moe": (
        "qwen3_vl_moe",
        text_part("qwen3_vl_moe_text", 2, QWEN3_VL | {"num_experts": 4, "num_experts_per_tok": 2})
        | {"moe_intermediate_size": 64},
        DEEP_TOWER,
        [CONVERSATION],
    ),
}


def drawing(width: int, height: int, *, is_opaque: bool = True) -> Image.Image:
    """Random discs and boxes."""
    rng, picture = random.Random(width), Image.new("RGBA", (width, height), (90, 120, 150, 255 * is_opaque))
    pen = ImageDraw.Draw(picture)
    for _ in range(30):
        x, y = rng.randrange(-8, width), rng.randrange(-8, height)
        box = x, y, x + rng.randrange(4, width // 3), y + rng.randrange(4, height // 3)
        colour = *(rng.randrange(256) for _ in "rgb"), 255 if is_opaque else rng.randrange(256)
        rng.choice([pen.ellipse, pen.rectangle])(box, fill=colour)
    return picture.convert("RGB") if is_opaque else picture


def draw_pictures() -> None:
    """Writes one of each kind. Only the first has a size that the processor keeps."""

    def exif(orientation: int) -> Image.Exif:
        tags = Image.Exif()
        tags[ExifTags.Base.Orientation] = orientation
        return tags

    PICTURES.mkdir(exist_ok=True)
    drawing(96, 64).save(PICTURES / "exact.png")
    drawing(613, 347).save(PICTURES / "large.png")
    drawing(23, 41).convert("L").save(PICTURES / "grey.png")
    # 80 pixels are 2.5 tokens, which round to the even number.
    drawing(80, 113, is_opaque=False).save(PICTURES / "alpha.png")
    drawing(75, 70).quantize(16).save(PICTURES / "palette.png", transparency=0)
    drawing(67, 90, is_opaque=False).convert("LA").save(PICTURES / "grey-alpha.png")
    drawing(141, 77).save(PICTURES / "turned.jpg", exif=exif(6))
    drawing(99, 70).convert("L").save(PICTURES / "grey.jpg", progressive=True)
    drawing(110, 71).save(PICTURES / "lossy.webp")
    drawing(105, 59, is_opaque=False).save(PICTURES / "mirrored.webp", lossless=True, exif=exif(5))


def recipe(config: Any, name: str, shape: list[int]) -> Json:
    """How to make a tensor, and what becomes of it in GGUF."""
    if ".experts." in name:
        # They are published with their inputs first.
        shape = [shape[0], shape[2], shape[1]]
    if ".visual." not in name:
        mean, deviation = spread(Case("", 5, "BF16", {}, {}, gains=GAINS), config.text_config, name, shape)
        gguf = conversions(config.text_config, name, shape, "BF16")
    else:
        is_factor = name.endswith("weight") and len(shape) == 1
        gain = 5.0 if "pos_embed" in name else 1.4 if "qkv" in name else 1.0
        mean, deviation = float(is_factor), 0.2 if len(shape) == 1 else gain / math.sqrt(math.prod(shape[1:]))
        gguf = tower_conversions(config, name, shape)
    sizes = {"mean": float(f"{mean:.3g}"), "deviation": float(f"{deviation:.3g}")}
    return {"name": name, "shape": shape, "dtype": "BF16"} | sizes | {"gguf": gguf}


def build(config: Any, weights: dict[str, torch.Tensor]) -> Any:
    """The model with these weights."""
    plain = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
    family: Any = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)]
    model, problems = family.from_pretrained(None, config=config, state_dict=weights, output_loading_info=True, **plain)
    if any(problems.values()):
        raise SystemExit(f"transformers does not take these tensors: {problems}")
    return model


def prompts(names: list[str]) -> Iterator[Json]:
    """What the model takes for some pictures with random text around them."""
    upright = [ImageOps.exif_transpose(Image.open(PICTURES / name)) for name in names]
    pixels = Qwen2VLImageProcessorPil(**PROCESSOR)(upright, return_tensors="pt")
    for seed in itertools.count():
        rng, ids = random.Random(seed), [1]
        for patches in pixels["image_grid_thw"].prod(1).tolist():
            ids += [*rng.sample(range(SPECIAL_TOKENS, VOCAB), 9), START, *[PLACE] * (patches // 4), END]
        tokens = torch.tensor([ids + rng.sample(range(SPECIAL_TOKENS, VOCAB), 5)])
        yield {"input_ids": tokens, "mm_token_type_ids": (tokens == PLACE).int(), **pixels}


def scene(model: Any, names: list[str]) -> tuple[Json, Json]:
    """A prompt whose continuation has no special token and no near tie, and its outputs."""
    plain = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
    for inputs in itertools.islice(prompts(names), 100):
        mask = torch.ones_like(inputs["input_ids"])
        steps = torch.cat(model.generate(**inputs, attention_mask=mask, max_new_tokens=STEPS, **plain).logits)
        best = steps.topk(2)
        ids, margins = best.indices[:, 0].tolist(), best.values[:, 0] - best.values[:, 1]
        if all(SPECIAL_TOKENS <= token < VOCAB for token in ids) and margins.min() > MIN_MARGIN:
            return inputs, {
                "pictures": names,
                "prompt_ids": inputs["input_ids"][0].tolist(),
                "last_logits": rounded(steps[0], 7),
                "greedy_ids": ids,
                "greedy_margins": rounded(margins, 4),
            }
    raise SystemExit(f"no prompt with {names} gives a clear reply")


def sensitivity(config: Any, weights: dict[str, torch.Tensor], inputs: Json) -> dict[str, float]:
    """How far the logits move without each part of seeing."""

    def logits(zeroed: str = " ", **more: Any) -> Any:
        changed = {name: tensor * (zeroed not in name) for name, tensor in weights.items()}
        return build(config, changed)(**inputs, **more, use_cache=False).logits[0, -1]

    parts = ["pos_embed", "attn.proj", *(f"deepstack_merger_list.{n}" for n in range(len(deep_blocks(config))))]
    variants = {part: logits(part) for part in parts}
    variants["three axes"] = logits(position_ids=torch.arange(inputs["input_ids"].shape[1]).expand(3, 1, -1))
    whole = logits()
    return {name: round(float((variant - whole).norm() / whole.norm()), 3) for name, variant in variants.items()}


def record(name: str, model_type: str, text: Json, tower: Json, scenes: list[list[str]]) -> None:
    """Writes config.json, the recipe for the weights, and the outputs."""
    tokens = {"vision_start_token_id": START, "vision_end_token_id": END, "image_token_id": PLACE}
    settings = {"model_type": model_type, "text_config": text, "vision_config": tower} | tokens
    config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))
    empty = transformers.AutoModelForImageTextToText.from_config(config)
    tensors = [recipe(config, key, [*tensor.shape]) for key, tensor in empty.state_dict().items()]
    # The embedding comes first.
    tensors.sort(key=lambda tensor: ".visual." in tensor["name"])
    fields = "name", "dtype", "shape", "mean", "deviation"
    weights = {tensor["name"]: seeded.tensor(*(tensor[field] for field in fields)) for tensor in tensors}

    model = build(config, weights)
    inputs, found = zip(*(scene(model, names) for names in scenes), strict=True)
    moved = sensitivity(config, weights, inputs[0])
    print(name, moved, flush=True)
    # What follows the last layer reaches no token of text.
    deepest = f"deepstack_merger_list.{text['num_hidden_layers'] - 1}"
    if any(change < MIN_SENSITIVITY for part, change in moved.items() if part != deepest):
        raise SystemExit(f"{name}: some part hardly moves the logits; change its sizes or gains")

    keys = gguf_keys(SimpleNamespace(config=config.text_config))
    if deep_blocks(config):
        keys[f"{keys['general.architecture']}.n_deepstack_layers"] = len(deep_blocks(config))
    keys |= tower_keys(config, Qwen2VLImageProcessorPil(**PROCESSOR))
    write_json(DATA / name / "config.json", {"architectures": [type(empty).__name__]} | settings)
    write_json(DATA / name / "recipe.json", {"shards": 2, "gguf": keys, "tensors": tensors})
    facts = {"transformers": transformers.__version__, "sensitivity": moved}
    write_json(DATA / name / "expected.json", facts | {"scenes": list(found)})


def main() -> None:
    """Records all of it."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    draw_pictures()
    write_json(PICTURES / "preprocessor_config.json", {"image_processor_type": "Qwen2VLImageProcessor"} | PROCESSOR)
    for name, parts in SEERS.items():
        record(name, *parts)


if __name__ == "__main__":
    main()
