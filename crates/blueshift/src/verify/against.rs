//! How far two versions of a model are apart, such as before and after quantising.

use super::{distance, length};
use crate::{Error, ErrorKind, Model, Options, Probe, ProbeReading, Prompt, Result, Stage};

/// All logits of both models are held at once.
const MOST_TOKENS: usize = 512;

/// Prose, numbers and code.
const TEXT: &str = "The ferry leaves the harbour at seven, and the crossing takes about forty minutes when the sea is calm. \
    In 1911 the island had 2,340 inhabitants; today fewer than three hundred stay through the winter. \"Why did they leave?\" \
    the visitor asked. The teacher thought for a moment, and said that the fish had left first.\n\n\
    def mean(values):\n    return sum(values) / len(values)\n";

/// What another model makes of a text, beside a reference. Each figure is over all tokens of the text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// The length of the text.
    pub tokens: usize,
    /// For each layer, the mean relative L2 error of its result.
    pub layer_errors: Vec<f32>,
    /// The same for the logits.
    pub logit_error: f32,
    /// The mean Kullback-Leibler divergence of the other model's next token from the reference's, in nats.
    pub kl_divergence: f32,
    /// The largest for any token.
    pub max_kl_divergence: f32,
    /// The share of tokens after which both find the same one likeliest.
    pub top_token_agreement: f32,
}

impl Model {
    /// Has this model and another version of it read a prompt of up to 512 tokens. This one is the reference.
    #[cfg(feature = "native")]
    pub fn compare(&self, other: &Self, prompt: impl Into<Prompt>) -> Result<Comparison> {
        pollster::block_on(self.compare_async(other, prompt.into()))
    }

    /// [`compare`](Self::compare), for hosts that cannot block.
    #[doc(hidden)]
    pub async fn compare_async(&self, other: &Self, prompt: Prompt) -> Result<Comparison> {
        let [own, its] =
            [self, other].map(|model| [model.info().layers.len(), model.info().hidden, model.info().vocab]);
        if own != its {
            let message =
                format!("the models have {own:?} and {its:?} layers, width and vocabulary; give two versions of one");
            return Err(Error::new(ErrorKind::Input, message));
        }
        let ids = self.tokenize(prompt)?.ids;
        if ids.len() > MOST_TOKENS {
            let message =
                format!("the text has {} tokens, and a comparison takes {MOST_TOKENS}; shorten it", ids.len());
            return Err(Error::new(ErrorKind::Input, message));
        }
        let (expected, actual, tokens) = (self.stages(&ids).await?, other.stages(&ids).await?, ids.len() as f32);
        let mut comparison = Comparison {
            tokens: ids.len(),
            layer_errors: vec![0.0; own[0]],
            logit_error: 0.0,
            kl_divergence: 0.0,
            max_kl_divergence: 0.0,
            top_token_agreement: 0.0,
        };
        for (ProbeReading { layer, values: expected, .. }, ProbeReading { values: actual, .. }) in
            expected.iter().zip(&actual)
        {
            let error = distance(actual, expected, length(expected.iter().copied())) / tokens;
            if let Some(layer) = *layer {
                comparison.layer_errors[layer] += error;
                continue;
            }
            let divergence = divergence(expected, actual);
            comparison.logit_error += error;
            comparison.kl_divergence += divergence / tokens;
            comparison.max_kl_divergence = comparison.max_kl_divergence.max(divergence);
            comparison.top_token_agreement += f32::from(likeliest(expected) == likeliest(actual));
        }
        comparison.top_token_agreement /= tokens;
        Ok(comparison)
    }

    /// What the fronts compare on: the user's text, or else up to 128 tokens of our own.
    #[doc(hidden)]
    pub fn comparison_prompt(&self, text: Option<&str>) -> Result<Prompt> {
        let mut ids = match (text, self.tokenizer()) {
            (Some(text), _) => return Ok(Prompt::raw(text)),
            (None, Ok(_)) => self.tokenize(Prompt::raw(TEXT))?.ids,
            (None, Err(_)) => Vec::from_iter(0..self.info().vocab as u32),
        };
        ids.truncate(128);
        Ok(Prompt::ids(ids))
    }

    /// Each layer's result and the logits, in an order that does not depend on the steps.
    async fn stages(&self, ids: &[u32]) -> Result<Vec<ProbeReading>> {
        const ID: &str = "compared";
        let probes = [Stage::LayerOut, Stage::LogitsFinal].map(|stage| Probe::new(stage).id(ID).quiet());
        let options = probes.into_iter().fold(Options::new().max_tokens(1), Options::probe);
        let mut readings = self.stream(Prompt::ids(ids), &options)?.finish_async().await?.probes;
        readings.retain(|reading| reading.id.as_deref() == Some(ID));
        readings.sort_by_key(|reading| (reading.layer, reading.position));
        match readings.len() == ids.len() * (self.info().layers.len() + 1) {
            true => Ok(readings),
            false => {
                Err(Error::new(ErrorKind::Unsupported, "the model's family does not mark layer_out and logits_final"))
            }
        }
    }
}

fn divergence(expected: &[f32], actual: &[f32]) -> f32 {
    let [p, q] = [expected, actual].map(|logits| {
        let peak = logits.iter().copied().fold(f32::MIN, f32::max);
        let log_mass = logits.iter().map(|logit| f64::from(logit - peak).exp()).sum::<f64>().ln();
        logits.iter().map(move |logit| f64::from(logit - peak) - log_mass)
    });
    p.zip(q).map(|(p, q)| p.exp() * (p - q)).sum::<f64>() as f32
}

fn likeliest(logits: &[f32]) -> Option<usize> {
    (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]))
}
