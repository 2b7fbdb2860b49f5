//! How a model that is not made to generate turns a text into a vector or a score.
//!
//! Neither GGUF nor RDRR has a place for all of it, so both hold it as one JSON object under our own key.

use std::{fmt, str::FromStr};

use serde_json::{Map, Value};

use crate::{Error, Quoted, Result, hf::Json};

/// What comes before and after the layers of an embedding model or a reranker.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Embedder {
    /// How the hidden states become one vector.
    pub pooling: Pooling,
    /// Whether pooling leaves out the prompt, and the start token before it.
    pub skips_prompt: bool,
    /// The layers that the vector then passes.
    pub dense: Vec<Dense>,
    /// How many of its values are kept, if not all.
    pub dimensions: Option<usize>,
    /// Whether it is scaled to length 1 at the end.
    pub normalized: bool,
    /// Whether the model reads a query with a text, and its vector is their score.
    pub scores: bool,
    /// What may go before a text, each with its name.
    pub prompts: Vec<(String, String)>,
    /// The name of the one that does, unless the caller chooses.
    pub default_prompt: Option<String>,
    /// The most tokens in a text, where the files say so apart from the context.
    pub max_tokens: Option<usize>,
    /// Whether a text loses its capitals before the tokenizer sees it.
    pub lowercase: bool,
}

/// How the hidden states of several tokens become one embedding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The last token's.
    #[default]
    Last,
    /// The mean of all.
    Mean,
    /// The first token's, which is BERT's `[CLS]`.
    Cls,
    /// The largest value in each column.
    Max,
    /// A mean in which the `n`th token counts `n` times.
    WeightedMean,
}

/// A layer after pooling. Its tensors are `weight` and `bias`, under [`Dense::module`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dense {
    /// Whether it has a bias.
    pub biased: bool,
    /// What its result passes.
    pub squash: Squash,
}

/// The non-linearity of a [`Dense`] layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Squash {
    #[default]
    Identity,
    Relu,
    Sigmoid,
    Tanh,
}

/// Files store these, so none may change.
const POOLINGS: [(&str, Pooling); 5] = [
    ("mean", Pooling::Mean),
    ("last", Pooling::Last),
    ("cls", Pooling::Cls),
    ("max", Pooling::Max),
    ("weighted_mean", Pooling::WeightedMean),
];
const SQUASHES: [(&str, Squash); 4] =
    [("identity", Squash::Identity), ("relu", Squash::Relu), ("sigmoid", Squash::Sigmoid), ("tanh", Squash::Tanh)];

impl Embedder {
    /// BERT's vectors for the first and the second text of a pair, `[types, hidden]`.
    pub const TOKEN_TYPES: &str = "embeddings.token_type_embeddings.weight";

    pub(crate) fn pooled(pooling: Pooling) -> Self {
        Self { pooling, ..Self::default() }
    }

    /// BERT's head for a whole sequence, with one label.
    pub(crate) fn classifier(squash: Squash) -> Self {
        let dense = [Squash::Tanh, squash].map(|squash| Dense { biased: true, squash }).into();
        Self { dense, scores: true, ..Self::pooled(Pooling::Cls) }
    }

    pub(crate) fn to_json(&self) -> Value {
        let dense = |key: &str, value: fn(&Dense) -> Value| (key.into(), self.dense.iter().map(value).collect());
        let prompts = self.prompts.iter().map(|(name, text)| (name.clone(), text.as_str().into()));
        Value::Object(Map::from_iter([
            ("pooling".into(), self.pooling.to_string().into()),
            ("skipsPrompt".into(), self.skips_prompt.into()),
            dense("denseBiases", |dense| dense.biased.into()),
            dense("denseActivations", |dense| dense.squash.name().into()),
            ("dimensions".into(), self.dimensions.into()),
            ("normalize".into(), self.normalized.into()),
            ("scores".into(), self.scores.into()),
            ("prompts".into(), Value::Object(prompts.collect())),
            ("defaultPrompt".into(), self.default_prompt.as_deref().into()),
            ("maxTokens".into(), self.max_tokens.into()),
            ("lowercase".into(), self.lowercase.into()),
        ]))
    }

    pub(crate) fn from_json(json: &Json) -> Result<Self> {
        let (biases, squashes): (Vec<Value>, Vec<String>) =
            (json.require("denseBiases")?, json.require("denseActivations")?);
        let dense =
            |(name, biased): (&String, Value)| Ok(Dense { biased: biased == true, squash: Squash::named(name)? });
        Ok(Self {
            pooling: json.require::<String>("pooling")?.parse().map_err(|problem| json.invalid(problem))?,
            skips_prompt: json.flag("skipsPrompt")?,
            dense: squashes.iter().zip(biases).map(dense).collect::<Result<_>>()?,
            dimensions: json.get("dimensions")?,
            normalized: json.flag("normalize")?,
            scores: json.flag("scores")?,
            prompts: prompts(json)?,
            default_prompt: json.get("defaultPrompt")?,
            max_tokens: json.get("maxTokens")?,
            lowercase: json.flag("lowercase")?,
        })
    }
}

/// The object `prompts`, in which null stands for no text.
pub(crate) fn prompts(json: &Json) -> Result<Vec<(String, String)>> {
    let all = json.section("prompts")?;
    all.fields.keys().map(|name| Ok((name.clone(), all.or(name, String::new())?))).collect()
}

impl Dense {
    /// The name of the module with this number.
    pub fn module(index: usize) -> String {
        format!("readout.{index}")
    }
}

impl Squash {
    /// Also by the path of its class in PyTorch.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let last = name.rsplit('.').next().unwrap_or_default();
        let known = SQUASHES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(last));
        known.map(|(_, squash)| squash).ok_or_else(|| Error::unimplemented(format!("the activation {}", Quoted(name))))
    }

    pub(crate) fn name(self) -> &'static str {
        SQUASHES.into_iter().find(|&(_, known)| known == self).expect("each has a name").0
    }
}

impl FromStr for Pooling {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = POOLINGS.into_iter().find(|&(known, _)| known == name).map(|(_, pooling)| pooling);
        known
            .ok_or_else(|| format!("the pooling {} is not one of {}", Quoted(name), POOLINGS.map(|it| it.0).join(", ")))
    }
}

impl fmt::Display for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(POOLINGS.iter().find(|(_, known)| known == self).expect("each has a name").0)
    }
}
