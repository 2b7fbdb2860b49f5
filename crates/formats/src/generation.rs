//! What a model asks of the sampler, and where its replies end.

/// What a model's files say about generating with it. A sampling value is `None` where they are silent.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Generation {
    /// Every end token declared by id, without repeats. The tokenizer's files may name more.
    pub end_tokens: Vec<u32>,
    pub pad_token: Option<u32>,
    /// 0 if the model asks for greedy decoding.
    pub temperature: Option<f32>,
    /// 0 for no limit.
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
}

impl Generation {
    /// Drops repeats, and ids that no row of the logits has: configs hold stale ones, and -1 for "none".
    pub(crate) fn declare_tokens(&mut self, end: impl IntoIterator<Item = i64>, pad: Option<i64>, vocab: usize) {
        let token = |id: i64| u32::try_from(id).ok().filter(|&id| (id as usize) < vocab);
        let mut seen = std::collections::BTreeSet::new();
        self.end_tokens = end.into_iter().filter_map(token).filter(|&id| seen.insert(id)).collect();
        self.pad_token = pad.and_then(token);
    }
}
