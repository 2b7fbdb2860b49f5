//! Outputs recorded from transformers, in f32 with eager attention.

use serde::Deserialize;

use crate::{Tolerance, relative_l2};

/// The Hub id of the real model that most tests use.
pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The Hub id of a second real model, which has no chat template.
pub const GPT2: &str = "openai-community/gpt2";

/// The text whose perplexity is recorded.
pub const PROSE: &str = include_str!("../data/prose.txt");

/// What a model gives for one prompt.
#[derive(Clone, Debug, Deserialize)]
pub struct Expected {
    /// The prompt, with any start token.
    pub prompt_ids: Vec<u32>,
    /// Every `logit_stride`th logit after the prompt.
    pub last_logits: Vec<f32>,
    /// 1, except where a large vocabulary is sampled.
    #[serde(default = "one")]
    pub logit_stride: usize,
    /// The continuation by plain argmax, end tokens ignored.
    pub greedy_ids: Vec<u32>,
    /// How far each of those led the runner-up.
    pub greedy_margins: Vec<f32>,
    /// For a real model: the conversation that its template turns into the prompt, as an OpenAI-style array.
    pub messages: Option<serde_json::Value>,
    /// For a real model without a template: the prompt as text.
    pub prompt_text: Option<String>,
    /// For a real model: the continuation as text.
    pub greedy_text: Option<String>,
    /// For a real model: its score on [`PROSE`].
    pub perplexity: Option<Perplexity>,
}

/// A text scored in consecutive windows, each from an empty state and without its first token.
#[derive(Clone, Debug, Deserialize)]
pub struct Perplexity {
    /// The text, with no special tokens.
    pub ids: Vec<u32>,
    /// Tokens in a window.
    pub window: usize,
    /// How many were scored.
    pub scored_tokens: usize,
    /// The perplexity.
    pub value: f64,
}

fn one() -> usize {
    1
}

impl Expected {
    /// Parses a file that the scripts in `tools/` wrote.
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).expect("recorded outputs")
    }

    /// The outputs of [`SMOLLM2`] as it is published.
    pub fn smollm2() -> Self {
        Self::parse(include_str!("../data/smollm2.json"))
    }

    /// The outputs of [`GPT2`].
    pub fn gpt2() -> Self {
        Self::parse(include_str!("../data/gpt2-124m.json"))
    }

    /// The relative L2 error of a whole row of logits.
    #[track_caller]
    pub fn logit_error(&self, logits: &[f32]) -> f32 {
        let sampled: Vec<f32> = logits.iter().copied().step_by(self.logit_stride).collect();
        relative_l2(&sampled, &self.last_logits)
    }

    /// Checks the logits after the prompt. `what` names the run in a failure.
    #[track_caller]
    pub fn assert_logits(&self, what: &str, logits: &[f32], tolerance: Tolerance) {
        let error = self.logit_error(logits);
        assert!(error <= tolerance.logits, "{what}: the logits are off by {error}, more than {}", tolerance.logits);
    }

    /// Checks a whole greedy continuation, which may part from the reference only at a near tie.
    #[track_caller]
    pub fn assert_greedy(&self, what: &str, ids: &[u32], tolerance: Tolerance) {
        let expected = &self.greedy_ids;
        match ids.iter().zip(expected).position(|(id, expected)| id != expected) {
            None => assert_eq!(ids.len(), expected.len(), "{what}: the number of greedy tokens"),
            Some(step) => {
                let lead = self.greedy_margins[step];
                assert!(lead < tolerance.lead, "{what}: {ids:?} parts from {expected:?} at {step}, led by {lead}");
            }
        }
    }
}
