//! Embeddings and reranking: texts become tokens, tokens become hidden states, and those are pooled into one vector.

mod options;
mod pool;
mod readout;
mod steps;
mod tokens;

use std::{
    fmt,
    sync::{Arc, atomic::AtomicBool},
};

pub use blueshift_formats::Pooling;
pub use options::{EmbedOptions, RerankOptions};
pub(crate) use pool::Pool;
pub(crate) use readout::{Readout, StoredReadout};
pub(crate) use steps::{Encoding, STEP_ROWS};
pub use tokens::Input;
use tokens::Tokens;

use crate::{Error, ErrorKind, Model, Result};

/// What a model was made for. It displays as one lower-case word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Purpose {
    /// It writes text. It can embed too.
    Generation,
    /// It turns a text into a vector, and does nothing else.
    Embedding,
    /// It scores how well a text answers a query, and does nothing else.
    Reranking,
}

/// A text as a vector.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embedding {
    /// The values.
    pub vector: Vec<f32>,
    /// What the model has read: the text with its prompt and its special tokens, after any truncation.
    pub token_ids: Vec<u32>,
    /// How it was pooled.
    pub pooling: Pooling,
}

/// How well a text answers a query.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Relevance {
    /// Higher is better. Whether it is a logit or lies between 0 and 1 is up to the model's files.
    pub score: f32,
    /// The tokens that the model has read, of both together.
    pub tokens: usize,
}

/// The calls that block.
#[cfg(feature = "native")]
impl Model {
    /// The vector of a text.
    ///
    /// ```no_run
    /// use blueshift::{EmbedOptions, Model};
    ///
    /// let model = Model::load("sentence-transformers/all-MiniLM-L6-v2")?;
    /// let vector = model.embed("The ferry leaves at seven.", &EmbedOptions::new())?.vector;
    /// # Ok::<(), blueshift::Error>(())
    /// ```
    pub fn embed(&self, text: &str, options: &EmbedOptions) -> Result<Embedding> {
        Ok(self.embed_batch(&[text], options)?.remove(0))
    }

    /// The vectors of some texts, in their order. The texts share steps, and do not affect each other.
    pub fn embed_batch(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Vec<Embedding>> {
        let texts = Vec::from_iter(texts.iter().map(AsRef::as_ref));
        pollster::block_on(self.embed_async(&texts, options, &Arc::default()))
    }

    /// A reranker's score for each text as an answer to `query`, in the order given.
    pub fn rerank(&self, query: &str, texts: &[impl AsRef<str>], options: &RerankOptions) -> Result<Vec<Relevance>> {
        let texts = Vec::from_iter(texts.iter().map(AsRef::as_ref));
        pollster::block_on(self.rerank_async(query, &texts, options, &Arc::default()))
    }
}

/// For hosts that cannot block, or must be able to cancel. Setting `interrupt` ends a call with [`ErrorKind::Cancelled`].
#[doc(hidden)]
impl Model {
    pub async fn embed_async(
        &self,
        texts: &[&str],
        options: &EmbedOptions,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Vec<Embedding>> {
        self.embed_inputs(&Vec::from_iter(texts.iter().copied().map(Input::Text)), options, interrupt).await
    }

    pub async fn embed_inputs(
        &self,
        inputs: &[Input<'_>],
        options: &EmbedOptions,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Vec<Embedding>> {
        let (info, readout) = (self.info(), &self.0.readout);
        if info.purpose == Purpose::Reranking {
            self.require(Purpose::Embedding)?;
        }
        let dimensions = options.dimensions.unwrap_or(info.dimensions);
        if !(1..=info.dimensions).contains(&dimensions) {
            let message = format!("the dimensions are {dimensions}, and must be from 1 to {}", info.dimensions);
            return Err(Error::new(ErrorKind::Input, message));
        }
        let (pooling, normalize) =
            (options.pooling.unwrap_or(info.pooling), options.normalize.unwrap_or(readout.settings.normalized));
        let texts = Tokens::of_texts(self, inputs, readout.prompt(options.prompt.as_ref())?, options.truncate)?;
        let embed = |(mut vector, text): (Vec<f32>, Tokens)| {
            vector.truncate(dimensions);
            vector.shrink_to_fit();
            if normalize {
                // PyTorch's bound, which leaves a vector of zeros as it is.
                let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(1e-12);
                vector.iter_mut().for_each(|x| *x /= length);
            }
            Embedding { vector, token_ids: text.ids, pooling }
        };
        Ok(self.vectors(&texts, pooling, interrupt).await?.into_iter().zip(texts).map(embed).collect())
    }

    pub async fn rerank_async(
        &self,
        query: &str,
        texts: &[&str],
        options: &RerankOptions,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Vec<Relevance>> {
        self.require(Purpose::Reranking)?;
        let pairs = Tokens::of_pairs(self, &[self.0.readout.prompt(None)?, query].concat(), texts, options.truncate)?;
        let scores = self.vectors(&pairs, self.info().pooling, interrupt).await?;
        Ok(scores
            .iter()
            .zip(pairs)
            .map(|(score, pair)| Relevance { score: score[0], tokens: pair.ids.len() })
            .collect())
    }

    /// Refuses a model that was made for something else, and says what it is for.
    pub fn require(&self, wanted: Purpose) -> Result<()> {
        let own = match self.info().purpose {
            own if own == wanted => return Ok(()),
            Purpose::Generation => "a model that generates text",
            Purpose::Embedding => "an embedding model, which turns texts into vectors with `embed`",
            Purpose::Reranking => "a reranker, which scores texts against a query with `rerank`",
        };
        let (work, remedy) = match wanted {
            Purpose::Generation => ("chat or generate text", "a chat model"),
            Purpose::Embedding => ("embed", "an embedding model"),
            Purpose::Reranking => ("rerank", "a cross-encoder"),
        };
        Err(Error::new(ErrorKind::Unsupported, format!("this is {own}; it cannot {work}, so use {remedy} for that")))
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Generation => "generation",
            Self::Embedding => "embedding",
            Self::Reranking => "reranking",
        })
    }
}
