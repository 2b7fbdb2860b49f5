//! GGUF keys as a [`Config`]. Where a file is silent, this assumes what llama.cpp does.

use super::{FILE, FromValue, Metadata, Value};
use crate::{
    Activation, Config, Error, Family, Layer, Result, Rope, RopeScaling,
    config::{MAX_HEAD_DIM, layer_count},
    error::Quoted,
    table::Tensors,
};

const ARCHITECTURES: [(&str, Family); 3] =
    [("llama", Family::Llama), ("gemma3", Family::Gemma3), ("lfm2", Family::Lfm2)];

/// Settings that are not implemented, each with the value at which it does nothing.
const UNIMPLEMENTED: [(&str, f32); 9] = [
    ("expert_count", 0.0),
    ("attn_logit_softcapping", 0.0),
    ("attention.max_alibi_bias", 0.0),
    ("attention.clamp_kqv", 0.0),
    ("attention.scale", 0.0),
    ("rope.scaling.attn_factor", 1.0),
    ("embedding_scale", 1.0),
    ("residual_scale", 1.0),
    ("logit_scale", 1.0),
];

/// The keys of a file's architecture, without their prefix.
pub(super) struct Keys<'a> {
    metadata: &'a Metadata,
    architecture: &'a str,
    family: Family,
}

impl<'a> Keys<'a> {
    /// Refuses what the metadata alone shows to be unusable.
    pub fn new(metadata: &'a Metadata) -> Result<Self> {
        if let Some(kind @ ("adapter" | "mmproj" | "imatrix")) = metadata.get("general.type")? {
            return Err(Error::unsupported(format!("a GGUF file of the type {kind:?}"), "give the model's own file"));
        }
        let architecture = metadata.require("general.architecture")?;
        let keys = Self { metadata, architecture, family: Family::find(architecture, &ARCHITECTURES)? };

        for (key, neutral) in UNIMPLEMENTED {
            keys.refuse_unless(key, neutral)?;
        }
        keys.refuse_unless("attention.causal", true)?;
        if keys.family != Family::Gemma3 {
            keys.refuse_unless("attention.sliding_window", 0_u64)?;
            keys.refuse_unless("final_logit_softcapping", 0.0)?;
        }
        Ok(keys)
    }

    /// Takes `rope_freqs.weight`, which is a setting, out of `tensors`.
    pub async fn config(&self, tensors: &mut Tensors) -> Result<Config> {
        let family = self.family;
        let count = layer_count(FILE, self.require("block_count")?)?;
        let hidden: usize = self.require("embedding_length")?;
        let heads = self.shared("attention.head_count", None)?;
        let width_per_head = hidden.checked_div(heads).unwrap_or(0);
        let head_dim = self.get("attention.key_length")?.unwrap_or(width_per_head);
        for key in ["attention.value_length", "rope.dimension_count", "rope.dimension_count_swa"] {
            self.refuse_unless(key, head_dim)?;
        }

        let rope = self.rope(tensors, head_dim).await?;
        let layers = match family {
            Family::Llama => vec![Layer::Attention { window: None, rope }; count],
            Family::Gemma3 => self.gemma3_layers(count, rope)?,
            Family::Lfm2 => self.lfm2_layers(count, rope)?,
        };
        // Gemma 3 27B, which only its depth gives away, does not scale scores by its head size.
        let score_width = if family == Family::Gemma3 && count == 62 { width_per_head } else { head_dim };
        let embedding = tensors.get("token_embd.weight").ok_or_else(|| {
            Error::unsupported("a GGUF file with no token_embd.weight", "give one that has the model's weights")
        })?;

        Config {
            family,
            vocab: embedding.shape.first().copied().unwrap_or(0),
            hidden,
            intermediate: self.shared("feed_forward_length", None)?,
            layers,
            heads,
            kv_heads: self.shared("attention.head_count_kv", Some(heads))?,
            head_dim,
            attention_scale: (score_width as f64).powf(-0.5) as f32,
            context: self.require("context_length")?,
            activation: if family == Family::Gemma3 { Activation::GeluTanh } else { Activation::Silu },
            norm_eps: self.require("attention.layer_norm_rms_epsilon")?,
            norm_offset: 0.0,
            rope_interleaved: family == Family::Llama,
            tied_head: !tensors.contains_key("output.weight"),
            attention_bias: family != Family::Lfm2 && tensors.contains_key("blk.0.attn_q.bias"),
            mlp_bias: family == Family::Llama && tensors.contains_key("blk.0.ffn_up.bias"),
            conv_bias: tensors.keys().any(|name| name.ends_with(".shortconv.conv.bias")),
            logit_cap: self.get("final_logit_softcapping")?.filter(|&cap| cap != 0.0),
        }
        .checked(FILE)
    }

    async fn rope(&self, tensors: &mut Tensors, head_dim: usize) -> Result<Rope> {
        let factor = match self.get("rope.scaling.type")?.unwrap_or("linear") {
            "none" => None,
            "linear" => self.get::<f32>("rope.scaling.factor")?.or(self.get("rope.scale_linear")?),
            other => return Err(Error::unimplemented(format!("the RoPE type {}", Quoted(other)))),
        };
        let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
        let scaling = match tensors.remove("rope_freqs.weight") {
            None => RopeScaling::Linear(factor),
            Some(divisors) if divisors.shape == [head_dim / 2] && head_dim <= MAX_HEAD_DIM => {
                let divisors = divisors.to_f32().await.map_err(Error::io(FILE))?;
                RopeScaling::Divisors(divisors.iter().map(|divisor| divisor * factor).collect())
            }
            Some(divisors) => {
                let problem = format!("rope_freqs.weight is {:?} for heads of size {head_dim}", divisors.shape);
                return Err(Error::invalid(FILE, problem));
            }
        };
        Ok(Rope { theta: self.get("rope.freq_base")?.unwrap_or(10_000.0), scaling })
    }

    /// The pattern is a flag for each sliding layer, or the period at which a global layer comes.
    fn gemma3_layers(&self, count: usize, global: Rope) -> Result<Vec<Layer>> {
        const PATTERN: &str = "attention.sliding_window_pattern";
        let slides: Vec<bool> = if self.is_array(PATTERN) {
            self.per_layer(PATTERN, count)?
        } else {
            let period = self.get(PATTERN)?.unwrap_or(6);
            (1..=count).map(|layer| !layer.is_multiple_of(period)).collect()
        };
        let window = self.get("attention.sliding_window")?.filter(|&window: &usize| window > 0);
        let local =
            Rope { theta: self.get("rope.freq_base_swa")?.unwrap_or(10_000.0), scaling: RopeScaling::Linear(1.0) };
        let layer = |slides| match window {
            Some(_) if slides => Layer::Attention { window, rope: local.clone() },
            _ => Layer::Attention { window: None, rope: global.clone() },
        };
        Ok(slides.into_iter().map(layer).collect())
    }

    /// A layer with no key-value heads is a convolution.
    fn lfm2_layers(&self, count: usize, rope: Rope) -> Result<Vec<Layer>> {
        let width = self.require("shortconv.l_cache")?;
        let layer = |kv_heads: usize| match kv_heads {
            0 => Layer::Conv { width },
            _ => Layer::Attention { window: None, rope: rope.clone() },
        };
        Ok(self.per_layer("attention.head_count_kv", count)?.into_iter().map(layer).collect())
    }

    /// A size that may be given per layer, and must be the same in all layers that have it.
    fn shared(&self, key: &str, default: Option<usize>) -> Result<usize> {
        if !self.is_array(key) {
            return self.get(key)?.or(default).map_or_else(|| self.require(key), Ok);
        }
        let mut sizes: Vec<usize> = self.require(key)?;
        sizes.retain(|&size| size > 0);
        sizes.dedup();
        match sizes[..] {
            [] => Ok(default.unwrap_or(0)),
            [size] => Ok(size),
            _ => Err(Error::unimplemented(format!("a {} that varies by layer", self.name(key)))),
        }
    }

    fn per_layer<T: FromValue<'a> + Clone>(&self, key: &str, count: usize) -> Result<Vec<T>> {
        let values = if self.is_array(key) { self.require(key)? } else { vec![self.require(key)?; count] };
        if values.len() != count {
            let problem = format!("{} has {} entries for {count} layers", self.name(key), values.len());
            return Err(Error::invalid(FILE, problem));
        }
        Ok(values)
    }

    fn refuse_unless<T: FromValue<'a> + PartialEq + std::fmt::Display>(&self, key: &str, neutral: T) -> Result<()> {
        match self.get::<T>(key)? {
            Some(value) if value != neutral => Err(Error::unimplemented(format!("{} = {value}", self.name(key)))),
            _ => Ok(()),
        }
    }

    fn is_array(&self, key: &str) -> bool {
        matches!(self.metadata.value(&self.name(key)), Some(Value::Array(_)))
    }

    fn get<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>> {
        self.metadata.get(&self.name(key))
    }

    fn require<T: FromValue<'a>>(&self, key: &str) -> Result<T> {
        self.metadata.require(&self.name(key))
    }

    fn name(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }
}
