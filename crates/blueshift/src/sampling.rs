//! The host's part of sampling: settling a request's values, and log-probabilities. The draw is the back end's.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use blueshift_formats as formats;
use blueshift_graph::sampling::Rules;

use crate::{Error, ErrorKind, Options, Result};

/// One request's settings, validated.
#[derive(Clone, Debug)]
pub struct Sampler {
    pub rules: Arc<Rules>,
    /// The tokens that end the reply.
    pub end_tokens: Vec<u32>,
    /// How many alternatives to report, if log-probabilities are wanted.
    pub logprobs: Option<usize>,
    repetition_penalty_window: usize,
}

impl Sampler {
    /// Takes each value from the call, else from the model's own, else from the defaults.
    pub fn new(call: &Options, own: &formats::Generation, vocab: usize, random: impl FnOnce() -> u64) -> Result<Self> {
        let share = ("from 0 to 1", (|value| (0.0..=1.0).contains(&value)) as fn(f32) -> bool);
        let any = ("a finite number", f32::is_finite as fn(f32) -> bool);
        let mut rules = Rules {
            temperature: settle("temperature", call.temperature, own.temperature, 1.0, ("0 or more", |t| t >= 0.0))?,
            top_k: call.top_k.or(own.top_k).unwrap_or(50),
            top_p: settle("top-p", call.top_p, own.top_p, 0.95, share)?,
            min_p: settle("min-p", call.min_p, own.min_p, 0.0, share)?,
            repetition_penalty: settle(
                "repetition penalty",
                call.repetition_penalty,
                own.repetition_penalty,
                1.0,
                ("above 0", |penalty| penalty > 0.0),
            )?,
            presence_penalty: settle("presence penalty", call.presence_penalty, None, 0.0, any)?,
            frequency_penalty: settle("frequency penalty", call.frequency_penalty, None, 0.0, any)?,
            bias: Vec::new(),
            seed: call.seed.unwrap_or_else(random),
        };

        check_ids("the stop tokens", call.stop_tokens.iter().copied(), vocab)?;
        check_ids("the logit bias", call.logit_bias.keys().copied(), vocab)?;
        if let Some((id, bias)) = call.logit_bias.iter().find(|&(_, &bias)| bias.is_nan() || bias == f32::INFINITY) {
            let message = format!("the logit bias of token {id} is {bias}; give a finite number, or -inf to ban it");
            return Err(Error::new(ErrorKind::Input, message));
        }

        // A greedy reply is transformers' own, which masks nothing. A random draw should not stray onto the pad token.
        let draws = !rules.is_greedy() && rules.top_k != 1;
        let pad = own.pad_token.filter(|pad| draws && !own.end_tokens.contains(pad) && !call.stop_tokens.contains(pad));
        let mut bias: BTreeMap<_, _> = pad.map(|pad| (pad, f32::NEG_INFINITY)).into_iter().collect();
        bias.extend(&call.logit_bias);
        rules.bias = bias.into_iter().collect();

        let declared = own.end_tokens.iter().filter(|_| !call.ignore_eos);
        Ok(Self {
            rules: rules.into(),
            end_tokens: declared.chain(&call.stop_tokens).copied().collect(),
            logprobs: call.logprobs,
            repetition_penalty_window: call.repetition_penalty_window.unwrap_or(100),
        })
    }

    /// The same draws, by a model of which only the first `vocab` ids count.
    pub fn for_draft(&self, vocab: usize) -> Self {
        let mut rules = Rules::clone(&self.rules);
        rules.bias.retain(|&(id, _)| (id as usize) < vocab);
        Self { rules: rules.into(), logprobs: None, ..self.clone() }
    }

    /// The indices under the repetition penalty, when the token at `index` is drawn.
    pub fn recent(&self, index: usize) -> Range<usize> {
        if self.rules.repetition_penalty == 1.0 {
            0..0
        } else {
            index.saturating_sub(self.repetition_penalty_window)..index
        }
    }

    /// The indices under the presence and frequency penalties, given those of the reply so far.
    pub fn generated(&self, reply: Range<usize>) -> Range<usize> {
        if self.rules.presence_penalty == 0.0 && self.rules.frequency_penalty == 0.0 { 0..0 } else { reply }
    }
}

fn settle(name: &str, call: Option<f32>, own: Option<f32>, default: f32, rule: (&str, fn(f32) -> bool)) -> Result<f32> {
    let (value, (range, holds)) = (call.or(own).unwrap_or(default), rule);
    if value.is_finite() && holds(value) {
        return Ok(value);
    }
    Err(match call {
        Some(_) => Error::new(ErrorKind::Input, format!("the {name} is {value}, and must be {range}")),
        None => Error::new(ErrorKind::Model, format!("the model's own {name} is {value}; give one that is {range}")),
    })
}

/// Refuses an id that is outside the vocabulary. `place` says where the ids are from.
pub fn check_ids(place: &str, ids: impl IntoIterator<Item = u32>, vocab: usize) -> Result<()> {
    let Some(id) = ids.into_iter().find(|&id| id as usize >= vocab) else { return Ok(()) };
    let message = format!("token id {id} in {place} is outside the vocabulary; use ids from 0 to {}", vocab.max(1) - 1);
    Err(Error::new(ErrorKind::Input, message))
}

/// How likely the model found a token, before any temperature, penalty, bias or filter. Logarithms are natural.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The log-probability of the token that was chosen.
    pub chosen: f32,
    /// The likeliest tokens and their log-probabilities, likeliest first.
    pub top: Vec<(u32, f32)>,
}

impl Logprobs {
    /// As in a draw, only finite logits count.
    pub(crate) fn new(logits: &[f32], chosen: u32, top: usize) -> Self {
        let candidates = || (0..).zip(logits.iter().copied()).filter(|(_, logit)| logit.is_finite());
        let max = candidates().map(|(_, logit)| logit).fold(f32::MIN, f32::max);
        let log_sum = candidates().map(|(_, logit)| f64::from((logit - max).exp())).sum::<f64>().ln() as f32;
        let logprob = |logit: f32| logit - max - log_sum;

        let likelier = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let mut best: Vec<_> = if top > 0 { candidates().collect() } else { Vec::new() };
        if top < best.len() {
            best.select_nth_unstable_by(top, likelier);
            best.truncate(top);
        }
        best.sort_unstable_by(likelier);
        let top = best.iter().map(|&(id, logit)| (id, logprob(logit))).collect();
        Self { chosen: logprob(logits[chosen as usize]), top }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(call: Options, own: &formats::Generation) -> Result<Rules> {
        Sampler::new(&call, own, 10, || 77).map(|sampler| Rules::clone(&sampler.rules))
    }

    #[test]
    fn the_call_wins_over_the_model_and_the_model_over_the_defaults() {
        let defaults = Rules { temperature: 1.0, top_k: 50, top_p: 0.95, seed: 77, ..Rules::GREEDY };
        assert_eq!(rules(Options::new(), &formats::Generation::default()).unwrap(), defaults);
        let own = formats::Generation { temperature: Some(0.6), top_k: Some(20), ..Default::default() };
        let settled = rules(Options::new().top_k(0).seed(1), &own).unwrap();
        assert_eq!(settled, Rules { temperature: 0.6, top_k: 0, seed: 1, ..defaults });
    }

    #[test]
    fn the_pad_token_is_banned_only_from_a_draw_that_it_cannot_end() {
        let own = formats::Generation { pad_token: Some(3), end_tokens: vec![2], ..Default::default() };
        let bias = |call, own: &_| rules(call, own).unwrap().bias;
        assert_eq!(bias(Options::new(), &own), [(3, f32::NEG_INFINITY)]);
        assert_eq!(bias(Options::new().logit_bias(3, 0.5), &own), [(3, 0.5)]);
        for call in [Options::new().temperature(0.0), Options::new().top_k(1), Options::new().stop_token(3)] {
            assert_eq!(bias(call, &own), []);
        }
        assert_eq!(bias(Options::new(), &formats::Generation { end_tokens: vec![2, 3], ..own }), []);
    }

    #[test]
    fn values_out_of_range_are_refused_by_name() {
        let new = Options::new;
        for (call, words) in [
            (new().temperature(-0.1), "temperature is -0.1"),
            (new().temperature(f32::NAN), "temperature is NaN"),
            (new().temperature(f32::INFINITY), "temperature is inf"),
            (new().top_p(1.5), "top-p is 1.5"),
            (new().min_p(-1.0), "min-p is -1"),
            (new().repetition_penalty(0.0), "repetition penalty is 0"),
            (new().presence_penalty(f32::NAN), "presence penalty"),
            (new().frequency_penalty(f32::NEG_INFINITY), "frequency penalty"),
            (new().logit_bias(10, 1.0), "token id 10 in the logit bias"),
            (new().logit_bias(9, f32::INFINITY), "bias of token 9"),
            (new().logit_bias(9, f32::NAN), "bias of token 9"),
            (new().stop_token(10), "token id 10 in the stop tokens"),
        ] {
            let error = rules(call, &formats::Generation::default()).unwrap_err();
            assert!(error.kind() == ErrorKind::Input && error.to_string().contains(words), "{error}");
        }
        let own = formats::Generation { top_p: Some(2.0), ..Default::default() };
        assert_eq!(rules(new(), &own).unwrap_err().kind(), ErrorKind::Model);
        assert!(rules(new().top_p(0.5), &own).is_ok());
    }

    #[test]
    fn logprobs_are_those_of_the_finite_logits() {
        let logits = [0.1, f32::NAN, 0.35, f32::INFINITY, 0.2, 0.35].map(|share| share.ln() + 500.0);
        let Logprobs { chosen, top } = Logprobs::new(&logits, 0, 3);
        assert_eq!(top.iter().map(|&(id, _)| id).collect::<Vec<_>>(), [2, 5, 4]);
        for (logprob, share) in [(chosen, 0.1), (top[0].1, 0.35), (top[2].1, 0.2)] {
            assert!((logprob.exp() - share).abs() < 1e-4, "{logprob} for {share}");
        }
        assert_eq!(Logprobs::new(&logits, 0, usize::MAX).top.len(), 4);
    }
}
