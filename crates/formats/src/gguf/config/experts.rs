//! Mixtures of experts.

use super::Keys;
use crate::{Error, ExpertGroups, Experts, Family, Result, Scoring, table::Tensors};

pub(super) fn read(keys: &Keys, family: Family, layer_count: usize, tensors: &Tensors) -> Result<Option<Experts>> {
    let Some(count) = keys.nonzero("expert_count")? else { return Ok(None) };
    let routes = |layer: &usize| tensors.contains_key(&format!("blk.{layer}.ffn_gate_inp.weight"));
    // The keys for these widths differ by family, and are often absent.
    let inputs = |ending: &str| {
        let found = tensors.iter().find(|(name, _)| name.ends_with(ending));
        found.and_then(|(_, weight)| weight.shape.last().copied())
    };
    let scoring = match keys.nonzero::<u32>("expert_gating_func")? {
        // The third takes the softmax of the picked logits, which is what normalising comes to.
        None | Some(1 | 3) => Scoring::Softmax,
        Some(2) => Scoring::Sigmoid,
        Some(other) => return Err(Error::unimplemented(format!("expert_gating_func = {other}"))),
    };
    let groups = keys.nonzero("expert_group_count")?.zip(keys.nonzero("expert_group_used_count")?);
    Ok(Some(Experts {
        layers: (0..layer_count).filter(routes).collect(),
        count,
        picks: keys.require("expert_used_count")?,
        width: inputs(".ffn_down_exps.weight").ok_or_else(|| {
            let what = "a GGUF file with an expert_count and no ffn_down_exps tensors";
            Error::unsupported(what, "convert the model again with a newer llama.cpp")
        })?,
        shared_width: inputs(".ffn_down_shexp.weight"),
        scoring,
        groups: groups.and_then(|(count, kept)| ExpertGroups::limiting(count, kept)),
        normalized: keys.get("expert_weights_norm")?.unwrap_or(family != Family::DeepSeekV2),
        scale: keys.nonzero("expert_weights_scale")?.unwrap_or(1.0),
    }))
}
