//! A [`Config`] as `architecture`, `moeConfig`, `inference` and our own key.

use serde_json::{Map, Value};

use super::{Item, has, number, object, rope};
use crate::{
    Activation, Checkpoint, Config, DType, Dense, Embedder, Experts, Family, Layer, Pooling, RopeScaling, Scoring,
    Squash, Tensor,
    config::inverse_sqrt,
    hf::Element,
    rdrr::{
        OWN_VERSION,
        config::{BIASES, embedder},
    },
};

pub(super) fn architecture(config: &Config) -> Value {
    let mut sizes = object([
        ("numLayers", config.layers.len().into()),
        ("hiddenSize", config.hidden.into()),
        ("intermediateSize", config.intermediate.into()),
        // The format wants heads even of a model without attention.
        ("numAttentionHeads", config.heads.max(1).into()),
        ("numKeyValueHeads", config.kv_heads.max(1).into()),
        ("headDim", config.head_dim.max(1).into()),
        ("vocabSize", config.vocab.into()),
        ("maxSeqLen", config.context.into()),
    ]);
    if let Some(Layer::DeltaNet(net)) = config.layers.iter().find(|layer| matches!(layer, Layer::DeltaNet(_))) {
        sizes["linearNumKeyHeads"] = net.key_heads.into();
        sizes["linearNumValueHeads"] = net.value_heads.into();
        sizes["linearKeyHeadDim"] = net.key_dim.into();
        sizes["linearValueHeadDim"] = net.value_dim.into();
        sizes["linearConvKernelDim"] = net.conv_width.into();
        sizes["linearNormMode"] = "shared".into();
    }
    sizes
}

pub(super) fn experts(experts: &Experts, family: Family) -> Value {
    object([
        ("numExperts", experts.count.into()),
        ("numExpertsPerToken", experts.picks.into()),
        ("expertFormat", if family == Family::GptOss { "gpt-oss" } else { "mixtral" }.into()),
        ("expertIntermediateSize", experts.width.into()),
    ])
}

/// Doppler wants every key, also of what is off, and a `session` with the settings of its own runtime.
pub(crate) fn blank_inference() -> Value {
    serde_json::from_str(include_str!("inference.json")).expect("it is JSON")
}

/// `inference` for the weights as they lie.
pub(crate) fn inference_of(checkpoint: &Checkpoint) -> Value {
    let item = |(name, tensor): (&str, &Tensor)| {
        let Tensor { dtype, shape, data } = tensor.clone();
        Item { name: name.into(), tensor: Tensor { dtype: Element::Plain(dtype), shape, data } }
    };
    inference(checkpoint.config(), &Vec::from_iter(checkpoint.tensors().map(item))).0
}

/// `inference`, and our own key.
pub(super) fn inference(config: &Config, items: &[Item]) -> (Value, Value) {
    let mut all = blank_inference();
    let mut own = own_key(config);
    let (activation, limit) = match config.activation {
        Activation::Silu => ("silu", None),
        Activation::Gelu | Activation::GeluTanh => ("gelu", None),
        Activation::Relu => ("relu", None),
        Activation::ClampedSilu { limit, .. } => ("silu", Some(limit)),
    };
    let window = config.layers.iter().find_map(|layer| match layer {
        Layer::Attention { window, .. } => *window,
        _ => None,
    });
    let is_gemma = matches!(config.family, Family::Gemma | Family::Gemma2 | Family::Gemma3);
    let is_classic = matches!(config.family, Family::Bert | Family::Gpt2);
    let postprocessor = config.embedder.as_ref().and_then(|own| postprocessor(own, config.hidden, items));
    let values: [(&str, &str, Value); 19] = [
        ("attention", "causal", (!config.bidirectional).into()),
        ("output", embedder::POSTPROCESSOR, postprocessor.into()),
        ("attention", "queryPreAttnScalar", query_scalar(config.attention_scale)),
        ("attention", "attnLogitSoftcapping", config.attention_cap.map(number).into()),
        ("attention", "slidingWindow", window.into()),
        ("attention", "queryKeyNorm", (has(items, ".q_norm.weight") || has(items, ".q_layernorm.weight")).into()),
        ("attention", "attentionBias", (config.qkv_bias || config.output_bias).into()),
        ("attention", "attentionOutputGate", config.attention_gate.into()),
        ("normalization", "rmsNormEps", number(config.norm_eps)),
        ("normalization", "rmsNormWeightOffset", (config.norm_offset != 0.0).into()),
        ("normalization", "postAttentionNorm", has(items, "post_attention_layernorm.weight").into()),
        ("normalization", "preFeedforwardNorm", has(items, "pre_feedforward_layernorm.weight").into()),
        ("normalization", "postFeedforwardNorm", has(items, "post_feedforward_layernorm.weight").into()),
        ("ffn", "activation", activation.into()),
        ("ffn", "gatedActivation", (!is_classic).into()),
        ("ffn", "swigluLimit", limit.map(number).into()),
        ("output", "finalLogitSoftcapping", config.logit_cap.map(number).into()),
        ("output", "tieWordEmbeddings", config.tied_head.into()),
        ("output", "scaleEmbeddings", is_gemma.into()),
    ];
    values.into_iter().for_each(|(section, key, value)| all[section][key] = value);
    if is_classic {
        all["normalization"]["type"] = "layernorm".into();
    }
    let types: Vec<_> = config.layers.iter().map(layer_type).collect();
    if types.iter().any(|&name| name != types[0]) || !["full_attention", "sliding_attention"].contains(&types[0]) {
        (all["layerPattern"]["type"], all["layerPattern"]["layerTypes"]) = ("custom".into(), types.into());
    }
    rope::write(config, &mut all["rope"], &mut own);
    (all, own)
}

/// `None` if Doppler's field cannot say how the vector is made.
fn postprocessor(embedder: &Embedder, mut width: usize, items: &[Item]) -> Option<Value> {
    let projection = |(index, dense): (usize, &Dense)| {
        let [weight, bias] = ["weight", "bias"].map(|kind| format!("{}.{kind}", Dense::module(index)));
        let outputs = *items.iter().find(|item| item.name == weight)?.tensor.shape.first()?;
        let fields = object([
            ("weightTensor", weight.into()),
            ("biasTensor", dense.biased.then_some(bias).into()),
            ("inputSize", std::mem::replace(&mut width, outputs).into()),
            ("outputSize", outputs.into()),
            ("activation", dense.squash.name().into()),
        ]);
        (dense.squash == Squash::Identity).then_some(fields)
    };
    let fields = object([
        ("poolingMode", embedder.pooling.to_string().into()),
        ("includePrompt", (!embedder.skips_prompt).into()),
        ("projections", embedder.dense.iter().enumerate().map(projection).collect::<Option<_>>()?),
        ("normalize", embedder.normalized.then_some("l2").into()),
    ]);
    matches!(embedder.pooling, Pooling::Mean | Pooling::Last).then_some(fields)
}

fn layer_type(layer: &Layer) -> &'static str {
    match layer {
        Layer::Attention { window: Some(_), .. } => "sliding_attention",
        Layer::Attention { .. } | Layer::Latent(_) => "full_attention",
        Layer::Conv { .. } => "conv",
        Layer::DeltaNet(_) => "linear_attention",
        Layer::Scan(_) => "mamba",
    }
}

/// The width whose inverse root is `scale`: a whole number, if one will do.
fn query_scalar(scale: f32) -> Value {
    let width = if scale == 0.0 { 1.0 } else { f64::from(scale).powi(-2) };
    if scale == 0.0 || inverse_sqrt(width.round()) == scale { (width.round() as u64).into() } else { width.into() }
}

/// All of our own key but RoPE and the sampling defaults.
fn own_key(config: &Config) -> Value {
    let biased = [config.qkv_bias, config.output_bias, config.mlp_bias, config.conv_bias];
    let biases = BIASES.into_iter().zip(biased).filter_map(|((kind, _), is_biased)| is_biased.then_some(kind));
    let mut own = object([
        ("version", OWN_VERSION.into()),
        ("family", config.family.to_string().into()),
        ("biases", biases.collect()),
    ]);
    match config.activation {
        Activation::Gelu => own["activation"] = "gelu_erf".into(),
        Activation::ClampedSilu { slope, .. } => own["swigluSlope"] = number(slope),
        _ => {}
    }
    if let Some(stated) = &config.embedder {
        own[embedder::OWN] = stated.to_json();
    }
    let mut without_rope = Vec::new();
    for (index, layer) in config.layers.iter().enumerate() {
        match layer {
            Layer::Attention { rope: None, .. } => without_rope.push(index),
            Layer::Latent(latent) => {
                own["latentAttention"] = object([
                    ("queryRank", latent.query_rank.into()),
                    ("keyValueRank", latent.rank.into()),
                    ("valueHeadDim", latent.value_dim.into()),
                ]);
            }
            Layer::Scan(scan) => {
                own["scan"] = object([
                    ("stateSize", scan.state_dim.into()),
                    ("timeStepRank", scan.step_rank.into()),
                    ("convKernelDim", scan.conv_width.into()),
                ]);
            }
            _ => {}
        }
    }
    if !without_rope.is_empty() {
        own["layersWithoutRope"] = without_rope.into();
    }
    if let Some(experts) = &config.experts {
        own["experts"] = object([
            ("layers", experts.layers.clone().into()),
            ("sharedIntermediateSize", experts.shared_width.into()),
            ("scoring", if experts.scoring == Scoring::Sigmoid { "sigmoid" } else { "softmax" }.into()),
            ("groups", experts.groups.map(|groups| groups.count).into()),
            ("groupsPerToken", experts.groups.map(|groups| groups.kept).into()),
            ("normalize", experts.normalized.into()),
            ("scale", number(experts.scale)),
        ]);
    }
    own
}

/// What Doppler 0.5.1 refuses, or computes in another way.
pub(super) fn beyond_doppler(config: &Config, items: &[Item], manifest: &Map<String, Value>) -> Vec<&'static str> {
    use Family::*;
    let (global, local) = rope::ropes(config);
    let is_exact = |scaling: &RopeScaling| {
        let has_lists = matches!(scaling, RopeScaling::Llama3 { .. } | RopeScaling::Divisors(_));
        matches!(scaling, RopeScaling::Linear(_)) || has_lists && local.is_none()
    };
    let is_read = |item: &Item| match item.tensor.dtype {
        Element::Plain(dtype) => [DType::F32, DType::F16, DType::BF16, DType::Q4_K, DType::Q6_K].contains(&dtype),
        _ => true,
    };
    let is_known =
        matches!(config.family, Gemma | Gemma2 | Gemma3 | Lfm2 | Llama | Mistral | Mixtral | Qwen2 | Qwen3 | Qwen35);
    let findings = [
        ("its family", !is_known),
        (
            "its RoPE scaling",
            [global, local].into_iter().flatten().any(|it| !is_exact(&it.scaling) || it.magnitude != 1.0),
        ),
        ("its activation", config.activation == Activation::Gelu),
        ("its pooling", config.embedder.as_ref().is_some_and(|own| postprocessor(own, config.hidden, items).is_none())),
        ("its window on both sides", config.bidirectional && local.is_some()),
        ("the biases of its convolutions", config.conv_bias),
        ("its weight types", !items.iter().all(is_read)),
        ("its lack of an end token", !manifest.contains_key("eos_token_id") && config.embedder.is_none()),
    ];
    findings.into_iter().filter_map(|(what, is_found)| is_found.then_some(what)).collect()
}
