//! Internal to Blueshift: model families.
//!
//! A family is a plain function that runs once, at load, and knows only tensor names and maths. The graph's passes do
//! all joining and fusing, and `blueshift-formats` has already removed the differences between file formats.

mod bert;
mod blocks;
mod deepseek;
mod gemma;
mod gpt2;
mod gpt_oss;
mod lfm2;
mod llama;
mod mamba;
mod phi3;
mod qwen3;
mod qwen3_5;
mod qwen_tower;

use blueshift_formats::{Checkpoint, Family};
use blueshift_graph::{BuildError, Graph, Scope, describe_encoder};
pub use qwen_tower::{TowerGraphs, describe_tower};

type Result<T> = std::result::Result<T, BuildError>;

/// Describes a checkpoint's model, and checks the shape of every tensor that it uses. No weight is read.
pub fn describe(checkpoint: &Checkpoint) -> Result<Graph> {
    let cfg = checkpoint.config();
    let model = match cfg.family {
        Family::Bert => bert::model,
        Family::DeepSeekV2 | Family::DeepSeekV3 => deepseek::model,
        Family::Gemma | Family::Gemma2 | Family::Gemma3 => gemma::model,
        Family::Gpt2 => gpt2::model,
        Family::GptOss => gpt_oss::model,
        Family::Lfm2 => lfm2::model,
        Family::Llama | Family::Mistral | Family::Mixtral | Family::Qwen2 | Family::SmolLm3 => llama::model,
        Family::Mamba => mamba::model,
        Family::Phi3 => phi3::model,
        Family::Qwen3 | Family::Qwen3Moe | Family::Qwen3Vl | Family::Qwen3VlMoe => qwen3::model,
        Family::Qwen35 | Family::Qwen35Moe => qwen3_5::model,
    };
    let (tensors, model) = (|name: &str| checkpoint.tensor(name).cloned(), |g: &mut Scope| model(g, cfg));
    if cfg.bidirectional { describe_encoder(&tensors, model) } else { blueshift_graph::describe(&tensors, model) }
}
