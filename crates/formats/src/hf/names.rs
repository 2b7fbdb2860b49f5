//! Which of a folder's tensors belong to the language model, and one spelling for their names.

use crate::{Config, Family};

/// How the names of parameters end. The rest is metadata, or a buffer that transformers would compute anew.
const ENDINGS: [&str; 9] = [".weight", "bias", "_proj", "_blocks", "_scales", "_scale_inv", ".A_log", ".D", ".sinks"];

/// The modules for pictures and sound, and the one that drafts further tokens.
const OTHER_MODULES: [&str; 6] =
    ["vision_tower", "visual", "audio_tower", "multi_modal_projector", "mm_projector", "mtp"];

/// Other spellings: of multimodal models, of Kimi K2.5 as transformers saves it, and of the first Mamba checkpoints.
const PREFIXES: [(&str, &str); 3] = [
    ("model.language_model.", "model."),
    ("model.blocks.", "model.layers."),
    ("backbone.embedding.", "backbone.embeddings."),
];

/// Parts of names as Mixtral spells them, and as the other families do.
pub(crate) const MIXTRAL: [(&str, &str); 4] =
    [(".block_sparse_moe.", ".mlp."), (".w1.", ".gate_proj."), (".w3.", ".up_proj."), (".w2.", ".down_proj.")];

/// The name of a tensor in a model for text alone, or `None` if no such model uses it.
pub(crate) fn of_text_model(stored: &str) -> Option<String> {
    let is_parameter = ENDINGS.iter().any(|ending| stored.ends_with(ending));
    if !is_parameter || stored.split('.').any(|module| OTHER_MODULES.contains(&module)) {
        return None;
    }
    let name = stored.strip_prefix("language_model.").unwrap_or(stored);
    Some(PREFIXES.iter().find_map(|(old, new)| Some([new, name.strip_prefix(old)?].concat())).unwrap_or(name.into()))
}

/// The name that the engine has for a tensor, or `None` if this model does not use it.
pub(crate) fn canonical(stored: &str, config: &Config) -> Option<String> {
    if config.family == Family::Bert {
        return super::bert::canonical(stored, config);
    }
    let name = prefixed(of_text_model(stored)?);
    match config.family {
        // GPT-2's causal masks are called biases, and its first checkpoints have no head, and so no prefix.
        Family::Gpt2 if name.ends_with(".attn.bias") || name.ends_with(".masked_bias") => None,
        Family::Gpt2 if !name.starts_with("transformer.") && !name.starts_with("lm_head.") => {
            Some(format!("transformer.{name}"))
        }
        Family::Mixtral => Some(MIXTRAL.iter().fold(name, |name, (old, new)| name.replacen(old, new, 1))),
        // DeepSeek keeps its drafting module as one more layer.
        _ if layer_of(&name).is_some_and(|layer| layer >= config.layers.len()) => None,
        _ => Some(name),
    }
}

/// A model that was saved without its head lacks the prefix.
pub(crate) fn prefixed(mut name: String) -> String {
    if ["layers.", "embed_tokens.", "norm.", "embedding_norm."].iter().any(|start| name.starts_with(start)) {
        name.insert_str(0, "model.");
    }
    name
}

fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("model.layers.")?.split('.').next()?.parse().ok()
}

pub(crate) fn embedding(family: Family) -> &'static str {
    match family {
        Family::Bert => "embeddings.word_embeddings.weight",
        Family::Gpt2 => "transformer.wte.weight",
        Family::Mamba => "backbone.embeddings.weight",
        _ => "model.embed_tokens.weight",
    }
}
