"""The tiny checkpoints of the tests: their configs, the size of their weights, and their form as GGUF."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import gguf

Json = dict[str, Any]

# The tokenizer of crates/testkit/src/tokenizer.rs. Its first tokens are special.
VOCAB, SPECIAL_TOKENS = 317, 4
PADDED_VOCAB = 320


@dataclass
class Case:
    """One checkpoint."""

    name: str
    # 4: `config` is the file. 5: the file is what the installed transformers writes for it.
    spelling: int
    dtype: str
    config: Json
    # Settings that must move the logits, each with the change to config.json that turns it off.
    features: dict[str, Json]
    shards: int = 1
    # By a pattern of tensor names: a factor on the usual size, and a block type in place of `dtype`.
    gains: dict[str, float] = field(default_factory=dict)
    blocks: dict[str, str] = field(default_factory=dict)
    exceeds_f16: bool = False


def sizes(model_type: str, *, hidden: int, heads: int, kv_heads: int, layers: int, vocab: int = VOCAB) -> Json:
    """What every config has."""
    return {
        "architectures": [model_type.removesuffix("_text").capitalize() + "ForCausalLM"],
        "model_type": model_type,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "num_hidden_layers": layers,
        "vocab_size": vocab,
        "max_position_embeddings": 512,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def rope(theta: float, kind: str = "default", **more: float) -> Json:
    """One RoPE as transformers 5 spells it."""
    return {"rope_type": kind, "rope_theta": theta, **more}


LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 96}
LOCAL, GLOBAL = {"sliding_attention": rope(3e3)}, {"full_attention": rope(8e4, "linear", factor=4.0)}

CASES = [
    Case(
        "llama",
        5,
        "BF16",
        sizes("llama", hidden=96, heads=6, kv_heads=2, layers=3)
        | {"head_dim": 32, "intermediate_size": 224, "rope_parameters": rope(4e4, "llama3", **LLAMA3)},
        {
            "rope scaling": {"rope_parameters": rope(4e4)},
            "rope base": {"rope_parameters": rope(1e4, "llama3", **LLAMA3)},
        },
    ),
    Case(
        "llama-odd",
        4,
        "F16",
        sizes("llama", hidden=72, heads=3, kv_heads=1, layers=3, vocab=PADDED_VOCAB)
        | {"intermediate_size": 108, "rope_theta": 2500.0, "rope_scaling": {"type": "linear", "factor": 2.0}}
        | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.005},
        {
            "rope scaling": {"rope_scaling": None},
            "rope base": {"rope_theta": 1e4},
            "norm epsilon": {"rms_norm_eps": 1e-6},
        },
        shards=3,
        gains={r"embed_tokens": 2.0, r"model\.norm": 0.5, r"(v|o|down)_proj\.bias": 0.3},
    ),
    Case(
        "llama-quantized",
        4,
        "F32",
        sizes("llama", hidden=256, heads=4, kv_heads=2, layers=2)
        | {"intermediate_size": 768, "rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}
        | {"tie_word_embeddings": True},
        {"rope scaling": {"rope_scaling": None}},
        # Softer attention keeps the error of int8 activations well inside its tolerance.
        gains={r"q_proj": 0.6},
        blocks={
            r"embed_tokens|0.*(v|down)_proj": "Q6_K",
            r"1.*(q|down)_proj": "Q5_0",
            r"1.*(k|up)_proj": "Q4_0",
            r"1.*(v|gate)_proj": "Q8_0",
            r"_proj": "Q4_K",
        },
    ),
    Case(
        "gemma3",
        5,
        "F32",
        sizes("gemma3_text", hidden=96, heads=4, kv_heads=2, layers=3, vocab=PADDED_VOCAB)
        | {"head_dim": 48, "intermediate_size": 160, "query_pre_attn_scalar": 32, "rope_parameters": LOCAL | GLOBAL}
        | {"sliding_window": 21, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
        | {"final_logit_softcapping": 11.0},
        {
            "window, to the token": {"sliding_window": 22},
            "score scale": {"query_pre_attn_scalar": 48},
            "rope scaling": {"rope_parameters": LOCAL | {"full_attention": rope(8e4)}},
            "local rope base": {"rope_parameters": GLOBAL | {"sliding_attention": rope(1e4)}},
            "soft cap": {"final_logit_softcapping": None},
        },
        gains={r"embed_tokens": 0.5, r"model\.norm": 2.8},
    ),
    Case(
        "gemma3-overflow",
        4,
        "BF16",
        sizes("gemma3_text", hidden=160, heads=2, kv_heads=1, layers=3)
        | {"head_dim": 64, "intermediate_size": 288, "query_pre_attn_scalar": 64}
        | {"sliding_window": 70, "sliding_window_pattern": 3}
        | {"rope_theta": 2e5, "rope_local_base_freq": 5e3, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        {
            "window": {"sliding_window": 512},
            "window pattern": {"sliding_window_pattern": 6},
            "rope scaling": {"rope_scaling": None},
            "local rope base": {"rope_local_base_freq": 1e4},
        },
        gains={r"[12]\.post_\w+_layernorm": 4e4, r"up_proj": 4e4},
        exceeds_f16=True,
    ),
    Case(
        "lfm2",
        5,
        "BF16",
        sizes("lfm2", hidden=160, heads=5, kv_heads=1, layers=4)
        | {"intermediate_size": 310, "block_multiple_of": 32, "rope_parameters": rope(7e4)}
        | {"layer_types": ["conv", "full_attention", "conv", "full_attention"]},
        {"rope base": {"rope_parameters": rope(1e6)}},
        gains={r"self_attn\.out_proj": 2.0},
    ),
    Case(
        "lfm2-biased",
        4,
        "F16",
        sizes("lfm2", hidden=96, heads=2, kv_heads=2, layers=3, vocab=PADDED_VOCAB)
        | {"block_ff_dim": 200, "block_multiple_of": 16, "block_ffn_dim_multiplier": 1.25, "full_attn_idxs": [1]}
        | {"conv_bias": True, "conv_L_cache": 4, "tie_embedding": False, "rope_theta": 2e4, "norm_eps": 0.01},
        {"rope base": {"rope_theta": 1e6}, "norm epsilon": {"norm_eps": 1e-5}},
        shards=2,
        gains={r"self_attn\.out_proj": 2.0},
    ),
]


def tensor_recipe(case: Case, config: Any, name: str, shape: list[int]) -> Json:
    """How to make one tensor. Activations stay near 1, attention scores near 2 and logits near 2.5."""
    is_gemma = config.model_type == "gemma3_text"
    gain = math.prod(gain for pattern, gain in case.gains.items() if re.search(pattern, name))
    dtype = next((dtype for pattern, dtype in case.blocks.items() if re.search(pattern, name)), case.dtype)
    to_gguf: Json = {}

    if name.endswith(".bias"):
        mean, deviation = 0.0, gain * (0.6 if re.search(r"[qk]_proj", name) else 0.15)
    elif "norm" in name:
        # A tied embedding must be a small part of the residual, or the model repeats itself. The last norm makes up.
        gain *= 5.0 if "layers" not in name else 1.4 if re.search(r"\.[qk]_", name) else 1.0
        mean, deviation = gain - is_gemma, 0.3 * gain
        if is_gemma:
            # GGUF has no key for the scale of the scores, so an unusual one goes into the norm of the queries.
            score_gain = math.sqrt(config.head_dim / config.query_pre_attn_scalar) if "q_norm" in name else 1.0
            to_gguf = {"plus": 1.0, "times": score_gain}
    else:
        gain *= 0.5 if "layers" not in name else 1.4 if re.search(r"[qk]_proj", name) else 1.0
        mean, deviation = 0.0, gain / math.sqrt(shape[-1])

    if config.model_type == "llama" and re.search(r"[qk]_proj", name):
        to_gguf = {"interleave": config.head_dim}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture(config).upper()], config.num_hidden_layers)
    return {
        "name": name,
        "shape": shape,
        "dtype": dtype,
        "mean": float(f"{mean:.3g}"),
        "deviation": float(f"{deviation:.3g}"),
        "gguf": {"name": names.get_name(name, try_suffixes=(".weight", ".bias")), **to_gguf},
    }


def architecture(config: Any) -> str:
    """GGUF's name for the family."""
    return str(config.model_type).removesuffix("_text")


def gguf_keys(config: Any, mlp_width: int) -> Json:
    """The keys that llama.cpp's converter writes for a config, those of the tokenizer aside."""
    family = architecture(config)
    ropes = config.rope_parameters
    main_rope = ropes.get("full_attention", ropes)
    keys = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": mlp_width,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.norm_eps if family == "lfm2" else config.rms_norm_eps,
        "rope.freq_base": float(main_rope["rope_theta"]),
    }
    if main_rope["rope_type"] == "linear":
        keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": main_rope["factor"]}
    if family == "lfm2":
        keys["attention.head_count_kv"] = [config.num_key_value_heads * (kind != "conv") for kind in config.layer_types]
        keys["shortconv.l_cache"] = config.conv_L_cache
    else:
        keys |= {"attention.key_length": config.head_dim, "attention.value_length": config.head_dim}
    if family == "llama":
        keys["rope.dimension_count"] = config.head_dim
    if family == "gemma3":
        keys["rope.freq_base_swa"] = ropes["sliding_attention"]["rope_theta"]
        keys["attention.sliding_window"] = config.sliding_window
        keys["attention.sliding_window_pattern"] = config.layer_types.index("full_attention") + 1
        if config.final_logit_softcapping:
            keys["final_logit_softcapping"] = config.final_logit_softcapping
    return {"general.architecture": family} | {f"{family}.{key}": value for key, value in keys.items()}
