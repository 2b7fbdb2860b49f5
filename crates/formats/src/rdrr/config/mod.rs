//! A manifest as a [`Config`]: from `architecture`, `inference`, our own key and the tensors that there are.
//!
//! Doppler 0.1.9 fills `inference` from presets, and a person writes it for 0.5.1. So it is checked against the tensors.

pub(super) mod embedder;
mod family;
mod layers;
mod refusals;
pub(super) mod rope;

use std::collections::BTreeSet;

pub(super) use refusals::refuse_other_kinds;

use super::{MANIFEST, OWN_KEY, names, weights::Entries};
use crate::{
    Activation, Config, Error, ExpertGroups, Experts, Family, Layer, Plan, Result, Scoring, config::inverse_sqrt,
    error::Quoted, hf::Json,
};

/// The kinds of bias by their names under our own key, each with how the names of its tensors end.
pub(super) const BIASES: [(&str, &[&str]); 4] = [
    ("qkv", &["q_proj.bias", "k_proj.bias", "v_proj.bias", "attn_q.bias", "attn_qkv.bias"]),
    ("output", &["o_proj.bias", "attn_output.bias"]),
    ("mlp", &["gate_proj.bias", "up_proj.bias", "down_proj.bias", "proj_bias", "ffn_up.bias", "ffn_up_exps.bias"]),
    ("conv", &["conv.conv.bias", "conv.in_proj.bias", "conv.out_proj.bias"]),
];

/// The slope and the limit of gpt-oss's gate, where the manifest has none.
const SWIGLU: (f32, f32) = (1.702, 7.0);

/// The parts of a manifest.
struct Settings<'a> {
    sizes: Json,
    attention: Json,
    norms: Json,
    ffn: Json,
    rope: Json,
    output: Json,
    pattern: Json,
    experts: Option<Json>,
    /// Our own key. It is empty in Doppler's files.
    own: Json,
    tensors: &'a Entries,
}

pub(super) fn parse(manifest: &Json, tensors: &Entries) -> Result<Config> {
    let inference = manifest.section("inference")?;
    let experts = manifest.section("moeConfig")?;
    let own = manifest.section(OWN_KEY)?;
    let settings = Settings {
        sizes: manifest.section("architecture")?,
        attention: inference.section("attention")?,
        norms: inference.section("normalization")?,
        ffn: inference.section("ffn")?,
        rope: inference.section("rope")?,
        output: inference.section("output")?,
        pattern: inference.section("layerPattern")?,
        experts: (experts.or("numExperts", 0_usize)? > 1 || own.value("experts").is_some()).then_some(experts),
        own,
        tensors,
    };
    let (bidirectional, embedder) = (!settings.attention.or("causal", true)?, settings.embedder(manifest)?);
    if bidirectional && embedder.is_none() {
        return Err(Error::unimplemented("attention that is not causal, in a model that generates,"));
    }
    let (sections, deep_layers) = (settings.rope.get("mropeSection")?, settings.own.or("deepStackLayers", 0)?);
    let plan = inference.value("pipeline").map(Plan::parse).transpose();
    let plan = plan.map_err(|fault| {
        let what = format!("the layer plan in {MANIFEST} ({})", fault.under("pipeline").under("inference"));
        Error::unsupported(what, "correct it there")
    })?;
    let config = Config { bidirectional, embedder, plan, ..settings.config()? }
        .seeing(sections, deep_layers)
        .checked(MANIFEST)?;
    settings.check_head_norms(&config)?;
    let is_checked = settings.is_ours() || tensors.is_from_gguf;
    let projections = embedder::names(manifest);
    let is_known = |name: &String| names::is_known(name, &config) || projections.iter().any(|(own, _)| own == name);
    match tensors.by_name.iter().find(|(name, _)| !is_checked && !is_known(name)) {
        Some((_, entry)) => {
            let (name, count) = (Quoted(&entry.name), config.layers.len());
            Err(Error::unimplemented(format!("the tensor {name} in a {} model of {count} layers", config.family)))
        }
        None => Ok(config),
    }
}

impl Settings<'_> {
    fn is_ours(&self) -> bool {
        !self.own.fields.is_empty()
    }

    fn config(&self) -> Result<Config> {
        let Self { sizes, attention, output, tensors, .. } = self;
        let family = self.family()?;
        let (layers, reach) = self.layers(family)?;
        let listed: Option<Vec<String>> = self.own.get("biases")?;
        let [qkv_bias, output_bias, mlp_bias, conv_bias] = BIASES.map(|(kind, endings)| match &listed {
            Some(listed) => listed.iter().any(|name| name == kind),
            None => tensors.has(endings),
        });
        let config = Config {
            family,
            vocab: self.vocab()?,
            hidden: sizes.require("hiddenSize")?,
            intermediate: sizes.require("intermediateSize")?,
            experts: self.experts.as_ref().map(|stated| self.experts(stated, layers.len())).transpose()?,
            context: reach.max(sizes.require("maxSeqLen")?),
            activation: self.activation(family)?,
            norm_eps: self.norms.require("rmsNormEps")?,
            // A GGUF file has the offset in its weights, and Llama's rotary pairs side by side.
            norm_offset: (self.norms.require::<bool>("rmsNormWeightOffset")? && !tensors.is_from_gguf).into(),
            rope_interleaved: self.rope.flag("ropeInterleaved")?
                || tensors.is_from_gguf && matches!(family, Family::Llama | Family::Mistral | Family::Mixtral),
            tied_head: output.require("tieWordEmbeddings")?,
            qkv_bias,
            output_bias,
            mlp_bias,
            conv_bias,
            logit_cap: output.get("finalLogitSoftcapping")?,
            layers,
            ..Config::default()
        };
        if config.layers.iter().all(|layer| matches!(layer, Layer::Scan(_))) {
            return Ok(config);
        }
        let head_dim = sizes.require("headDim")?;
        Ok(Config {
            heads: sizes.require("numAttentionHeads")?,
            kv_heads: sizes.require("numKeyValueHeads")?,
            head_dim,
            attention_scale: self.attention_scale(head_dim)?,
            attention_cap: attention.get("attnLogitSoftcapping")?,
            attention_gate: attention.flag("attentionOutputGate")?,
            ..config
        })
    }

    /// The embedding may have other rows than `vocabSize`, if the manifest says so. Its rows are the logits.
    fn vocab(&self) -> Result<usize> {
        let stated: Option<usize> = self.output.get("embeddingVocabSize")?;
        Ok(stated.filter(|_| stated == self.tensors.vocab()).unwrap_or(self.sizes.require("vocabSize")?))
    }

    fn attention_scale(&self, head_dim: usize) -> Result<f32> {
        let scalar: f64 = self.attention.require("queryPreAttnScalar")?;
        let width = head_dim as f64;
        if !self.is_ours() && scalar != width && (scalar - width.sqrt()).abs() < 0.01 {
            return Err(self.attention.invalid(format!(
                "its queryPreAttnScalar is the square root of the headDim, {head_dim}, a fault of Doppler 0.1.7 and earlier"
            )));
        }
        Ok(inverse_sqrt(scalar))
    }

    fn activation(&self, family: Family) -> Result<Activation> {
        let name = self.own.or::<String>("activation", self.ffn.require("activation")?)?;
        let limit = self.ffn.get("swigluLimit")?;
        match (name.as_str(), limit) {
            ("silu" | "swiglu", _) if family == Family::GptOss => Ok(Activation::ClampedSilu {
                slope: self.own.or("swigluSlope", SWIGLU.0)?,
                limit: limit.unwrap_or(SWIGLU.1),
            }),
            (_, Some(_)) => Err(Error::unimplemented(format!("swigluLimit in a {family} model"))),
            ("silu" | "swiglu", _) => Ok(Activation::Silu),
            ("gelu" | "geglu", _) => Ok(Activation::GeluTanh),
            ("gelu_erf", _) => Ok(Activation::Gelu),
            ("relu", _) => Ok(Activation::Relu),
            (other, _) => Err(Error::unimplemented(format!("the activation {}", Quoted(other)))),
        }
    }

    /// Doppler routes as Mixtral does, in every layer.
    fn experts(&self, stated: &Json, depth: usize) -> Result<Experts> {
        let own = self.own.section("experts")?;
        let axis = |endings: &[&str]| self.tensors.find(endings).and_then(|down| down.shape.last().copied());
        let width = axis(&[".experts.0.down_proj.weight", "ffn_down_exps.weight"]);
        let (count, picks) = (stated.require("numExperts")?, stated.require("numExpertsPerToken")?);
        let scoring = match own.or("scoring", String::from("softmax"))?.as_str() {
            "softmax" => Scoring::Softmax,
            "sigmoid" => Scoring::Sigmoid,
            other => return Err(Error::unimplemented(format!("the scoring {} of experts", Quoted(other)))),
        };
        let shared_width = axis(&[".shared_expert.down_proj.weight", "ffn_down_shexp.weight"]);
        let layers: BTreeSet<usize> = own.or("layers", (0..depth).collect())?;
        if layers.iter().any(|&layer| layer >= depth) {
            return Err(own.invalid(format!("it has experts in layers beyond its {depth}")));
        }
        Ok(Experts {
            layers: layers.into_iter().collect(),
            count,
            picks,
            width: stated.or("expertIntermediateSize", width.unwrap_or(self.sizes.require("intermediateSize")?))?,
            shared_width: if self.is_ours() { own.get("sharedIntermediateSize")? } else { shared_width },
            scoring,
            groups: ExpertGroups::limiting(own.or("groups", 1)?, own.or("groupsPerToken", 1)?),
            normalized: own.or("normalize", true)?,
            scale: own.or("scale", 1.0)?,
        })
    }

    /// A family has norms of its heads in all its attention layers, or in none.
    fn check_head_norms(&self, config: &Config) -> Result<()> {
        let attends = |&i: &usize| matches!(config.layers[i], Layer::Attention { .. });
        for key in ["queryKeyNormLayers", "queryKeyNormWeightLayers"] {
            let Some(listed) = self.attention.get::<BTreeSet<usize>>(key)? else { continue };
            let is_partial = (0..config.layers.len()).filter(attends).any(|layer| !listed.contains(&layer));
            if is_partial && self.attention.flag("queryKeyNorm")? {
                return Err(Error::unimplemented(format!("a {key} that leaves out layers")));
            }
        }
        Ok(())
    }
}
