//! A tower in the GGUF file that llama.cpp's converter writes beside a model's.

use super::{Processor, Tower, TowerConfig};
use crate::{
    Activation, Error, Result, Rope,
    config::layer_count,
    error::Quoted,
    gguf::{self, FILE, Metadata, Parts},
    table::Tensors,
};

/// llama.cpp's name for the tower of Qwen3-VL and Qwen 3.5.
const KIND: &str = "qwen3vl_merger";
/// The tokens of a picture. A file seldom says, and these are llama.cpp's bounds.
const TOKENS: [u64; 2] = [8, 4096];
/// The kernels for the two frames of a patch.
const KERNELS: [&str; 2] = ["v.patch_embd.weight", "v.patch_embd.weight.1"];

/// Parts of names as GGUF spells them, and as transformers does.
const SPELLINGS: [(&str, &str); 14] = [
    ("v.patch_embd.", "patch_embed.proj."),
    ("v.position_embd.", "pos_embed."),
    ("v.post_ln.", "merger.norm."),
    ("mm.0.", "merger.linear_fc1."),
    ("mm.2.", "merger.linear_fc2."),
    ("v.blk.", "blocks."),
    (".ln1.", ".norm1."),
    (".ln2.", ".norm2."),
    (".attn_qkv.", ".attn.qkv."),
    (".attn_out.", ".attn.proj."),
    (".ffn_up.", ".mlp.linear_fc1."),
    (".ffn_down.", ".mlp.linear_fc2."),
    (".fc1.", ".linear_fc1."),
    (".fc2.", ".linear_fc2."),
];

impl Tower {
    /// Opens an `mmproj` file.
    pub async fn from_mmproj(parts: &Parts) -> Result<Self> {
        let is_mmproj = |metadata: &Metadata| Ok(metadata.get("general.architecture")? == Some("clip"));
        let opened = gguf::open_if(parts, &is_mmproj).await?;
        let (metadata, mut stored) = opened.ok_or_else(|| Error::invalid(FILE, "it is not an mmproj file"))?;
        let config = config(&metadata)?;
        let processor = processor(&metadata, &config)?;
        let kernels = KERNELS.iter().filter_map(|&name| stored.remove(name)).collect();
        let mut tensors = Tensors::new();
        tensors.extend(stored.into_iter().map(|(name, tensor)| (rename(name, &config), tensor)));
        Self { config, processor, token: None, tensors }.checked(FILE, kernels)
    }
}

/// A merger of DeepStack has the number of its block here, and its own in transformers.
fn rename(name: String, config: &TowerConfig) -> String {
    let name = SPELLINGS.iter().fold(name, |name, (theirs, ours)| name.replacen(theirs, ours, 1));
    let deep = config.deep_blocks.iter().enumerate().find_map(|(number, block)| {
        Some(format!("deepstack_merger_list.{number}.{}", name.strip_prefix(&format!("v.deepstack.{block}."))?))
    });
    deep.unwrap_or(name)
}

fn config(metadata: &Metadata) -> Result<TowerConfig> {
    let kind: Option<&str> = metadata.get("clip.vision.projector_type")?;
    let kind = kind.map_or_else(|| metadata.require("clip.projector_type"), Ok)?;
    if kind != KIND {
        return Err(Error::unsupported(format!("the projector {}", Quoted(kind)), "give this model's own mmproj file"));
    }
    let size = |key: &str| metadata.require(&format!("clip.vision.{key}"));
    let is_deep: Vec<bool> = metadata.get("clip.vision.is_deepstack_layers")?.unwrap_or_default();
    // Each tensor's name is compared with each of these, before the config is checked.
    layer_count(FILE, is_deep.len().max(1))?;
    Ok(TowerConfig {
        blocks: size("block_count")?,
        hidden: size("embedding_length")?,
        intermediate: size("feed_forward_length")?,
        heads: size("attention.head_count")?,
        activation: if metadata.get("clip.use_silu")? == Some(true) { Activation::Silu } else { Activation::GeluTanh },
        theta: Rope::THETA,
        patch_side: size("patch_size")?,
        merge_side: metadata.get("clip.vision.spatial_merge_size")?.unwrap_or(2),
        out: size("projection_dim")?,
        deep_blocks: (0..is_deep.len()).filter(|&block| is_deep[block]).collect(),
    })
}

fn processor(metadata: &Metadata, config: &TowerConfig) -> Result<Processor> {
    let side = (config.patch_side as u64).saturating_mul(config.merge_side as u64);
    let [least, most] = TOKENS.map(|tokens| tokens.saturating_mul(side.saturating_pow(2)));
    let channels = |key: &str| {
        let values: Vec<f32> = metadata.require(key)?;
        let values = values.first_chunk().ok_or_else(|| Error::invalid(FILE, format!("{key} should be three numbers")));
        values.map(|values: &[f32; 3]| values.map(|value| value * 255.0))
    };
    Ok(Processor {
        least_pixels: metadata.get("clip.vision.image_min_pixels")?.unwrap_or(least),
        most_pixels: metadata.get("clip.vision.image_max_pixels")?.unwrap_or(most),
        mean: channels("clip.vision.image_mean")?,
        deviation: channels("clip.vision.image_std")?,
    })
}
