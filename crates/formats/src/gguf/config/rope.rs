//! RoPE, which is partly keys and partly tensors of divisors.

use super::Keys;
use crate::{
    Config, Error, Family, Result, Rope, RopeScaling, Yarn,
    config::{MAX_HEAD_DIM, yarn_gain},
    error::Quoted,
    gguf::FILE,
    table::{Tensors, take},
};

const DIMS: &str = "rope.dimension_count";
const ORIGINAL: &str = "rope.scaling.original_context_length";

/// The RoPE of the layers that see everything. Takes its divisors out of `tensors`.
pub(super) async fn read(keys: &Keys<'_>, config: &Config, tensors: &mut Tensors) -> Result<Rope> {
    if !matches!(config.family, Family::DeepSeekV2 | Family::Phi3 | Family::Qwen35 | Family::Qwen35Moe) {
        keys.refuse_unless(DIMS, config.head_dim)?;
    }
    let dims = keys.get(DIMS)?.unwrap_or(config.head_dim);
    keys.refuse_unless("rope.dimension_count_swa", dims)?;
    let (factor, original_context) = (factor(keys)?, keys.nonzero(ORIGINAL)?.unwrap_or(config.context));

    let mut divisors = async |name: &str| -> Result<Option<Vec<f32>>> {
        let Some(tensor) = take(tensors, name, &[dims.min(MAX_HEAD_DIM) / 2])? else { return Ok(None) };
        Ok(Some(tensor.to_f32().await.map_err(Error::io(FILE))?.iter().map(|divisor| divisor * factor).collect()))
    };
    // Divisors that the type has no use for stay among the tensors, and are refused there.
    let (scaling, magnitude) = match keys.get("rope.scaling.type")?.unwrap_or("linear") {
        "yarn" => yarn(keys, config.family, factor, original_context)?,
        "none" | "linear" | "longrope" => match divisors("rope_factors_long.weight").await? {
            Some(long) => {
                let short = divisors("rope_factors_short.weight").await?;
                let short =
                    short.ok_or_else(|| Error::invalid(FILE, "it lacks the tensor rope_factors_short.weight"))?;
                (RopeScaling::Long { short, long, original_context }, 1.0)
            }
            None => {
                (divisors("rope_freqs.weight").await?.map_or(RopeScaling::Linear(factor), RopeScaling::Divisors), 1.0)
            }
        },
        other => {
            let remedy = "use a model with none, linear, yarn or longrope";
            return Err(Error::unsupported(format!("the RoPE type {}", Quoted(other)), remedy));
        }
    };
    let magnitude = magnitude * keys.get("rope.scaling.attn_factor")?.unwrap_or(1.0);
    Ok(Rope { dims, theta: keys.get("rope.freq_base")?.unwrap_or(Rope::THETA), scaling, magnitude })
}

/// DeepSeek's gain on whole heads of queries and keys, which replaces YaRN's on their rotated part.
pub(super) fn whole_head_gain(keys: &Keys) -> Result<Option<f32>> {
    let (multiplier, factor) = (keys.nonzero::<f32>("rope.scaling.yarn_log_multiplier")?, factor(keys)?);
    Ok(multiplier.map(|multiplier| yarn_gain(factor, 10.0 * multiplier)))
}

fn factor(keys: &Keys) -> Result<f32> {
    let factor = keys.nonzero("rope.scaling.factor")?.or(keys.nonzero("rope.scale_linear")?);
    Ok(if keys.get("rope.scaling.type")? == Some("none") { 1.0 } else { factor.unwrap_or(1.0) })
}

/// Like llama.cpp, this leaves `yarn_attn_factor` unread: the converter fills it from keys that mean different things.
fn yarn(keys: &Keys, family: Family, factor: f32, original_context: usize) -> Result<(RopeScaling, f32)> {
    let yarn = Yarn {
        factor,
        beta_slow: keys.nonzero("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
        beta_fast: keys.nonzero("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
        // llama.cpp always truncates, but gpt-oss was trained without.
        truncate: keys.get("rope.scaling.yarn_truncate")?.unwrap_or(family != Family::GptOss),
        original_context,
    };
    let is_replaced = family == Family::DeepSeekV2 && whole_head_gain(keys)?.is_some();
    Ok((RopeScaling::Yarn(yarn), if is_replaced { 1.0 } else { yarn_gain(factor, 1.0) }))
}
