//! Gemma (Gemma Team, 2024 and 2025). The first is a Llama with scaled embeddings. Gemma 2 has a norm on both sides of
//! each block, and soft caps. Gemma 3 norms its heads in place of capping their scores. EmbeddingGemma is
//! Gemma 3 with attention in both directions.

use blueshift_formats::{Config, Family};
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{Parts, decoder},
    llama, qwen3,
};

const SANDWICH: Parts = Parts {
    before: ["input_layernorm", "pre_feedforward_layernorm"],
    after: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
    ..llama::LAYER
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    let layer = match cfg.family {
        Family::Gemma => llama::LAYER,
        Family::Gemma2 => SANDWICH,
        _ => Parts { mixer: qwen3::mixer, ..SANDWICH },
    };
    decoder(g, cfg, (cfg.hidden as f32).sqrt(), "norm", &layer)
}
