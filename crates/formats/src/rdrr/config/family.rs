//! Doppler's manifests name no family. It follows from the parts that the model has.

use super::Settings;
use crate::{Error, Family, Result, hf::Json};

const HEAD_NORMS: &[&str] = &["q_norm.weight", "k_norm.weight"];

impl Settings<'_> {
    pub(super) fn family(&self) -> Result<Family> {
        use Family::*;
        if self.is_ours() {
            return Family::named(&self.own.require::<String>("family")?);
        }
        self.check_gate()?;
        let has = |endings: &[&str]| self.tensors.has(endings);
        let (head_norms, sandwich, experts) = (has(HEAD_NORMS), self.is_sandwich()?, self.experts.is_some());
        agree(&self.attention, "queryKeyNorm", head_norms)?;
        let scaled = self.output.require::<bool>("scaleEmbeddings")? || self.scales_by_root()?;
        let conv = has(&["conv.conv.weight"]);
        let delta_net = has(&["dt_bias", "ssm_dt.bias"]) || self.attention.flag("attentionOutputGate")?;
        let sinks = has(&["self_attn.sinks", "attn_sinks.weight"]);
        let fused = has(&["qkv_proj.weight"]) || has(&["attn_qkv.weight"]) && !delta_net;

        let parts = [
            ("convolutions", conv),
            ("delta nets or gated attention", delta_net),
            ("attention sinks", sinks),
            ("a fused QKV", fused),
            ("sandwich norms", sandwich),
            ("scaleEmbeddings", scaled),
            ("queryKeyNorm", head_norms),
            ("experts", experts),
        ];
        Ok(match parts.map(|(_, is_there)| u8::from(is_there)) {
            [1, 0, 0, 0, 0, 0, 1, 0] => Lfm2,
            [0, 1, 0, 0, 0, 0, 1, 0] => Qwen35,
            [0, 1, 0, 0, 0, 0, 1, 1] => Qwen35Moe,
            [0, 0, 1, 0, 0, 0, 0, 1] => GptOss,
            [0, 0, 0, 1, 0, 0, 0, 0] => Phi3,
            [0, 0, 0, 0, 1, 1, 1, 0] => Gemma3,
            [0, 0, 0, 0, 1, 1, 0, 0] => Gemma2,
            [0, 0, 0, 0, 0, 1, 0, 0] => Gemma,
            [0, 0, 0, 0, 0, 0, 1, 0] => Qwen3,
            [0, 0, 0, 0, 0, 0, 1, 1] => Qwen3Moe,
            [0, 0, 0, 0, 0, 0, 0, 1] => Mixtral,
            [0, 0, 0, 0, 0, 0, 0, 0] if has(super::BIASES[0].1) && !has(super::BIASES[1].1) => Qwen2,
            [0, 0, 0, 0, 0, 0, 0, 0] if self.attention.value("slidingWindow").is_some() => Mistral,
            [0, 0, 0, 0, 0, 0, 0, 0] => Llama,
            _ => {
                let there: Vec<_> = parts.into_iter().filter_map(|(name, is_there)| is_there.then_some(name)).collect();
                let what = format!("a model with exactly these parts ({})", there.join(", "));
                return Err(Error::unsupported(what, "no family has them, so check `inference` in manifest.json"));
            }
        })
    }

    /// `postAttentionNorm` says only that there is a tensor of that name, as Llama has.
    fn is_sandwich(&self) -> Result<bool> {
        let Self { norms, tensors, .. } = self;
        if tensors.is_from_gguf {
            return Ok(tensors.has(&["post_ffw_norm.weight"]));
        }
        let is_stored = tensors.by_name.values().any(|entry| entry.name.ends_with("post_attention_layernorm.weight"));
        agree(norms, "postAttentionNorm", is_stored)?;
        let before = agree(norms, "preFeedforwardNorm", tensors.has(&["pre_feedforward_layernorm.weight"]))?;
        Ok(before | agree(norms, "postFeedforwardNorm", tensors.has(&["post_feedforward_layernorm.weight"]))?)
    }

    /// Whether `embeddingScale` spells out what Gemma does. No family has another.
    fn scales_by_root(&self) -> Result<bool> {
        let root = self.sizes.require::<f64>("hiddenSize")?.sqrt();
        match self.output.get::<f64>("embeddingScale")? {
            None | Some(1.0) => Ok(false),
            Some(scale) if (scale / root - 1.0).abs() < 1e-6 => Ok(true),
            Some(scale) => Err(Error::unimplemented(format!("the embeddingScale {scale}"))),
        }
    }

    /// Doppler 0.1.9 gives Qwen 2 and 3 the settings of Qwen 3.5. Only the gate shows in a shape.
    fn check_gate(&self) -> Result<()> {
        let Some(queries) = self.tensors.find(&["self_attn.q_proj.weight", "attn_q.weight"]) else { return Ok(()) };
        let plain = self.sizes.require::<usize>("numAttentionHeads")?.checked_mul(self.sizes.require("headDim")?);
        if self.attention.flag("attentionOutputGate")? && plain == Some(queries.shape[0]) {
            return Err(self.attention.invalid(
                "it says attentionOutputGate, and q_proj has no rows for a gate (Doppler 0.1.9 gives Qwen 2 and 3 the \
                 settings of Qwen 3.5)"
                    .into(),
            ));
        }
        Ok(())
    }
}

/// A flag must say whether its tensors are there.
fn agree(section: &Json, flag: &str, is_there: bool) -> Result<bool> {
    if section.require::<bool>(flag)? == is_there {
        return Ok(is_there);
    }
    let problem = if is_there { "false, and its tensors are there" } else { "true, and its tensors are not there" };
    Err(section.invalid(format!("{flag} is {problem}")))
}
