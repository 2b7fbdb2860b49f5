//! The names of a model's intermediate values, as presets and layer plans spell them.

use std::{fmt, str::FromStr};

use crate::fault::one_of;

macro_rules! stages {
    ($($category:ident { $($(#[$doc:meta])+ $stage:ident = $name:literal,)+ })+) => {
        /// A place in a model at which a value can be read. It displays and parses as Doppler's name, such as `attn_out`.
        ///
        /// Each is a vector for each token, with the heads of attention side by side.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Stage {
            $($($(#[$doc])+ $stage,)+)+
        }

        impl Stage {
            /// All of them, in the order in which a token meets them.
            pub const ALL: &[Self] = &[$($(Self::$stage,)+)+];

            /// Such as `attn_out`.
            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$stage => $name,)+)+
                }
            }

            /// The trace that shows it.
            pub fn category(self) -> TraceCategory {
                match self {
                    $($(Self::$stage)|+ => TraceCategory::$category,)+
                }
            }
        }
    };
}

stages! {
    Embed {
        /// What the first layer gets: the embedding, scaled.
        EmbedOut = "embed_out",
    }
    Attn {
        /// A layer's input.
        AttnInput = "attn_input",
        /// The input after its norm.
        PostInputNorm = "post_input_norm",
        /// The same, under another name.
        AttnNormed = "attn_normed",
        /// The queries.
        QProj = "q_proj",
        /// The keys.
        KProj = "k_proj",
        /// The values.
        VProj = "v_proj",
        /// The queries, normed and rotated.
        QRope = "q_rope",
        /// The keys, normed and rotated.
        KRope = "k_rope",
        /// For each head, the weight of each token so far, after the softmax.
        AttnScores = "attn_scores",
        /// The weighted values, before any gate.
        AttnOut = "attn_out",
        /// A delta net's queries, keys and values, before their convolution.
        LinearQkvProj = "linear_qkv_proj",
        /// Its gate.
        LinearZProj = "linear_z_proj",
        /// What it forgets by.
        LinearAProj = "linear_a_proj",
        /// What it learns by.
        LinearBProj = "linear_b_proj",
        /// Its result, normed and gated.
        LinearCoreOut = "linear_core_out",
        /// The result of the block that mixes tokens, whatever its kind.
        OProj = "o_proj",
        /// The residual stream after that block.
        PostAttn = "post_attn",
    }
    Ffn {
        /// The MLP's input, after its norm.
        FfnNormed = "ffn_normed",
        /// The same, under another name.
        FfnIn = "ffn_in",
        /// The numbers of the experts that a token picks, best first, and then their weights.
        MoeRoute = "moe_route",
        /// The gate of a dense MLP or a shared expert, before the activation.
        FfnGate = "ffn_gate",
        /// What that gate multiplies.
        FfnUp = "ffn_up",
        /// Their product, after the activation.
        FfnAct = "ffn_act",
        /// The result of the MLP or the experts.
        FfnOut = "ffn_out",
        /// A layer's result.
        LayerOut = "layer_out",
    }
    Logits {
        /// The last layer's result.
        PreFinalNorm = "pre_final_norm",
        /// The head's input.
        FinalNorm = "final_norm",
        /// The head's result.
        Logits = "logits",
        /// The logits after any soft cap, and before any sampling rule.
        LogitsFinal = "logits_final",
    }
}

impl Stage {
    /// Of two names for one value, the one that a graph has.
    #[doc(hidden)]
    pub fn canonical(self) -> Self {
        match self {
            Self::AttnNormed => Self::PostInputNorm,
            Self::FfnNormed => Self::FfnIn,
            other => other,
        }
    }
}

/// Something that a trace can show. It displays and parses as its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TraceCategory {
    /// The model, and where its parts are.
    Loader,
    /// Each kernel that runs, and why.
    Kernels,
    /// The stages after the last layer.
    Logits,
    /// The embedding.
    Embed,
    /// The stages of the blocks that mix tokens.
    Attn,
    /// The stages of MLPs and experts.
    Ffn,
    /// The pages that a request holds.
    Kv,
    /// Each token that is drawn.
    Sample,
    /// The memory that the model holds.
    Buffers,
    /// The time of each step.
    Perf,
    /// Doppler's, for a kind of model that does not run here. It shows nothing.
    Energy,
}

impl TraceCategory {
    /// All of them.
    pub const ALL: &[Self] = {
        use TraceCategory::*;
        &[Loader, Kernels, Logits, Embed, Attn, Ffn, Kv, Sample, Buffers, Perf, Energy]
    };

    /// Such as `attn`.
    pub fn name(self) -> &'static str {
        ["loader", "kernels", "logits", "embed", "attn", "ffn", "kv", "sample", "buffers", "perf", "energy"]
            [self as usize]
    }
}

/// A name that stands for nothing. It displays with the nearest one that does.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnknownName(String);

macro_rules! named {
    ($($kind:ty: $what:literal),+) => {$(
        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $kind {
            type Err = UnknownName;

            fn from_str(name: &str) -> Result<Self, UnknownName> {
                let names = Vec::from_iter(Self::ALL.iter().map(|known| known.name()));
                one_of($what, name, &names).map(|index| Self::ALL[index]).map_err(UnknownName)
            }
        }
    )+};
}

named!(Stage: "stage", TraceCategory: "trace category");
