//! What a caller can ask of one reply.

use std::collections::BTreeMap;

use crate::{Constraint, Draft, Probe, Trace};

/// How to generate a reply.
///
/// A sampling value that is not set here is that of the model's [`Preset`](crate::Preset), else the model's own, if its
/// files give one, and else the default named below.
/// Values are checked when a reply starts.
///
/// ```
/// let options = blueshift::Options::new().temperature(0.7).seed(1).max_tokens(200).stop("\n\n");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) max_tokens: Option<usize>,
    pub(crate) temperature: Option<f32>,
    pub(crate) top_k: Option<u32>,
    pub(crate) top_p: Option<f32>,
    pub(crate) min_p: Option<f32>,
    pub(crate) repetition_penalty: Option<f32>,
    pub(crate) repetition_penalty_window: Option<usize>,
    pub(crate) presence_penalty: Option<f32>,
    pub(crate) frequency_penalty: Option<f32>,
    pub(crate) logit_bias: BTreeMap<u32, f32>,
    pub(crate) seed: Option<u64>,
    pub(crate) stop_strings: Vec<String>,
    pub(crate) stop_tokens: Vec<u32>,
    pub(crate) ignore_eos: bool,
    pub(crate) logprobs: Option<usize>,
    pub(crate) adapter: Option<(String, f32)>,
    pub(crate) draft: Option<Draft>,
    pub(crate) constraint: Option<Constraint>,
    pub(crate) probes: Vec<Probe>,
    pub(crate) trace: Option<Trace>,
    pub(crate) profile: Option<bool>,
}

impl Options {
    /// Options that leave everything to the model.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most new tokens, an end token included. By default only the context limits a reply.
    pub fn max_tokens(self, tokens: usize) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Divides the logits. 0 always takes the likeliest token. The default is 1.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Draws only from this many of the likeliest tokens, or from all if 0. The default is 50.
    pub fn top_k(self, tokens: u32) -> Self {
        Self { top_k: Some(tokens), ..self }
    }

    /// Of what top-k leaves, keeps the fewest tokens that make up this share of the probability. The default is 0.95.
    pub fn top_p(self, share: f32) -> Self {
        Self { top_p: Some(share), ..self }
    }

    /// Drops tokens less likely than this share of the likeliest. The default is 0.
    pub fn min_p(self, share: f32) -> Self {
        Self { min_p: Some(share), ..self }
    }

    /// Divides a recent token's logit if that is positive, and multiplies it if not. The default is 1.
    pub fn repetition_penalty(self, penalty: f32) -> Self {
        Self { repetition_penalty: Some(penalty), ..self }
    }

    /// How many of the last tokens, the prompt's included, are recent for the repetition penalty. The default is 100.
    pub fn repetition_penalty_window(self, tokens: usize) -> Self {
        Self { repetition_penalty_window: Some(tokens), ..self }
    }

    /// Subtracted from the logit of each token that the reply already has. The default is 0.
    pub fn presence_penalty(self, penalty: f32) -> Self {
        Self { presence_penalty: Some(penalty), ..self }
    }

    /// Subtracted from a token's logit for each time that the reply has it. The default is 0.
    pub fn frequency_penalty(self, penalty: f32) -> Self {
        Self { frequency_penalty: Some(penalty), ..self }
    }

    /// Adds `bias` to one token's logit. Negative infinity bans the token.
    pub fn logit_bias(mut self, id: u32, bias: f32) -> Self {
        self.logit_bias.insert(id, bias);
        self
    }

    /// Makes the draws repeatable, on one device and build. By default each reply gets a fresh seed.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Adds a text that ends the reply and is left out of it. It may begin and end inside tokens.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop_strings.push(text.into());
        self
    }

    /// Adds a token that ends the reply, as the model's own end tokens do.
    pub fn stop_token(mut self, id: u32) -> Self {
        self.stop_tokens.push(id);
        self
    }

    /// Goes on past the model's own end tokens.
    pub fn ignore_eos(self, ignore: bool) -> Self {
        Self { ignore_eos: ignore, ..self }
    }

    /// Reports the log-probability of each new token, and of the `top` likeliest in its place.
    pub fn logprobs(self, top: usize) -> Self {
        Self { logprobs: Some(top), ..self }
    }

    /// Applies the adapter that was loaded under `name`, times `scale`. At 1 it is as it was trained.
    pub fn adapter(self, name: impl Into<String>, scale: f32) -> Self {
        Self { adapter: Some((name.into(), scale)), ..self }
    }

    /// Draws only tokens that keep the reply in this form, and ends it when that is complete. It does not go with
    /// [`stop`](Self::stop). The model is not told of it, so the prompt should ask for the same.
    pub fn constraint(self, constraint: Constraint) -> Self {
        Self { constraint: Some(constraint), ..self }
    }

    /// Guesses tokens ahead, by [`Draft::Lookup`] or with another [`Model`](crate::Model).
    pub fn draft(self, draft: impl Into<Draft>) -> Self {
        Self { draft: Some(draft.into()), ..self }
    }

    /// Adds a probe, whose readings go to [`Reply::probes`](crate::Reply::probes), and as lines to `tracing`, with the
    /// target `blueshift::probe`. A reply with probes or a trace computes its whole prompt, and uses no draft.
    pub fn probe(mut self, probe: Probe) -> Self {
        self.probes.push(probe);
        self
    }

    /// Logs what the reply does.
    pub fn trace(self, trace: Trace) -> Self {
        Self { trace: Some(trace), ..self }
    }

    /// Times each kernel, for [`Reply::profile`](crate::Reply::profile). The reply then computes its whole prompt.
    pub fn profile(self, profile: bool) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// These, and what a preset says where they are silent. Its stops and its probes are added.
    pub(crate) fn over(&self, preset: &Self) -> Self {
        let (own, preset) = (self.clone(), preset.clone());
        // A constraint does not go with stop strings.
        let stop_strings = preset.stop_strings.into_iter().filter(|_| self.constraint.is_none());
        Self {
            max_tokens: own.max_tokens.or(preset.max_tokens),
            temperature: own.temperature.or(preset.temperature),
            top_k: own.top_k.or(preset.top_k),
            top_p: own.top_p.or(preset.top_p),
            min_p: own.min_p.or(preset.min_p),
            repetition_penalty: own.repetition_penalty.or(preset.repetition_penalty),
            repetition_penalty_window: own.repetition_penalty_window.or(preset.repetition_penalty_window),
            presence_penalty: own.presence_penalty.or(preset.presence_penalty),
            frequency_penalty: own.frequency_penalty.or(preset.frequency_penalty),
            seed: own.seed.or(preset.seed),
            stop_strings: stop_strings.chain(own.stop_strings).collect(),
            stop_tokens: [preset.stop_tokens, own.stop_tokens].concat(),
            probes: [preset.probes, own.probes].concat(),
            trace: own.trace.or(preset.trace),
            profile: own.profile.or(preset.profile),
            ..own
        }
    }
}
