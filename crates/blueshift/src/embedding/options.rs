//! What a caller may choose. All else is as the model's files say.

use super::Pooling;

/// How texts are embedded.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EmbedOptions {
    pub(super) pooling: Option<Pooling>,
    pub(super) prompt: Option<Prefix>,
    pub(super) dimensions: Option<usize>,
    pub(super) normalize: Option<bool>,
    pub(super) truncate: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Prefix {
    Named(String),
    Given(String),
}

impl EmbedOptions {
    /// The model's own settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the place of the model's own [pooling](crate::ModelInfo::pooling).
    pub fn pooling(self, pooling: Pooling) -> Self {
        Self { pooling: Some(pooling), ..self }
    }

    /// Puts one of the model's [prompts](crate::ModelInfo::prompts) before each text, such as `query` or `document`.
    pub fn prompt_name(self, name: impl Into<String>) -> Self {
        Self { prompt: Some(Prefix::Named(name.into())), ..self }
    }

    /// Puts this before each text instead. An empty one turns the model's default prompt off.
    pub fn prompt(self, text: impl Into<String>) -> Self {
        Self { prompt: Some(Prefix::Given(text.into())), ..self }
    }

    /// Keeps the first so many values, before any normalising. Only a model that was trained for it keeps its quality.
    pub fn dimensions(self, dimensions: usize) -> Self {
        Self { dimensions: Some(dimensions), ..self }
    }

    /// Whether each vector is scaled to length 1.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize: Some(normalize), ..self }
    }

    /// Cuts the end off a text that is longer than the [context](crate::Model::context), which is otherwise an error.
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate, ..self }
    }
}

/// How texts are reranked.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RerankOptions {
    pub(super) truncate: bool,
}

impl RerankOptions {
    /// The model's own settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shortens the longer of query and text until both fit the [context](crate::Model::context), where a pair that is
    /// too long is otherwise an error.
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate }
    }
}
