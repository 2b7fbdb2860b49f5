//! What a tensor is for, as its name and shape show.
//!
//! A caller's family has the names of its file, so GGUF's are known too.

use crate::Tensor;

/// A matrix with fewer weights than this saves nothing worth an error.
const FEWEST_WEIGHTS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// It is in no product: a norm, a bias, a convolution's kernel or a rate of decay.
    Vector,
    /// A matrix that is small, or whose errors grow: it picks experts, or steers a recurrent state.
    Delicate,
    Embedding,
    Head,
    /// It makes attention's values, alone or with the queries and keys.
    Values,
    /// The last matrix of an MLP.
    Down,
    Matrix,
}

impl Role {
    pub fn of(name: &str, tensor: &Tensor) -> Self {
        let mut words = name.rsplit('.').filter(|&word| word != "weight" && !is_number(word));
        let (module, parent) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        match module {
            _ if tensor.shape.len() < 2 || module.ends_with("bias") || module.contains("norm") => Self::Vector,
            "conv" | "conv1d" | "ssm_conv1d" | "A" | "A_log" | "ssm_a" => Self::Vector,
            "gate" | "router" | "shared_expert_gate" | "ffn_gate_inp" | "wpe" | "position_embd" => Self::Delicate,
            "in_proj_a" | "in_proj_b" | "x_proj" | "dt_proj" => Self::Delicate,
            "position_embeddings" | "token_type_embeddings" | "readout" => Self::Delicate,
            _ if tensor.shape.iter().product::<usize>() < FEWEST_WEIGHTS => Self::Delicate,
            "embed_tokens" | "wte" | "embeddings" | "word_embeddings" | "token_embd" => Self::Embedding,
            "lm_head" | "output" => Self::Head,
            "v_proj" | "qkv_proj" | "in_proj_qkv" | "c_attn" | "value" | "attn_v" | "attn_qkv" => Self::Values,
            "down_proj" | "w2" | "ffn_down" | "ffn_down_exps" => Self::Down,
            "c_proj" if parent == "mlp" => Self::Down,
            _ => Self::Matrix,
        }
    }
}

/// The first number in a name.
pub(super) fn layer(name: &str) -> Option<usize> {
    name.split('.').find_map(|word| word.parse().ok())
}

/// The name that all the experts or heads of a layer's stack share: theirs, without any number but the layer's.
pub(super) fn stack(name: &str) -> String {
    let mut is_in_layer = false;
    let words = name.split('.').filter(|word| !is_number(word) || !std::mem::replace(&mut is_in_layer, true));
    words.collect::<Vec<_>>().join(".")
}

/// Whether the words of `module` occur side by side in `name`. The word `*` stands for any.
pub(super) fn is_within(name: &str, module: &str) -> bool {
    let (name, module): (Vec<_>, Vec<_>) = (name.split('.').collect(), module.split('.').collect());
    name.windows(module.len()).any(|run| run.iter().zip(&module).all(|(word, wanted)| word == wanted || *wanted == "*"))
}

fn is_number(word: &str) -> bool {
    word.parse::<usize>().is_ok()
}
