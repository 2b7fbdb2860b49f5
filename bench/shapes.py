"""The shapes of published models: the GGUF keys and tensors of each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

Keys = dict[str, int | float | list[int]]


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    # Only f32 can have a mean.
    mean: float = 0.0
    deviation: float = 0.02


def norm(name: str, width: int) -> Weight:
    return Weight(f"{name}.weight", (width,), mean=1.0, deviation=0.0)


def matrix(name: str, *shape: int) -> Weight:
    return Weight(f"{name}.weight", shape)


@dataclass(frozen=True, kw_only=True)
class Llama:
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    tied_head: bool = True

    architecture = "llama"
    last_norm = "output_norm"
    layer_norms: ClassVar[tuple[str, ...]] = ("attn_norm", "ffn_norm")
    head_norms: ClassVar[tuple[str, ...]] = ()
    embedding_deviation = 0.02
    # 2 where each query comes with a gate.
    query_parts = 1

    def keys(self) -> Keys:
        return {
            "block_count": self.layers,
            "embedding_length": self.hidden,
            "feed_forward_length": self.ffn,
            "vocab_size": self.vocab,
            "context_length": 32768,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_dim,
            "attention.value_length": self.head_dim,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.dimension_count": self.head_dim,
            "rope.freq_base": 5e5,
        }

    def weights(self) -> Iterator[Weight]:
        yield Weight("token_embd.weight", (self.vocab, self.hidden), deviation=self.embedding_deviation)
        for layer in range(self.layers):
            norms = (norm(name, self.hidden) for name in self.layer_norms)
            for weight in (*norms, *self.mixer(layer), *self.feed_forward()):
                yield replace(weight, name=f"blk.{layer}.{weight.name}")
        yield norm(self.last_norm, self.hidden)
        if not self.tied_head:
            yield matrix("output", self.vocab, self.hidden)

    def mixer(self, layer: int) -> Iterator[Weight]:
        yield matrix("attn_q", self.query_parts * self.heads * self.head_dim, self.hidden)
        yield matrix("attn_k", self.kv_heads * self.head_dim, self.hidden)
        yield matrix("attn_v", self.kv_heads * self.head_dim, self.hidden)
        yield matrix("attn_output", self.hidden, self.heads * self.head_dim)
        yield from (norm(name, self.head_dim) for name in self.head_norms)

    def feed_forward(self) -> Iterator[Weight]:
        yield matrix("ffn_gate", self.ffn, self.hidden)
        yield matrix("ffn_up", self.ffn, self.hidden)
        yield matrix("ffn_down", self.hidden, self.ffn)


HEAD_NORMS = ("attn_q_norm", "attn_k_norm")


@dataclass(frozen=True, kw_only=True)
class Gemma3(Llama):
    window: int

    architecture = "gemma3"
    layer_norms = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
    head_norms = HEAD_NORMS

    def keys(self) -> Keys:
        return super().keys() | {"attention.sliding_window": self.window}


@dataclass(frozen=True, kw_only=True)
class Lfm2(Llama):
    attention_layers: tuple[int, ...]
    taps: int = 3

    architecture = "lfm2"
    last_norm = "token_embd_norm"
    head_norms = HEAD_NORMS

    def keys(self) -> Keys:
        kv_heads = [self.kv_heads * (layer in self.attention_layers) for layer in range(self.layers)]
        return super().keys() | {"attention.head_count_kv": kv_heads, "shortconv.l_cache": self.taps}

    def mixer(self, layer: int) -> Iterator[Weight]:
        if layer in self.attention_layers:
            yield from super().mixer(layer)
            return
        yield matrix("shortconv.in_proj", 3 * self.hidden, self.hidden)
        yield Weight("shortconv.conv.weight", (self.hidden, self.taps), deviation=0.5)
        yield matrix("shortconv.out_proj", self.hidden, self.hidden)


@dataclass(frozen=True, kw_only=True)
class Qwen35(Llama):
    delta_heads: int
    delta_dim: int = 128
    taps: int = 4
    attention_interval: int = 4

    architecture = "qwen35"
    layer_norms = ("attn_norm", "post_attention_norm")
    head_norms = HEAD_NORMS
    query_parts = 2

    def keys(self) -> Keys:
        return super().keys() | {
            "rope.dimension_count": self.head_dim // 4,
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": self.attention_interval,
            "ssm.conv_kernel": self.taps,
            "ssm.state_size": self.delta_dim,
            "ssm.group_count": self.delta_heads,
            "ssm.time_step_rank": self.delta_heads,
            "ssm.inner_size": self.delta_heads * self.delta_dim,
        }

    def mixer(self, layer: int) -> Iterator[Weight]:
        if (layer + 1) % self.attention_interval == 0:
            yield from super().mixer(layer)
            return
        inner = self.delta_heads * self.delta_dim
        yield matrix("attn_qkv", 3 * inner, self.hidden)
        yield matrix("attn_gate", inner, self.hidden)
        yield matrix("ssm_alpha", self.delta_heads, self.hidden)
        yield matrix("ssm_beta", self.delta_heads, self.hidden)
        yield Weight("ssm_conv1d.weight", (3 * inner, self.taps), deviation=0.5)
        yield Weight("ssm_a", (self.delta_heads,), mean=-0.1, deviation=0.0)
        yield Weight("ssm_dt.bias", (self.delta_heads,))
        yield norm("ssm_norm", self.delta_dim)
        yield matrix("ssm_out", self.hidden, inner)


@dataclass(frozen=True, kw_only=True)
class Qwen3Moe(Llama):
    experts: int
    active: int
    expert_ffn: int

    architecture = "qwen3moe"
    head_norms = HEAD_NORMS
    # Random attention gives all tokens much the same output. Unless the token outweighs it, all take the same experts.
    embedding_deviation = 4.0

    def keys(self) -> Keys:
        return super().keys() | {
            "expert_count": self.experts,
            "expert_used_count": self.active,
            "expert_feed_forward_length": self.expert_ffn,
        }

    def feed_forward(self) -> Iterator[Weight]:
        yield matrix("ffn_gate_inp", self.experts, self.hidden)
        yield matrix("ffn_gate_exps", self.experts, self.expert_ffn, self.hidden)
        yield matrix("ffn_up_exps", self.experts, self.expert_ffn, self.hidden)
        yield matrix("ffn_down_exps", self.experts, self.hidden, self.expert_ffn)


SHAPES = {
    # SmolLM2 135M, Llama 3.2 1B and Llama 3.1 8B.
    "135m": Llama(layers=30, hidden=576, ffn=1536, heads=9, kv_heads=3, head_dim=64, vocab=49152),
    "1b": Llama(layers=16, hidden=2048, ffn=8192, heads=32, kv_heads=8, head_dim=64, vocab=128256),
    "8b": Llama(layers=32, hidden=4096, ffn=14336, heads=32, kv_heads=8, head_dim=128, vocab=128256, tied_head=False),
    "gemma3-1b": Gemma3(layers=26, hidden=1152, ffn=6912, heads=4, kv_heads=1, head_dim=256, vocab=262144, window=512),
    "lfm2-1.2b": Lfm2(
        layers=16,
        hidden=2048,
        ffn=8192,
        heads=32,
        kv_heads=8,
        head_dim=64,
        vocab=65536,
        attention_layers=(2, 5, 8, 10, 12, 14),
    ),
    "qwen3.5-2b": Qwen35(
        layers=24, hidden=2048, ffn=6144, heads=8, kv_heads=2, head_dim=256, vocab=248320, delta_heads=16
    ),
    # The whole model has 48 layers.
    "qwen3-30b-a3b-8-layers": Qwen3Moe(
        layers=8,
        hidden=2048,
        ffn=6144,
        heads=32,
        kv_heads=4,
        head_dim=128,
        vocab=151936,
        tied_head=False,
        experts=128,
        active=8,
        expert_ffn=768,
    ),
    # For comparison: Llamas with as many active weights as gemma3-1b, qwen3.5-2b and the last.
    "dense-1b": Llama(layers=26, hidden=1152, ffn=6912, heads=16, kv_heads=4, head_dim=64, vocab=262144),
    "dense-2b": Llama(layers=24, hidden=2048, ffn=7680, heads=32, kv_heads=8, head_dim=64, vocab=248320),
    "dense-a3b-8-layers": Llama(
        layers=8, hidden=2048, ffn=8 * 768, heads=32, kv_heads=4, head_dim=128, vocab=151936, tied_head=False
    ),
}
