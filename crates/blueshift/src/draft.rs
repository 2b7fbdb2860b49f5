//! Where a reply's guesses come from.

use crate::{Error, ErrorKind, Model, Result, engine::Drafter, sampling::Sampler, schedule::Speculation};

/// Guesses at a reply's next tokens, which the model then checks in one step. They change its speed, not its tokens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Draft {
    /// What followed the last few tokens earlier in the text. It suits replies that quote or edit their prompt.
    Lookup,
    /// A smaller model with the same vocabulary.
    Model(Model),
}

impl From<&Model> for Draft {
    fn from(model: &Model) -> Self {
        Self::Model(model.clone())
    }
}

impl Draft {
    /// The scheduler's part and the engine's, for a reply of `main`.
    pub(crate) fn start(
        &self,
        main: &Model,
        sampler: &Sampler,
        reply_start: usize,
    ) -> Result<(Speculation, Option<Drafter>)> {
        let Self::Model(draft) = self else { return Ok((Speculation::lookup(), None)) };
        main.check_draft(draft)?;
        let vocab = main.info().vocab.min(draft.info().vocab);
        let drafter = Drafter::new(&draft.0.engine, sampler.for_draft(vocab), reply_start, draft.context(), vocab);
        Ok((Speculation::model(), Some(drafter)))
    }
}

impl Model {
    /// Refuses a draft model with another vocabulary, as a reply would. Embeddings may be padded differently.
    pub fn check_draft(&self, draft: &Self) -> Result<()> {
        [self, draft].iter().try_for_each(|model| model.require(crate::Purpose::Generation))?;
        let sizes = [draft, self].map(|model| model.info().vocab);
        let difference = match (&draft.0.tokenizer, &self.0.tokenizer) {
            (Some(its), Some(ours)) => its
                .inner
                .first_difference(&ours.inner)
                .map(|(id, [its, ours])| format!("its token {id} is {its:?}, and the model's is {ours:?}")),
            _ => (sizes[0] != sizes[1]).then(|| format!("it has {} tokens, and the model has {}", sizes[0], sizes[1])),
        };
        let Some(difference) = difference else { return Ok(()) };
        let message = format!("the draft model has another vocabulary: {difference}; use one of the same family");
        Err(Error::new(ErrorKind::Input, message))
    }
}
