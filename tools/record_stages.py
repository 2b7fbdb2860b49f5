#!/usr/bin/env python3
"""Records what forward hooks in transformers see inside some tiny checkpoints, and their logits with a block left out.

    record_stages.py

Needs what `record_reference.py` does, and its recordings.
"""

import json
import sys
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
import transformers
from gguf_form import Json
from recipes import seeded_weights
from record_reference import DATA, build, last_logits, rounded, write_json
from tiny_cases import CASES

# The start, the middle and the end of the prompt, and two steps of decode.
POSITIONS = [0, 70, 140, 141, 142]
SAMPLES = 12

# The stage that each module's result is, and the one that its input is.
RESULTS = {
    "input_layernorm": "post_input_norm",
    "self_attn.q_proj": "q_proj",
    "self_attn.k_proj": "k_proj",
    "self_attn.v_proj": "v_proj",
    "self_attn.o_proj": "o_proj",
    "linear_attn.in_proj_qkv": "linear_qkv_proj",
    "linear_attn.in_proj_z": "linear_z_proj",
    "linear_attn.in_proj_a": "linear_a_proj",
    "linear_attn.in_proj_b": "linear_b_proj",
    "linear_attn.out_proj": "o_proj",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp": "ffn_out",
    "": "layer_out",
}
INPUTS = {
    "input_layernorm": "attn_input",
    "linear_attn.out_proj": "linear_core_out",
    "mlp": "ffn_in",
    "mlp.down_proj": "ffn_act",
}

# For each case, a module that is taken out of a layer: a block then gives zeros, and a norm its input.
REMOVED = {"llama": (1, "mlp"), "gemma3": (0, "post_feedforward_layernorm"), "qwen35": (0, "linear_attn")}

Stages = dict[tuple[str, int | None], torch.Tensor]


def load(name: str) -> tuple[Any, Json]:
    """A case's model, and its recorded outputs."""
    config, recipe, expected = (
        json.loads((DATA / name / f"{file}.json").read_text()) for file in ("config", "recipe", "expected")
    )
    case = next(case for case in CASES if case.name == name)
    return build(config.get("text_config", config), seeded_weights(case, recipe["tensors"])), expected


def hook(model: Any, stages: Stages) -> None:
    """Has the model's modules fill `stages` with `[tokens, width]`."""

    def keep(module: Any, stage: str, layer: int | None, pick: Callable[[Any, Any], torch.Tensor]) -> None:
        module.register_forward_hook(lambda _, inputs, result: stages.update({(stage, layer): pick(inputs, result)}))

    def result(_: Any, out: Any) -> torch.Tensor:
        return torch.as_tensor(out[0] if isinstance(out, tuple) else out).flatten(0, -2)

    def source(inputs: Any, _: Any) -> torch.Tensor:
        return result(None, inputs[0])

    def route(_: Any, out: Any) -> torch.Tensor:
        return torch.cat([out[2].float(), out[1]], 1)

    keep(model.model.embed_tokens, "embed_out", None, result)
    keep(model.model.norm, "pre_final_norm", None, source)
    keep(model.model.norm, "final_norm", None, result)
    keep(model.lm_head, "logits", None, result)
    for number, layer in enumerate(model.model.layers):
        modules = dict(layer.named_modules())
        before_mlp = modules.get("pre_feedforward_layernorm", layer.post_attention_layernorm)
        keep(before_mlp, "post_attn", number, source)
        for names, pick in (RESULTS, result), (INPUTS, source):
            for name in names.keys() & modules.keys():
                keep(modules[name], names[name], number, pick)
        if "mlp.gate" in modules:
            keep(modules["mlp.gate"], "moe_route", number, route)


def stages_of(model: Any, ids: list[int]) -> Stages:
    """Every stage for every token. No module sees the inside of attention, so its function is wrapped."""
    stages: Stages = {}
    hook(model, stages)
    family = sys.modules[type(model).__module__]
    plain = family.eager_attention_forward

    def attend(module: Any, q: torch.Tensor, k: torch.Tensor, *rest: Any, **named: Any) -> Any:
        out, weights = plain(module, q, k, *rest, **named)
        by_token = {"q_rope": q[0].transpose(0, 1), "k_rope": k[0].transpose(0, 1), "attn_out": out[0]}
        stages.update({(stage, module.layer_idx): x.flatten(1) for stage, x in by_token.items()})
        stages["attn_scores", module.layer_idx] = weights[0].transpose(0, 1)
        return out, weights

    with patch.object(family, "eager_attention_forward", attend):
        stages["logits_final", None] = model(torch.tensor([ids]), use_cache=False).logits[0]
    if "qwen3_5" in model.config.model_type:
        # Each query head is followed by its gate.
        for key in [key for key in stages if key[0] == "q_proj"]:
            stages[key] = stages[key].unflatten(1, (-1, 2, model.config.head_dim))[:, :, 0].flatten(1)
    return stages


def sample(stage: str, layer: int | None, position: int, rows: torch.Tensor) -> Json:
    """Some evenly spaced values of a token's vector, and the size of all of it."""
    row = rows[position, :, : position + 1].flatten() if stage == "attn_scores" else rows[position]
    stride = max(len(row) // SAMPLES, 1) | 1
    size = {"width": len(row), "rms": rounded(row.square().mean().sqrt()[None], 6)[0]}
    place = {"stage": stage, "layer": layer, "position": position, "stride": stride}
    return place | size | {"values": rounded(row[::stride], 6)}


def without(name: str) -> Json:
    """The logits after the prompt, with one module taken out."""
    (model, expected), (layer, path) = load(name), REMOVED[name]
    module = model.model.layers[layer].get_submodule(path)
    module.register_forward_hook(lambda _, inputs, out: inputs[0] if "norm" in path else torch.zeros_like(out))
    return {"layer": layer, "module": path, "last_logits": rounded(last_logits(model, expected["prompt_ids"]), 7)}


def main() -> None:
    """Writes a file for each case."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in [*REMOVED, "mixtral"]:
        model, expected = load(name)
        stages = stages_of(model, expected["prompt_ids"] + expected["greedy_ids"][:2])
        keys = sorted((key for key in stages if name != "mixtral" or key[0] in ("moe_route", "ffn_out")), key=str)
        samples = [sample(*key, position, stages[key]) for key in keys for position in POSITIONS]
        removed = {"without": without(name)} if name in REMOVED else {}
        write_json(
            DATA / name / "stages.json", {"transformers": transformers.__version__, "samples": samples} | removed
        )


if __name__ == "__main__":
    main()
