"""The tensors of a tiny checkpoint: their published names, and the sizes of their seeded weights."""

import math
import re
from collections.abc import Iterator
from typing import Any

import seeded
import torch
from gguf_form import Json, conversions, has_norm_offset
from tiny_cases import Case

# Stands for the number of an expert. The recipe has all experts in one tensor, and the folder has one for each.
EXPERT = "{}"
# The mean and the deviation of what is neither a matrix nor a norm's weight, by the first pattern that matches.
SPREADS = {
    r"A_log": (-1.5, 1.2),
    r"dt_(proj\.)?bias": (-1.0, 0.8),
    r"\.D$": (1.0, 0.5),
    r"sinks": (5.0, 1.5),
    r"router\.bias": (0.0, 1.0),
    r"[qk]_proj\.bias": (0.0, 0.6),
    r"bias$": (0.0, 0.15),
}


def published(model: Any) -> Iterator[tuple[str, list[int]]]:
    """The name and shape of each tensor. In memory, transformers joins the experts of every family."""
    family = model.config.model_type
    for name, tensor in model.state_dict().items():
        shape = list(tensor.shape)
        if name == "lm_head.weight" and model.config.tie_word_embeddings:
            continue
        if family == "mixtral":
            name = name.replace(".mlp.", ".block_sparse_moe.")
        stem, _, projection = name.rpartition(".experts.")
        if len(shape) < 3 or not stem or family == "qwen3_5_moe_text":
            yield name, shape
        elif family == "gpt_oss":
            yield name, [shape[0], shape[2], shape[1]]
        else:
            gate, up, down = ("w1", "w3", "w2") if family == "mixtral" else ("gate_proj", "up_proj", "down_proj")
            parts = [down] if projection == "down_proj" else [gate, up]
            for part in parts:
                yield f"{stem}.experts.{EXPERT}.{part}.weight", [shape[0], shape[1] // len(parts), shape[2]]


def spread(case: Case, config: Any, name: str, shape: list[int]) -> tuple[float, float]:
    """The mean and deviation of a tensor. Activations stay near 1, attention scores near 2 and logits near 2.5."""
    gain = math.prod(gain for pattern, gain in case.gains.items() if re.search(pattern, name))
    in_layer = re.search(r"\.\d+\.", name)
    for pattern, (mean, deviation) in SPREADS.items():
        if re.search(pattern, name):
            return mean, gain * deviation
    if re.search(r"norm|\.ln_", name):
        # A tied embedding must be a small part of the residual, or the model repeats itself. The last norm makes up.
        gain *= 5.0 if not in_layer else 1.4 if re.search(r"\.[qk]_", name) else 1.0
        return gain - has_norm_offset(config, name), 0.3 * gain
    gain *= 0.5 if not in_layer else 1.4 if re.search(r"[qk]_proj", name) else 1.0
    inputs = shape[0] if re.search(r"\.c_\w+\.weight", name) else shape[-1]
    return 0.0, gain / math.sqrt(inputs)


def tensor_recipes(case: Case, model: Any) -> list[Json]:
    """How to make each tensor, and what becomes of it in GGUF."""
    recipes = []
    for name, shape in published(model):
        mean, deviation = (float(f"{value:.3g}") for value in spread(case, model.config, name, shape))
        dtype = next((dtype for pattern, dtype in case.dtypes.items() if re.search(pattern, name)), case.dtype)
        if case.towers:
            name = re.sub(r"^model\.", "model.language_model.", name)
        recipe = {"name": name, "shape": shape, "dtype": dtype, "mean": mean, "deviation": deviation}
        recipes.append(recipe | ({"gguf": conversions(model.config, name, shape, dtype)} if case.has_gguf else {}))
    unused = {"dtype": case.dtype, "mean": 0.0, "deviation": 1.0}
    return recipes + [{"name": name, "shape": shape} | unused for name, shape in case.towers.items()]


def seeded_weights(case: Case, recipes: list[Json]) -> dict[str, torch.Tensor]:
    """The decoded weights of the language model, as transformers takes them from a file."""
    weights: dict[str, torch.Tensor] = {}
    for recipe in recipes:
        if recipe["name"] in case.towers:
            continue
        values = seeded.tensor(*(recipe[key] for key in ("name", "dtype", "shape", "mean", "deviation")))
        name = recipe["name"].replace("language_model.", "")
        if EXPERT in name:
            weights |= {name.format(expert): matrix for expert, matrix in enumerate(values)}
        else:
            weights[name] = values.mT.contiguous() if recipe["dtype"] == "MXFP4" else values
    return weights
