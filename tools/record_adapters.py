#!/usr/bin/env python3
"""Records what PEFT computes with seeded LoRA adapters on the tiny checkpoints (f32, eager attention).

    record_adapters.py [ADAPTER...]      by default, all of them

Needs `pip install torch 'transformers>=5,<6' peft gguf`.
"""

import argparse
import json
import math
import tempfile
import warnings
from pathlib import Path
from typing import Any

import peft
import seeded
import torch
import transformers
from gguf_form import Json, architecture, conversions, reorder, strided
from recipes import seeded_weights
from record_reference import DATA, build, last_logits, outputs, rounded, write_json
from tiny_cases import CASES

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
EVERY = {"target_modules": "all-linear", "r": 6, "lora_alpha": 15}
# Each with its checkpoint and its settings.
ADAPTERS: dict[str, tuple[str, Json]] = {
    "llama": ("llama", EVERY),
    # Of the keys that match a module the first counts, and a key matches only whole parts at the end of a name.
    "llama-patterns": (
        "llama",
        {
            "target_modules": [*ATTENTION, "up_proj", "lm_head"],
            "r": 4,
            "lora_alpha": 6,
            "use_rslora": True,
            "rank_pattern": {"proj": 30, "^model.layers.1.self_attn.q_proj": 1, "[qk]_proj": 9, "^up_proj": 2},
            "alpha_pattern": {r"layers\.0\..*": 2.5, "o_proj|lm_head": 20, "mlp": 100},
        },
    ),
    "llama-quantized": ("llama-quantized", EVERY),
    "gemma3": ("gemma3", EVERY | {"r": 16, "use_rslora": True}),
    "gemma3-head": ("gemma3", {"target_modules": ["lm_head"], "r": 3}),
    "lfm2": ("lfm2", EVERY),
    "qwen35": ("qwen35", EVERY),
    # PEFT refuses Mamba's out_proj, and transformers reads dt_proj's weight past any adapter.
    "mamba": ("mamba", EVERY | {"target_modules": ["in_proj", "x_proj"]}),
    "phi3": ("phi3", EVERY),
    "gpt2": ("gpt2", EVERY | {"fan_in_fan_out": True}),
    "mixtral": ("mixtral", EVERY | {"target_modules": ATTENTION}),
    "deepseek-v2": ("deepseek-v2", EVERY | {"target_modules": ["q_proj", "kv_a_proj_with_mqa", "o_proj"]}),
}
# The size of each change beside what it changes, and the second scale that is recorded.
GAIN, SCALE = 0.3, -0.5
# No pair may move the logits by less, so that the oracle's tolerance would show its loss.
MIN_SENSITIVITY = 0.002


def read_json(path: Path) -> Any:
    """The content of a file."""
    return json.loads(path.read_text(encoding="utf-8"))


def wrap(case_name: str, settings: Json) -> Any:
    """The checkpoint with an adapter that has no values yet."""
    case = next(case for case in CASES if case.name == case_name)
    config = read_json(DATA / case_name / "config.json")
    weights = seeded_weights(case, read_json(DATA / case_name / "recipe.json")["tensors"])
    model = build(config.get("text_config", config), weights)
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings)).eval()


def layers(model: Any) -> dict[str, Any]:
    """The modules that have a pair, by their names in the checkpoint."""
    modules = model.get_base_model().named_modules()
    return {name: module for name, module in modules if isinstance(module, peft.tuners.lora.LoraLayer)}


def gguf_half(model: Any, module: str, half: str) -> Json:
    """What becomes of one half of a pair in GGUF, which has one alpha for all and moves rows as in a model."""
    layer, settings, name = layers(model)[module], model.peft_config["default"], f"{module}.weight"
    [whole] = conversions(model.config, name, list(layer.get_base_layer().weight.shape), "F32")
    conversion: Json = {"name": f"{whole['name']}.lora_{half.lower()}"}
    matrix = torch.empty(getattr(layer, f"lora_{half}")["default"].weight.shape, device="meta")
    views = reorder(model.config, name, matrix) if (half == "A") == name.endswith("linear_attn.out_proj.weight") else []
    if views and views[0] is not matrix:
        conversion["views"] = strided(views)
    rank = layer.r["default"]
    times = layer.scaling["default"] / settings.lora_alpha * (math.sqrt(rank) if settings.use_rslora else rank)
    return conversion | ({"times": times} if half == "B" and not math.isclose(times, 1) else {})


def seed(model: Any, *, is_multimodal: bool) -> list[Json]:
    """Gives the adapter its values, and says how to make each tensor."""
    recipes, state = [], {}
    for key, tensor in peft.get_peft_model_state_dict(model, save_embedding_layers=False).items():
        module, half = key.removeprefix("base_model.model.").removesuffix(".weight").split(".lora_")
        gain = GAIN / layers(model)[module].scaling["default"] if half == "B" else 1.0
        name = key.replace(".model.layers.", ".model.language_model.layers.") if is_multimodal else key
        deviation = float(f"{gain / math.sqrt(tensor.shape[1]):.3g}")
        dtype = "BF16" if half == "B" else "F32"
        recipe: Json = {"name": name, "dtype": dtype, "shape": list(tensor.shape), "mean": 0.0, "deviation": deviation}
        state[key] = seeded.tensor(**recipe)
        recipes.append(recipe | {"gguf": [gguf_half(model, module, half)]})
    if unexpected := peft.set_peft_model_state_dict(model, state).unexpected_keys:
        raise SystemExit(f"PEFT does not take {unexpected}")
    return recipes


def scaled_logits(model: Any, prompt: list[int], scaled: list[Any], scale: float) -> torch.Tensor:
    """The logits with the changes of some layers multiplied by `scale`."""
    before = [layer.scaling["default"] for layer in scaled]
    for layer in scaled:
        layer.scale_layer(scale)
    logits = last_logits(model, prompt)
    for layer, scaling in zip(scaled, before, strict=True):
        layer.scaling["default"] = scaling
    return logits


def saved_settings(model: Any) -> Json:
    """adapter_config.json, as PEFT writes it but for the order of a set."""
    with tempfile.TemporaryDirectory() as folder:
        model.peft_config["default"].save_pretrained(folder)
        settings: Json = read_json(Path(folder) / "adapter_config.json")
    return settings | {"target_modules": sorted(settings["target_modules"])}


def record(name: str) -> None:
    """Writes the settings, the recipe for the weights, and the outputs."""
    case, settings = ADAPTERS[name]
    model = wrap(case, settings)
    tensors = seed(model, is_multimodal="text_config" in read_json(DATA / case / "config.json"))
    prompt, adapted = read_json(DATA / case / "expected.json")["prompt_ids"], list(layers(model).values())
    logits = last_logits(model, prompt)
    least = min(float((scaled_logits(model, prompt, [one], 0) - logits).norm() / logits.norm()) for one in adapted)
    if least < MIN_SENSITIVITY:
        raise SystemExit(f"{name}: one pair moves the logits by only {least}")

    config, kinds = model.peft_config["default"], {(one.r["default"], one.scaling["default"]) for one in adapted}
    keys: Json = {"general.architecture": architecture(model.config), "general.type": "adapter", "adapter.type": "lora"}
    keys["adapter.lora.alpha"] = float(config.lora_alpha)
    if config.use_rslora:
        keys["adapter.lora.use_rslora"] = True
    # Doppler has one rank and one factor, and only for modules in layers.
    has_doppler = len(kinds) == 1 and "lm_head" not in layers(model)
    found = {
        "case": case,
        "settings": saved_settings(model),
        "gguf": keys,
        "doppler": {"rank": config.r, "alpha": math.prod(kinds.pop())} if has_doppler else None,
        "shards": 1,
        "tensors": tensors,
        "scale": SCALE,
        "scaled_logits": rounded(scaled_logits(model, prompt, adapted, SCALE), 7),
    }
    write_json(DATA / "adapters" / f"{name}.json", found | outputs(model, prompt))
    print(name, f"least sensitivity {least:.3f}", flush=True)


def main() -> None:
    """Records what the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(ADAPTERS), metavar="ADAPTER", help=", ".join(ADAPTERS))
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in ADAPTERS]:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(ADAPTERS)}")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Some keys of the patterns are there to match nothing, and a tied head is changed on purpose.
    warnings.filterwarnings("ignore", ".*(keys did not match|a tied layer is part of the adapter)")
    torch.set_grad_enabled(False)
    # The order of a sum, and so its last bits, would otherwise depend on the number of cores.
    torch.set_num_threads(1)
    for name in names:
        record(name)


if __name__ == "__main__":
    main()
