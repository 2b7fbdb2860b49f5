"""What llama.cpp's converter makes of a checkpoint: the keys, and for each tensor where its elements go."""

import math
import re
from typing import Any

import gguf
import torch

Json = dict[str, Any]

ARCHITECTURES = {
    "deepseek_v2": "deepseek2",
    "deepseek_v3": "deepseek2",
    "gemma3_text": "gemma3",
    "gpt_oss": "gpt-oss",
    "mistral": "llama",
    "mixtral": "llama",
    "qwen3_5_moe_text": "qwen35moe",
    "qwen3_5_text": "qwen35",
    "qwen3_moe": "qwen3moe",
    "qwen3_vl_moe_text": "qwen3vlmoe",
    "qwen3_vl_text": "qwen3vl",
}
# From published names to those that gguf-py's table knows.
RENAMES = {
    r"language_model\.": "",
    r"\{\}\.": "",
    r"dt_bias$": "dt_proj.bias",
    r"_bias$": ".bias",
    r"(_proj|sinks)$": r"\1.weight",
}
# Vectors and these are stored as f32, whatever the type of the rest.
WIDENED = r"ffn_gate_inp|position_embd|conv|(?<!\.weight)$"


def architecture(config: Any) -> str:
    """GGUF's name for the family."""
    return ARCHITECTURES.get(config.model_type, str(config.model_type))


def has_norm_offset(config: Any, name: str) -> bool:
    """Whether the tensor is the weight of a norm that multiplies by one more than it."""
    is_norm = name.endswith("norm.weight") and "linear_attn" not in name
    return is_norm and architecture(config).startswith(("gemma", "qwen35"))


def gguf_keys(model: Any) -> Json:
    """The keys for a model, those of the tokenizer aside."""
    config, family = model.config, architecture(model.config)
    keys = {"block_count": config.num_hidden_layers, "embedding_length": config.hidden_size}
    if family == "mamba":
        keys |= mamba_keys(config)
    else:
        keys["context_length"] = config.max_position_embeddings
        keys["feed_forward_length"] = getattr(config, "intermediate_size", None)
        keys["attention.head_count"] = config.num_attention_heads
        if family == "gpt2":
            keys["feed_forward_length"] = 4 * config.hidden_size
            keys["attention.layer_norm_epsilon"] = config.layer_norm_epsilon
        else:
            keys |= attention_keys(config) | rope_keys(config) | expert_keys(config) | family_keys(model)
    return {"general.architecture": family} | {
        f"{family}.{key}": value for key, value in keys.items() if value is not None
    }


def copied(config: Any, attributes: dict[str, str]) -> Json:
    """For each key, the value of an attribute, if the config has it."""
    return {key: getattr(config, name) for key, name in attributes.items() if hasattr(config, name)}


def attention_keys(config: Any) -> Json:
    """Heads, norms and soft caps."""
    attributes = {
        "attention.head_count_kv": "num_key_value_heads",
        "attention.layer_norm_rms_epsilon": "norm_eps" if architecture(config) == "lfm2" else "rms_norm_eps",
        "attention.key_length": "head_dim",
        "attention.value_length": "head_dim",
        "attn_logit_softcapping": "attn_logit_softcapping",
        "final_logit_softcapping": "final_logit_softcapping",
    }
    return copied(config, attributes)


def head_dim(config: Any) -> int:
    """The size of an attention head."""
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def rope_keys(config: Any) -> Json:
    """The RoPE of the layers that see everything. `rope_tensors` has the rest."""
    family, rope = architecture(config), config.rope_parameters.get("full_attention", config.rope_parameters)
    keys: Json = {"rope.freq_base": float(rope["rope_theta"]) if family not in ("gemma", "gemma2") else None}
    if family in ("llama", "smollm3", "phi3", "qwen35", "qwen35moe", "deepseek2"):
        keys["rope.dimension_count"] = int(head_dim(config) * rope.get("partial_rotary_factor", 1))
    if "mrope_section" in rope:
        keys["rope.dimension_sections"] = [*rope["mrope_section"], 0]

    kind, original = rope["rope_type"], rope.get("original_max_position_embeddings")
    scaling: Json = {"type": kind, "factor": rope["factor"]} if kind in ("linear", "yarn") else {}
    if kind == "yarn":
        scaling |= {f"yarn_{name}": rope.get(name) for name in ("beta_fast", "beta_slow", "truncate")}
        if "mscale_all_dim" in rope:
            scaling["yarn_log_multiplier"] = round(0.1 * rope["mscale_all_dim"], 8)
    if kind == "longrope":
        scaling["attn_factor"] = math.sqrt(1 + math.log(config.max_position_embeddings / original, original))
    if kind in ("yarn", "longrope"):
        scaling["original_context_length"] = original
    return keys | {f"rope.scaling.{key}": value for key, value in scaling.items()}


def expert_keys(config: Any) -> Json:
    """The routing of a mixture of experts."""
    attributes = {
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
        "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
        "expert_shared_count": "n_shared_experts",
        "expert_group_count": "n_group",
        "expert_group_used_count": "topk_group",
        "expert_weights_scale": "routed_scaling_factor",
        "leading_dense_block_count": "first_k_dense_replace",
    }
    count = getattr(config, "num_local_experts", None) or getattr(config, "num_experts", None)
    return {"expert_count": count} | copied(config, attributes) if count else {}


def family_keys(model: Any) -> Json:
    """What only one family has, or has in its own way."""
    config = model.config
    match architecture(config):
        case "gemma2":
            return {"attention.sliding_window": config.sliding_window}
        case "gemma3":
            return {
                "rope.freq_base_swa": config.rope_parameters["sliding_attention"]["rope_theta"],
                "attention.sliding_window": config.sliding_window,
                "attention.sliding_window_pattern": config.layer_types.index("full_attention") + 1,
            }
        case "gpt-oss":
            return {
                "attention.sliding_window": config.sliding_window,
                "expert_feed_forward_length": config.intermediate_size,
            }
        case "phi3":
            return {"attention.sliding_window": config.sliding_window or 0}
        case "lfm2":
            kv_heads = [config.num_key_value_heads * (kind != "conv") for kind in config.layer_types]
            return {
                "attention.head_count_kv": kv_heads,
                "feed_forward_length": model.model.layers[0].feed_forward.w1.out_features,
                "shortconv.l_cache": config.conv_L_cache,
            }
        case "qwen35" | "qwen35moe":
            return {
                "ssm.conv_kernel": config.linear_conv_kernel_dim,
                "ssm.state_size": config.linear_key_head_dim,
                "ssm.group_count": config.linear_num_key_heads,
                "ssm.time_step_rank": config.linear_num_value_heads,
                "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
                "full_attention_interval": config.layer_types.index("full_attention") + 1,
            }
        case "deepseek2":
            return {
                "vocab_size": config.vocab_size,
                "attention.head_count_kv": 1,
                "attention.q_lora_rank": config.q_lora_rank or 0,
                "attention.kv_lora_rank": config.kv_lora_rank,
                "attention.key_length": config.kv_lora_rank + config.qk_rope_head_dim,
                "attention.value_length": config.kv_lora_rank,
                "attention.key_length_mla": config.qk_nope_head_dim + config.qk_rope_head_dim,
                "attention.value_length_mla": config.v_head_dim,
                "expert_gating_func": int(gguf.ExpertGatingFuncType[config.scoring_func.upper()]),
                "expert_weights_norm": config.norm_topk_prob or None,
            }
        case _:
            return {}


def mamba_keys(config: Any) -> Json:
    """Mamba has no attention, no MLP and no limit to its context."""
    return {
        "context_length": 2**20,
        "feed_forward_length": 0,
        "attention.head_count": 0,
        "attention.layer_norm_rms_epsilon": config.layer_norm_epsilon,
        "ssm.conv_kernel": config.conv_kernel,
        "ssm.inner_size": config.intermediate_size,
        "ssm.state_size": config.state_size,
        "ssm.time_step_rank": config.time_step_rank,
        "ssm.dt_b_c_rms": False,
    }


def rope_tensors(model: Any) -> dict[str, list[float]]:
    """Llama 3's scaling and LongRoPE, as divisors of the frequencies."""
    rope = getattr(model.config, "rope_parameters", {})
    if rope.get("rope_type") == "llama3":
        rotary = model.model.rotary_emb
        divisors = rotary.compute_default_rope_parameters(model.config)[0] / rotary.inv_freq
        return {"rope_freqs.weight": [float(f"{divisor:.8g}") for divisor in divisors.tolist()]}
    if rope.get("rope_type") == "longrope":
        return {f"rope_factors_{kind}.weight": rope[f"{kind}_factor"] for kind in ("long", "short")}
    return {}


def conversions(config: Any, name: str, shape: list[int], dtype: str) -> list[Json]:
    """The GGUF tensors that come from one of the checkpoint's, as crates/testkit/src/recipe.rs reads them."""
    arch = next(arch for arch, known in gguf.MODEL_ARCH_NAMES.items() if known == architecture(config))
    names = gguf.get_tensor_name_map(arch, config.num_hidden_layers)
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)

    whole = torch.empty(shape, device="meta")
    found = []
    for part, tensor in split(config, name, whole).items():
        new_name = names.get_name(part, try_suffixes=(".weight", ".bias"))
        conversion = {"name": new_name} | arithmetic(config, name)
        new_shape = [axis for axis in tensor.shape if axis != 1]
        if dtype != "F32" and (len(new_shape) == 1 or len(conversion) > 1 or re.search(WIDENED, new_name)):
            conversion["widen"] = True
        if new_shape != shape:
            conversion["shape"] = new_shape
        views = reorder(config, name, tensor)
        if views[0] is not whole:
            conversion["views"] = strided(views)
        found.append(conversion)
    return found


def tower_keys(config: Any, processor: Any) -> Json:
    """The keys of the mmproj file, given the config of the whole model."""
    tower = config.vision_config
    keys = {
        "block_count": tower.depth,
        "embedding_length": tower.hidden_size,
        "feed_forward_length": tower.intermediate_size,
        "attention.head_count": tower.num_heads,
        "attention.layer_norm_epsilon": config.text_config.rms_norm_eps,
        "image_size": math.isqrt(tower.num_position_embeddings) * tower.patch_size,
        "patch_size": tower.patch_size,
        "projection_dim": config.text_config.hidden_size,
        "spatial_merge_size": tower.spatial_merge_size,
        "is_deepstack_layers": [block in deep_blocks(config) for block in range(tower.depth)],
        "image_mean": list(processor.image_mean),
        "image_std": list(processor.image_std),
        # The converter leaves these two out, and llama.cpp reads them if they are there.
        "image_min_pixels": processor.size["shortest_edge"],
        "image_max_pixels": processor.size["longest_edge"],
    }
    general = {"clip.has_vision_encoder": True, "clip.projector_type": "qwen3vl_merger", "clip.use_gelu": True}
    return general | {f"clip.vision.{key}": value for key, value in keys.items()}


def deep_blocks(config: Any) -> list[int]:
    """The blocks of the tower that DeepStack takes."""
    return list(getattr(config.vision_config, "deepstack_visual_indexes", []))


def tower_conversions(config: Any, name: str, shape: list[int]) -> list[Json]:
    """The tensors of the mmproj file that come from one of the tower's."""
    name = name.removeprefix("model.")
    if name.endswith("patch_embed.proj.weight"):
        frames = zip(("", ".1"), torch.empty(shape, device="meta").unbind(2), strict=True)
        return [{"name": f"v.patch_embd.weight{n}", "shape": [*it.shape], "views": strided([it])} for n, it in frames]
    if deep := re.fullmatch(r"visual\.deepstack_merger_list\.(\d+)\.(?:linear_)?(.*)", name):
        new_name = f"v.deepstack.{deep_blocks(config)[int(deep[1])]}.{deep[2]}"
    elif merger := re.fullmatch(r"visual\.merger\.(\w+)(.*)", name):
        new_name = {"norm": "v.post_ln", "linear_fc1": "mm.0", "linear_fc2": "mm.2"}[merger[1]] + merger[2]
    else:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config.vision_config.depth)
        new_name = str(names.get_name(name, try_suffixes=(".weight", ".bias")))
    return [{"name": new_name, "widen": len(shape) == 1}]


def strided(views: list[torch.Tensor]) -> list[Json]:
    """Where the elements of each view lie."""
    return [{"offset": it.storage_offset(), "axes": list(zip(it.shape, it.stride(), strict=True))} for it in views]


def arithmetic(config: Any, name: str) -> Json:
    """How the values change."""
    change: Json = {"plus": 1.0} if has_norm_offset(config, name) else {}
    if name.endswith("A_log"):
        change |= {"exp": True, "times": -1.0}
    # GGUF has no key for the scale of Gemma's scores, so an unusual one goes into the last weight of the queries.
    if {"gemma2": ".q_proj.", "gemma3": ".q_norm."}.get(architecture(config), " ") in name:
        change["times"] = math.sqrt(config.head_dim / config.query_pre_attn_scalar)
    return change


def split(config: Any, name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """The parts that GGUF keeps apart, by name, each with its inputs along the last axis."""
    family = architecture(config)
    if family == "qwen3vlmoe" and ".experts." in name:
        tensor = tensor.mT
    if "experts.gate_up_proj" in name:
        gate, up = (tensor[:, 0::2], tensor[:, 1::2]) if family == "gpt-oss" else tensor.chunk(2, dim=1)
        return {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}
    if "kv_b_proj" in name:
        heads = tensor.unflatten(0, (config.num_attention_heads, -1))
        keys, values = heads.split([config.qk_nope_head_dim, config.v_head_dim], dim=1)
        return {name.replace("kv_b", "k_b"): keys.mT, name.replace("kv_b", "v_b"): values}
    return {name: tensor.T if re.search(r"\.c_\w+\.weight", name) else tensor}


def reorder(config: Any, name: str, tensor: torch.Tensor) -> list[torch.Tensor]:
    """Views that give the elements in GGUF's order, one after another."""
    if architecture(config) in ("llama", "smollm3") and re.search(r"[qk]_proj", name):
        return [tensor.unflatten(0, (-1, 2, head_dim(config) // 2)).transpose(1, 2)]
    if "linear_attn" not in name or ".norm." in name:
        return [tensor]

    # The delta net's value heads go from one run for each key head to taking the key heads in turn.
    def tiled(values: torch.Tensor, axis: int) -> torch.Tensor:
        key_heads, value_heads = config.linear_num_key_heads, config.linear_num_value_heads
        return values.unflatten(axis, (key_heads, value_heads // key_heads, -1)).transpose(axis, axis + 1)

    if re.search(r"in_proj_qkv|conv1d", name):
        start = 2 * config.linear_num_key_heads * config.linear_key_head_dim
        return [tensor[:start], tiled(tensor[start:], 0)]
    return [tiled(tensor, 1 if "out_proj" in name else 0)]
