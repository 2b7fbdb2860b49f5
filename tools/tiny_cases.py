"""The tiny checkpoints of the tests: their configs, and what each must show."""

from dataclasses import dataclass, field
from typing import Any

from gguf_form import Json
from seeded import E4M3, FP8_SIDE
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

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
    # By a pattern of tensor names: a factor on the usual size, and a type in place of `dtype`.
    gains: dict[str, float] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    exceeds_f16: bool = False
    # False where GGUF has no way to say what the config says.
    has_gguf: bool = True
    # With these, the model is the text part of a multimodal checkpoint. They are unused tensors and their shapes.
    towers: dict[str, list[int]] = field(default_factory=dict)


def identity(model_type: str, vocab: int = VOCAB) -> Json:
    """What every config has."""
    return {
        "architectures": [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type]],
        "model_type": model_type,
        "vocab_size": vocab,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def sizes(model_type: str, *, hidden: int, heads: int, kv_heads: int, layers: int, vocab: int = VOCAB) -> Json:
    """What every config with attention has."""
    return identity(model_type, vocab=vocab) | {
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "num_hidden_layers": layers,
        "max_position_embeddings": 512,
    }


def small(model_type: str, *, kv_heads: int = 2, layers: int = 2, vocab: int = VOCAB) -> Json:
    """The sizes that most families share, so that a GPU compiles few kernels for them all."""
    found = sizes(model_type, hidden=96, heads=4, kv_heads=kv_heads, layers=layers, vocab=vocab)
    return found | {"intermediate_size": 160}


def deepseek(model_type: str, *, mscale: float) -> Json:
    """A dense layer and one with experts, both with latent attention."""
    return (
        small(model_type, kv_heads=4)
        | {"q_lora_rank": 48, "kv_lora_rank": 40, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 24}
        | {"rope_theta": 1e4, "rope_scaling": YARN | BETAS | {"mscale": mscale, "mscale_all_dim": mscale}}
        | {"first_k_dense_replace": 1, "n_shared_experts": 1, "n_group": 1, "topk_group": 1}
        | {"topk_method": "greedy", "scoring_func": "softmax", "norm_topk_prob": False, "routed_scaling_factor": 1.0}
        | EXPERTS
    )


def rope(theta: float, kind: str = "default", **more: Any) -> Json:
    """One RoPE as transformers 5 spells it."""
    return {"rope_type": kind, "rope_theta": theta, **more}


LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 96}
LOCAL, GLOBAL = {"sliding_attention": rope(3e3)}, {"full_attention": rope(8e4, "linear", factor=4.0)}
YARN: Json = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
BETAS = {"beta_fast": 32.0, "beta_slow": 1.0}
EXPERTS = {"moe_intermediate_size": 96, "num_experts_per_tok": 2}

# As in Phi-4-mini, three quarters of a head turn: 12 pairs.
LONGROPE: Json = {
    "type": "longrope",
    "short_factor": [round(1 + 0.07 * pair, 2) for pair in range(12)],
    "long_factor": [round(1.3**pair, 2) for pair in range(12)],
}
PHI3 = small("phi3", kv_heads=1) | {"num_attention_heads": 3, "partial_rotary_factor": 0.75, "rope_scaling": LONGROPE}

QWEN35 = {
    "head_dim": 48,
    "rope_parameters": rope(3e3, partial_rotary_factor=0.25, mrope_section=[2, 2, 2], mrope_interleaved=True),
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 24,
}
TOWERS = {"model.visual.patch_embed.proj.weight": [8, 3, 2, 4, 4], "mtp.fc.weight": [96, 192]}

GPT_OSS_FLOATS = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
BLOCK_FP8 = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [FP8_SIDE] * 2}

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
        dtypes={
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
    Case(
        "gemma",
        4,
        "BF16",
        # The published files say "gelu", and mean its approximation.
        small("gemma", kv_heads=1, vocab=PADDED_VOCAB) | {"head_dim": 48, "hidden_act": "gelu", "rope_theta": 1e4},
        {"activation": {"hidden_act": "relu"}},
        gains={r"embed_tokens": 0.4, r"model\.norm": 2.5},
    ),
    Case(
        "gemma2",
        4,
        "BF16",
        small("gemma2")
        | {"head_dim": 32, "query_pre_attn_scalar": 18, "sliding_window": 21, "rope_theta": 1e4}
        | {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 9.0},
        {
            "window, to the token": {"sliding_window": 22},
            "score scale": {"query_pre_attn_scalar": 32},
            "soft cap of the scores": {"attn_logit_softcapping": None},
            "soft cap of the logits": {"final_logit_softcapping": None},
        },
        gains={r"embed_tokens": 0.4, r"model\.norm": 2.5},
    ),
    Case(
        "mistral",
        4,
        "BF16",
        small("mistral") | {"head_dim": 32, "sliding_window": None, "rope_theta": 1e6},
        {"rope base": {"rope_theta": 1e4}},
    ),
    Case(
        "mistral-window",
        5,
        "F16",
        small("mistral") | {"sliding_window": 21, "hidden_act": "relu"},
        {"window, to the token": {"sliding_window": 22}, "activation": {"hidden_act": "silu"}},
        has_gguf=False,
    ),
    Case(
        "llama-dynamic",
        4,
        "BF16",
        small("llama")
        | {"max_position_embeddings": 96, "rope_scaling": {"type": "dynamic", "factor": 4.0}, "hidden_act": "gelu"},
        {"rope scaling": {"rope_scaling": None}, "activation": {"hidden_act": "silu"}},
        has_gguf=False,
    ),
    Case(
        "qwen2",
        4,
        "BF16",
        small("qwen2", vocab=PADDED_VOCAB)
        | {"rope_theta": 2e4, "rope_scaling": YARN, "sliding_window": 21, "use_sliding_window": False},
        {
            "rope scaling": {"rope_scaling": None},
            "yarn's attention factor": {"rope_scaling": YARN | {"attention_factor": 1.0}},
        },
    ),
    Case(
        "qwen3",
        5,
        "BF16",
        small("qwen3") | {"head_dim": 32, "tie_word_embeddings": True, "rope_parameters": rope(7e4)},
        {"rope base": {"rope_parameters": rope(1e4)}},
    ),
    Case(
        "phi3",
        4,
        "BF16",
        PHI3 | {"original_max_position_embeddings": 96},
        {
            "long factors": {"rope_scaling": LONGROPE | {"long_factor": LONGROPE["short_factor"]}},
            "attention factor": {"max_position_embeddings": 96},
        },
        gains={r"qkv_proj": 1.2},
    ),
    Case(
        # The prompt is within the original length, and the reply outgrows it: `generate` then computes all anew.
        "phi3-crossing",
        4,
        "BF16",
        PHI3 | {"original_max_position_embeddings": 150, "sliding_window": 70},
        {
            "short factors": {"rope_scaling": LONGROPE | {"short_factor": [1.0] * 12}},
            "window": {"sliding_window": None},
        },
        gains={r"qkv_proj": 1.2},
    ),
    Case(
        "smollm3",
        5,
        "BF16",
        small("smollm3", layers=4) | {"rope_parameters": rope(5e4)},
        {"a layer without RoPE": {"no_rope_layers": [1, 1, 1, 1]}},
    ),
    Case(
        "gpt2",
        4,
        "F32",
        identity("gpt2") | {"n_embd": 72, "n_head": 3, "n_layer": 2, "n_positions": 512},
        {"score scale": {"scale_attn_weights": False}},
        gains={r"c_attn": 1.4, r"ln_f\.bias": 4.0},
    ),
    Case(
        "mixtral",
        4,
        "BF16",
        small("mixtral") | {"intermediate_size": 96, "num_local_experts": 4, "num_experts_per_tok": 2},
        {"experts for a token": {"num_experts_per_tok": 3}},
    ),
    Case(
        "qwen3-moe",
        4,
        "BF16",
        small("qwen3_moe") | {"head_dim": 32, "num_experts": 4, "norm_topk_prob": True} | EXPERTS,
        {"experts for a token": {"num_experts_per_tok": 3}, "renormalising": {"norm_topk_prob": False}},
    ),
    Case(
        "qwen35",
        5,
        "BF16",
        small("qwen3_5_text", layers=3, vocab=PADDED_VOCAB)
        | QWEN35
        | {"layer_types": ["linear_attention", "full_attention", "linear_attention"], "tie_word_embeddings": True},
        {"partial rotation": {"rope_parameters": rope(3e3, partial_rotary_factor=0.5, mrope_section=[4, 4, 4])}},
        gains={r"self_attn\.o_proj": 2.0},
        dtypes={r"A_log|linear_attn\.norm": "F32"},
        towers=TOWERS,
    ),
    Case(
        "qwen35-moe",
        5,
        "BF16",
        sizes("qwen3_5_moe_text", hidden=96, heads=4, kv_heads=2, layers=2)
        | QWEN35
        | {"layer_types": ["linear_attention", "full_attention"]}
        | {"num_experts": 4, "shared_expert_intermediate_size": 160}
        | EXPERTS,
        {"experts for a token": {"num_experts_per_tok": 3}},
        gains={r"self_attn\.o_proj": 2.0},
        towers=TOWERS,
    ),
    Case(
        "mamba",
        5,
        "F32",
        identity("mamba") | {"hidden_size": 72, "num_hidden_layers": 2, "state_size": 12, "time_step_rank": 7},
        {},
        gains={r"x_proj": 1.5},
    ),
    Case(
        "gpt-oss",
        4,
        "BF16",
        small("gpt_oss")
        | {"head_dim": 32, "intermediate_size": 96, "num_local_experts": 4, "num_experts_per_tok": 2}
        | {"sliding_window": 21, "layer_types": ["sliding_attention", "full_attention"], "swiglu_limit": 7.0}
        | {"rope_theta": 1.5e4, "rope_scaling": YARN | BETAS | {"truncate": False}}
        | {"quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": GPT_OSS_FLOATS}},
        {
            "window, to the token": {"sliding_window": 22},
            "yarn's truncation": {"rope_scaling": YARN | BETAS},
            "clamp": {"swiglu_limit": 1e4},
        },
        gains={r"gate_up_proj": 4.5, r"down_proj$": 0.06, r"[qk]_proj\.weight": 0.85},
        dtypes={r"experts\.\w+_proj$": "MXFP4"},
    ),
    Case(
        "deepseek-v2",
        4,
        "BF16",
        deepseek("deepseek_v2", mscale=0.707) | {"q_lora_rank": None, "n_routed_experts": 6, "n_shared_experts": 2},
        {"rope scaling": {"rope_scaling": None}, "experts for a token": {"num_experts_per_tok": 3}},
        gains={r"experts\.\{\}\.down_proj": 2.0},
    ),
    Case(
        # llama.cpp ranks groups as DeepSeek V3 does, so GGUF cannot say this.
        "deepseek-v2-grouped",
        4,
        "BF16",
        deepseek("deepseek_v2", mscale=1.0)
        | {"n_routed_experts": 9, "topk_method": "group_limited_greedy", "n_group": 3, "routed_scaling_factor": 4.0},
        {"groups": {"topk_method": "greedy"}, "routed scale": {"routed_scaling_factor": 1.0}},
        has_gguf=False,
    ),
    Case(
        "deepseek-v3",
        4,
        "BF16",
        deepseek("deepseek_v3", mscale=1.0)
        | {"hidden_size": 160, "n_routed_experts": 9, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3}
        | {"topk_method": "noaux_tc", "scoring_func": "sigmoid", "norm_topk_prob": True, "routed_scaling_factor": 2.5}
        | {"q_lora_rank": 96, "kv_lora_rank": 32, "quantization_config": BLOCK_FP8},
        {
            "groups": {"topk_group": 3},
            "routed scale": {"routed_scaling_factor": 1.0},
            "renormalising": {"norm_topk_prob": False},
            "rotary pairs": {"rope_interleave": False},
            "rope scaling": {"rope_scaling": None},
        },
        gains={r"e_score": 1.5},
        dtypes={r"_proj": E4M3, r"e_score": "F32"},
    ),
    Case(
        # Not built in: crates/blueshift/examples/family describes it.
        "olmo2",
        4,
        "BF16",
        small("olmo2") | {"rope_theta": 5e5, "rms_norm_eps": 1e-6},
        {"rope base": {"rope_theta": 1e4}},
        gains={r"embed_tokens": 20.0, r"model\.norm": 0.2, r"lm_head": 5.0},
        has_gguf=False,
    ),
]
