//! Internal to Blueshift: model families.
//!
//! A family is a plain function that runs once, at load, and knows only tensor names and maths. The graph's passes do
//! all joining and fusing, and `blueshift-formats` has already removed the differences between file formats.

mod blocks;
mod gemma3;
mod lfm2;
mod llama;
mod rope;

use blueshift_formats::{Checkpoint, Family};
use blueshift_graph::{BuildError, Graph};

type Result<T> = std::result::Result<T, BuildError>;

/// Describes a checkpoint's model, and checks the shape of every tensor that it uses. No weight is read.
pub fn describe(checkpoint: &Checkpoint) -> Result<Graph> {
    let cfg = checkpoint.config();
    let model = match cfg.family {
        Family::Llama => llama::model,
        Family::Gemma3 => gemma3::model,
        Family::Lfm2 => lfm2::model,
    };
    blueshift_graph::describe(&|name| checkpoint.tensor(name).cloned(), |g| model(g, cfg))
}
