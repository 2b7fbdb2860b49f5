//! How each layer mixes tokens.

use super::Keys;
use crate::{DeltaNet, Family, Latent, Layer, Result, Rope, Scan};

const WINDOW: &str = "attention.sliding_window";
const SLIDES: &str = "attention.sliding_window_pattern";
const LOCAL_THETA: &str = "rope.freq_base_swa";

pub(super) fn read(keys: &Keys, family: Family, count: usize, rope: Rope) -> Result<Vec<Layer>> {
    let attention = Layer::rotary(None, &rope);
    let without_rope = Layer::Attention { window: None, rope: None };
    // Which layers are not plain attention, and what they are.
    let (differs, other) = match family {
        Family::Gemma2 | Family::GptOss => {
            let usual = if family == Family::Gemma2 { 4096 } else { 128 };
            let window = Some(keys.get(WINDOW)?.unwrap_or(usual)).filter(|&window| window > 0);
            let local = Rope { theta: keys.get(LOCAL_THETA)?.unwrap_or(rope.theta), ..rope };
            (pattern(keys, SLIDES, 2, count)?, Layer::rotary(window, &local))
        }
        Family::Gemma3 => {
            let local = Rope::plain(rope.dims, keys.get(LOCAL_THETA)?.unwrap_or(Rope::THETA));
            let Some(window) = keys.nonzero(WINDOW)? else { return Ok(vec![attention; count]) };
            (pattern(keys, SLIDES, 6, count)?, Layer::rotary(Some(window), &local))
        }
        Family::Lfm2 => {
            let kv_heads: Vec<usize> = keys.per_layer("attention.head_count_kv", count)?;
            let conv = Layer::Conv { width: keys.require("shortconv.l_cache")? };
            (kv_heads.into_iter().map(|heads| heads == 0).collect(), conv)
        }
        Family::Qwen35 | Family::Qwen35Moe => {
            let period = keys.get("full_attention_interval")?.unwrap_or(4);
            (pattern(keys, "attention.recurrent_layers", period, count)?, Layer::DeltaNet(delta_net(keys)?))
        }
        Family::SmolLm3 => {
            let rotates = pattern(keys, "attention.rope_pattern", 4, count)?;
            (rotates.into_iter().map(|rotates| !rotates).collect(), without_rope)
        }
        Family::Bert | Family::Gpt2 => (vec![true; count], without_rope),
        Family::Mamba => (vec![true; count], Layer::Scan(scan(keys)?)),
        Family::DeepSeekV2 => (vec![true; count], Layer::Latent(latent(keys, rope)?)),
        _ => (vec![true; count], Layer::rotary(keys.nonzero(WINDOW)?, &rope)),
    };
    Ok(differs.into_iter().map(|differs| if differs { other.clone() } else { attention.clone() }).collect())
}

/// The flag at `key` for each layer. In place of a list it may give a period, at the end of which the flag is off.
fn pattern(keys: &Keys, key: &str, period: usize, count: usize) -> Result<Vec<bool>> {
    if keys.is_array(key) {
        return keys.per_layer(key, count);
    }
    let period = keys.get(key)?.unwrap_or(period);
    Ok((1..=count).map(|layer| !layer.is_multiple_of(period)).collect())
}

/// It borrows Mamba's keys.
fn delta_net(keys: &Keys) -> Result<DeltaNet> {
    let value_heads = keys.require("ssm.time_step_rank")?;
    Ok(DeltaNet {
        key_heads: keys.require("ssm.group_count")?,
        key_dim: keys.require("ssm.state_size")?,
        value_heads,
        value_dim: keys.require::<usize>("ssm.inner_size")?.checked_div(value_heads).unwrap_or(0),
        tiled: true,
        conv_width: keys.require("ssm.conv_kernel")?,
    })
}

fn scan(keys: &Keys) -> Result<Scan> {
    Ok(Scan {
        state_dim: keys.require("ssm.state_size")?,
        step_rank: keys.require("ssm.time_step_rank")?,
        conv_width: keys.require("ssm.conv_kernel")?,
    })
}

/// Older files have no `_mla` keys, and give the sizes of heads under the usual ones.
fn latent(keys: &Keys, rope: Rope) -> Result<Latent> {
    Ok(Latent {
        query_rank: keys.nonzero("attention.q_lora_rank")?,
        rank: keys.require("attention.kv_lora_rank")?,
        value_dim: keys
            .nonzero("attention.value_length_mla")?
            .map_or_else(|| keys.require("attention.value_length"), Ok)?,
        rope,
    })
}
