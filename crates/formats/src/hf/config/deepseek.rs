//! DeepSeek V2 and V3. Kimi K2 is a V3.

use super::{
    Json,
    decoder::{depth, experts, with_attention_bias, with_layers},
    rope,
};
use crate::{
    Config, Error, ExpertGroups, Experts, Latent, Layer, Result, Scoring,
    config::{inverse_sqrt, yarn_gain},
    error::Quoted,
};

pub(super) fn v2(json: &Json) -> Result<Config> {
    json.refuse_unless("scoring_func", "softmax")?;
    json.refuse_unless("norm_topk_prob", false)?;
    let groups = match json.require::<String>("topk_method")?.as_str() {
        "greedy" => None,
        "group_limited_greedy" => groups(json)?,
        other => {
            let remedy = "use a model with greedy or group_limited_greedy";
            return Err(Error::unsupported(format!("the topk_method {}", Quoted(other)), remedy));
        }
    };
    Ok(Config { rope_interleaved: true, mlp_bias: json.flag("mlp_bias")?, ..deepseek(json, Scoring::Softmax, groups)? })
}

pub(super) fn v3(json: &Json) -> Result<Config> {
    json.refuse_unless("scoring_func", "sigmoid")?;
    json.refuse_unless("topk_method", "noaux_tc")?;
    Ok(Config { rope_interleaved: json.flag("rope_interleave")?, ..deepseek(json, Scoring::Sigmoid, groups(json)?)? })
}

fn groups(json: &Json) -> Result<Option<ExpertGroups>> {
    Ok(ExpertGroups::limiting(json.require("n_group")?, json.require("topk_group")?))
}

fn deepseek(json: &Json, scoring: Scoring, groups: Option<ExpertGroups>) -> Result<Config> {
    json.refuse_unless("moe_layer_freq", 1)?;
    let experts = experts(json, "moe_intermediate_size")?;
    let experts = Experts {
        layers: (json.require("first_k_dense_replace")?..depth(json)?).collect(),
        shared_width: Some(experts.width.saturating_mul(json.or("n_shared_experts", 0)?)).filter(|&width| width > 0),
        scoring,
        groups,
        normalized: json.flag("norm_topk_prob")?,
        scale: json.require("routed_scaling_factor")?,
        ..experts
    };

    let parameters = rope::parameters(json)?;
    let rope = rope::whole(json, &parameters, json.require("qk_rope_head_dim")?)?;
    let head_dim = rope.dims.saturating_add(json.require("qk_nope_head_dim")?);
    // YaRN lengthens only what rotates, so DeepSeek has a second gain for whole heads.
    let gain = match parameters.get("mscale_all_dim")? {
        Some(strength) if rope::kind(&parameters)? != "default" => yarn_gain(parameters.require("factor")?, strength),
        _ => 1.0,
    };
    let latent = Layer::Latent(Latent {
        query_rank: json.get("q_lora_rank")?,
        rank: json.require("kv_lora_rank")?,
        value_dim: json.require("v_head_dim")?,
        rope: rope.clone(),
    });
    Ok(Config {
        experts: Some(experts),
        kv_heads: 1,
        head_dim,
        attention_scale: inverse_sqrt(head_dim as f64) * gain * gain,
        ..with_attention_bias(json, with_layers(json, vec![latent; depth(json)?], &rope)?)?
    })
}
