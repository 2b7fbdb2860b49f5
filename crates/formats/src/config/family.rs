//! The kinds of model.

use std::fmt;

use crate::{Error, Result, error::Quoted};

/// A kind of model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Family {
    Bert,
    DeepSeekV2,
    DeepSeekV3,
    Gemma,
    Gemma2,
    Gemma3,
    Gpt2,
    GptOss,
    Lfm2,
    #[default]
    Llama,
    Mamba,
    Mistral,
    Mixtral,
    Phi3,
    Qwen2,
    Qwen3,
    Qwen3Moe,
    Qwen3Vl,
    Qwen3VlMoe,
    Qwen35,
    Qwen35Moe,
    SmolLm3,
}

/// RDRR manifests store these, so none may change.
const NAMES: &[(&str, Family)] = &[
    ("bert", Family::Bert),
    ("deepseek_v2", Family::DeepSeekV2),
    ("deepseek_v3", Family::DeepSeekV3),
    ("gemma", Family::Gemma),
    ("gemma2", Family::Gemma2),
    ("gemma3", Family::Gemma3),
    ("gpt2", Family::Gpt2),
    ("gpt_oss", Family::GptOss),
    ("lfm2", Family::Lfm2),
    ("llama", Family::Llama),
    ("mamba", Family::Mamba),
    ("mistral", Family::Mistral),
    ("mixtral", Family::Mixtral),
    ("phi3", Family::Phi3),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("qwen3_moe", Family::Qwen3Moe),
    ("qwen3_vl", Family::Qwen3Vl),
    ("qwen3_vl_moe", Family::Qwen3VlMoe),
    ("qwen3_5", Family::Qwen35),
    ("qwen3_5_moe", Family::Qwen35Moe),
    ("smollm3", Family::SmolLm3),
];

impl Family {
    /// The family that displays as `name`.
    pub(crate) fn named(name: &str) -> Result<Self> {
        Self::find(name, NAMES)
    }

    /// Looks `name` up among the names that a format has for the families.
    pub(crate) fn find(name: &str, known: &[(&str, Self)]) -> Result<Self> {
        known.iter().find(|(known, _)| *known == name).map(|&(_, family)| family).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(|&(name, _)| name).collect();
            Error::unsupported(format!("the architecture {}", Quoted(name)), format!("use one of {}", names.join(", ")))
        })
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.iter().find(|(_, family)| family == self).expect("every family has a name").0)
    }
}
