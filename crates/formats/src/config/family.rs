//! The kinds of model.

use std::fmt;

use crate::{Error, Result, error::Quoted};

/// A kind of model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Family {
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
    Qwen35,
    Qwen35Moe,
    SmolLm3,
}

impl Family {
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
        f.pad(match self {
            Self::DeepSeekV2 => "deepseek_v2",
            Self::DeepSeekV3 => "deepseek_v3",
            Self::Gemma => "gemma",
            Self::Gemma2 => "gemma2",
            Self::Gemma3 => "gemma3",
            Self::Gpt2 => "gpt2",
            Self::GptOss => "gpt_oss",
            Self::Lfm2 => "lfm2",
            Self::Llama => "llama",
            Self::Mamba => "mamba",
            Self::Mistral => "mistral",
            Self::Mixtral => "mixtral",
            Self::Phi3 => "phi3",
            Self::Qwen2 => "qwen2",
            Self::Qwen3 => "qwen3",
            Self::Qwen3Moe => "qwen3_moe",
            Self::Qwen35 => "qwen3_5",
            Self::Qwen35Moe => "qwen3_5_moe",
            Self::SmolLm3 => "smollm3",
        })
    }
}
