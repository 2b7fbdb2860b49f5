//! The rules of sampling. The CPU runs this code, and the GPU's kernels are tested against it.
//!
//! Top-k, top-p and min-p each come down to a lowest logit that is kept, so tokens that tie at a cut all stay. The draw
//! is a race (the Gumbel-max trick): each kept token gets noise that depends only on the seed, the position and its id,
//! and the highest total wins. It needs no order among the tokens, and rounding changes the winner only in a close race,
//! so devices agree far more often than they would by walking a cumulative sum.

use std::{collections::HashMap, iter};

use crate::{Sample, Token};

/// A request's sampling settings, already validated.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// 0 takes the largest logit, and the lowest id on a tie.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: u32,
    /// Of those, renormalised, keeps the fewest whose probabilities reach this. 1 keeps all.
    pub top_p: f32,
    /// Drops tokens less likely than this share of the likeliest. 0 keeps all.
    pub min_p: f32,
    /// Divides a recent token's logit if that is positive, and multiplies it if not.
    pub repetition_penalty: f32,
    /// Subtracted once from a generated token.
    pub presence_penalty: f32,
    /// Subtracted for each time that a token was generated.
    pub frequency_penalty: f32,
    /// Added after the penalties. The ids are distinct and within the vocabulary; −∞ bans one.
    pub bias: Vec<(u32, f32)>,
    /// Selects the random stream.
    pub seed: u64,
}

impl Rules {
    /// The largest logit, with nothing adjusted.
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repetition_penalty: 1.0,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
        bias: Vec::new(),
        seed: 0,
    };

    /// Whether the temperature is zero, or so near that dividing by it could overflow.
    pub fn is_greedy(&self) -> bool {
        self.temperature < 1e-6
    }
}

impl Sample {
    /// The key of this draw's noise: SplitMix64 of the seed, then of the position.
    pub fn key(&self) -> [u32; 2] {
        let mix = |z: u64| {
            let z = z.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            z ^ z >> 31
        };
        let key = mix(mix(self.rules.seed) ^ u64::from(self.position));
        [key as u32, (key >> 32) as u32]
    }
}

/// Draws a token, leaving the penalties, the bias and the mask applied to `logits`. Gives `None` if no logit is finite.
pub fn draw(sample: &Sample, cells: &[u32], logits: &mut [f32]) -> Option<u32> {
    adjust(sample, cells, logits);
    let rules = &*sample.rules;
    let candidates = Candidates::new(logits);
    let max = candidates.peaks.iter().copied().fold(f32::MIN, f32::max);
    let (best, _) = candidates.from(max).next()?;
    if rules.is_greedy() {
        return Some(best);
    }
    let (kept, key) = (candidates.from(lowest_kept(rules, max, &candidates)), sample.key());
    first_max(kept.map(|(id, logit)| (id, (logit - max) / rules.temperature + gumbel(key, id)))).map(|(id, _)| id)
}

/// The finite logits. The largest of each run is known, so that a search for large ones passes over most runs.
struct Candidates<'a> {
    logits: &'a [f32],
    /// The lowest finite number, for a run that has none.
    peaks: Vec<f32>,
}

impl<'a> Candidates<'a> {
    const RUN: usize = 64;

    fn new(logits: &'a [f32]) -> Self {
        let raise = |peak: f32, logit: f32| if (logit > peak) & (logit <= f32::MAX) { logit } else { peak };
        let peak = |run: &[f32]| {
            // Lanes that do not depend on each other become vector instructions.
            let (mut lanes, (octets, rest)) = ([f32::MIN; 8], run.as_chunks::<8>());
            for octet in octets {
                lanes = std::array::from_fn(|lane| raise(lanes[lane], octet[lane]));
            }
            lanes.iter().chain(rest).copied().fold(f32::MIN, raise)
        };
        Self { logits, peaks: logits.chunks(Self::RUN).map(peak).collect() }
    }

    /// Those that reach `lowest`, with their ids.
    fn from(&self, lowest: f32) -> impl Iterator<Item = (u32, f32)> {
        let runs = (0..).step_by(Self::RUN).zip(self.logits.chunks(Self::RUN)).zip(&self.peaks);
        let reaching = runs.filter(move |&(_, &peak)| peak >= lowest);
        let logits = reaching.flat_map(|((first, run), _)| (first..).zip(run.iter().copied()));
        logits.filter(move |&(_, logit)| logit >= lowest && logit.is_finite())
    }
}

fn adjust(sample: &Sample, cells: &[u32], logits: &mut [f32]) {
    let rules = &*sample.rules;
    let vocab = logits.len();
    let counts = |tokens: &[Token]| {
        let ids = tokens.iter().map(|&token| match token {
            Token::Id(id) => id as usize,
            Token::Cell(cell) => cells[cell as usize] as usize,
        });
        let mut counts = HashMap::<usize, f32>::new();
        ids.filter(|&id| id < vocab).for_each(|id| *counts.entry(id).or_default() += 1.0);
        counts
    };
    for id in counts(&sample.recent).into_keys() {
        let logit = logits[id];
        logits[id] = if logit > 0.0 { logit / rules.repetition_penalty } else { logit * rules.repetition_penalty };
    }
    for (id, count) in counts(&sample.generated) {
        logits[id] -= rules.presence_penalty + count * rules.frequency_penalty;
    }
    for &(id, bias) in &rules.bias {
        logits[id as usize] += bias;
    }
    if let Some(mask) = &sample.mask {
        for (logits, word) in logits.chunks_mut(32).zip(mask.iter().chain(iter::repeat(&0))) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
    }
}

fn lowest_kept(rules: &Rules, max: f32, candidates: &Candidates) -> f32 {
    let descending = |a: &f32, b: &f32| b.total_cmp(a);
    let top_k = |values: &mut [f32]| match rules.top_k as usize {
        k if (1..=values.len()).contains(&k) => *values.select_nth_unstable_by(k - 1, descending).1,
        _ => f32::MIN,
    };
    // There are at least as many logits above any level as there are peaks.
    let floor = top_k(&mut candidates.peaks.clone());
    let mut logits = Vec::from_iter(candidates.from(floor).map(|(_, logit)| logit));
    let mut lowest = top_k(&mut logits);
    if rules.top_p < 1.0 {
        logits.retain(|&logit| logit >= lowest);
        let weight = |logit: f32| f64::from(((logit - max) / rules.temperature).exp());
        let total = logits.iter().map(|&logit| weight(logit)).sum::<f64>();
        // All below this together have under half of what top-p leaves out, so they need no sorting.
        let slight = (0.5 * f64::from(1.0 - rules.top_p) * total / logits.len() as f64).ln() as f32;
        logits.retain(|&logit| (logit - max) / rules.temperature >= slight);
        logits.sort_unstable_by(descending);
        let mut needed = f64::from(rules.top_p) * total;
        let last = logits.iter().find(|&&logit| {
            needed -= weight(logit);
            needed <= 0.0
        });
        lowest = last.copied().unwrap_or(lowest);
    }
    lowest.max(max + rules.temperature * rules.min_p.ln())
}

fn first_max(scores: impl Iterator<Item = (u32, f32)>) -> Option<(u32, f32)> {
    scores.reduce(|best, next| if next.1 > best.1 { next } else { best })
}

/// Standard Gumbel noise for one token.
fn gumbel(key: [u32; 2], id: u32) -> f32 {
    // MurmurHash3's finaliser.
    let mix = |z: u32| {
        let z = (z ^ z >> 16).wrapping_mul(0x85eb_ca6b);
        let z = (z ^ z >> 13).wrapping_mul(0xc2b2_ae35);
        z ^ z >> 16
    };
    let bits = mix(mix(id ^ key[0]).wrapping_add(key[1]));
    let uniform = ((bits as f32 + 0.5) / 4_294_967_296.0).min(1.0 - f32::EPSILON);
    -(-(-uniform).ln_1p()).ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(rules: Rules) -> Sample {
        Sample { rules: rules.into(), position: 0, recent: vec![], generated: vec![], mask: None, cell: 0 }
    }

    /// Checks the share of draws that each token gets, when its probability at temperature 1 is 0.1, 0.4, 0.2, 0.3.
    fn assert_shares(rules: Rules, expected: [f32; 4]) {
        assert_sample_shares(sample(rules), expected);
    }

    fn assert_sample_shares(mut sample: Sample, expected: [f32; 4]) {
        const DRAWS: u32 = 20_000;
        let mut shares = [0.0; 4];
        for position in 0..DRAWS {
            sample.position = position;
            let id = draw(&sample, &[], &mut [0.1f32, 0.4, 0.2, 0.3].map(f32::ln)).unwrap();
            shares[id as usize] += 1.0 / DRAWS as f32;
        }
        for (share, want) in shares.into_iter().zip(expected) {
            assert!((share - want).abs() < 0.015 && (share == 0.0) == (want == 0.0), "{shares:?} for {expected:?}");
        }
    }

    #[test]
    fn draws_follow_the_filtered_distribution() {
        let plain = || Rules { temperature: 1.0, seed: 5, ..Rules::GREEDY };
        assert_shares(plain(), [0.1, 0.4, 0.2, 0.3]);
        assert_shares(Rules { temperature: 0.5, ..plain() }, [1.0, 16.0, 4.0, 9.0].map(|w| w / 30.0));
        assert_shares(Rules { top_k: 3, ..plain() }, [0.0, 4.0 / 9.0, 2.0 / 9.0, 3.0 / 9.0]);
        assert_shares(Rules { top_p: 0.75, ..plain() }, [0.0, 4.0 / 9.0, 2.0 / 9.0, 3.0 / 9.0]);
        // After top-k, the first two make 7/9, which reaches 0.75.
        assert_shares(Rules { top_k: 3, top_p: 0.75, ..plain() }, [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_shares(Rules { min_p: 0.6, ..plain() }, [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_shares(Rules { top_p: 0.0, ..plain() }, [0.0, 1.0, 0.0, 0.0]);
    }

    #[test]
    fn a_mask_comes_before_the_filters_and_after_the_bias() {
        let masked = |rules| Sample { mask: Some([0b1101].into()), ..sample(Rules { temperature: 1.0, ..rules }) };
        assert_sample_shares(masked(Rules::GREEDY), [1.0 / 6.0, 0.0, 2.0 / 6.0, 3.0 / 6.0]);
        assert_sample_shares(masked(Rules { top_k: 2, ..Rules::GREEDY }), [0.0, 0.0, 0.4, 0.6]);
        assert_sample_shares(masked(Rules { top_p: 0.45, bias: vec![(1, 99.0)], ..Rules::GREEDY }), [0., 0., 0., 1.]);
        let mut logits: Vec<_> = (0..40).map(|id| id as f32).collect();
        assert_eq!(draw(&masked(Rules { top_k: 1, ..Rules::GREEDY }), &[], &mut logits), Some(3));
    }

    #[test]
    fn only_finite_logits_are_candidates_and_ties_go_to_the_lowest_id() {
        let greedy = sample(Rules::GREEDY);
        assert_eq!(draw(&greedy, &[], &mut [f32::NAN, f32::INFINITY, 1.0, 3.0, 3.0]), Some(3));
        assert_eq!(draw(&greedy, &[], &mut [f32::NAN, f32::INFINITY, f32::NEG_INFINITY]), None);
    }

    #[test]
    fn the_cut_is_that_of_a_full_sort_whatever_the_runs_hold() {
        for (len, top_k, top_p) in [(1000, 5, 1.0), (1000, 16, 0.6), (1000, 17, 1.0), (1000, 0, 0.9), (70, 90, 0.5)] {
            // With ties, and runs that have no finite logit.
            let logit = |id: u32| if id / 64 % 5 == 1 { f32::NAN } else { (4.0 * gumbel([1, 2], id)).round() / 2.0 };
            let logits = Vec::from_iter((0..len).map(logit));
            let mut sorted = Vec::from_iter(logits.iter().copied().filter(|logit| logit.is_finite()));
            sorted.sort_by(|a, b| b.total_cmp(a));
            let cut = *sorted.get((top_k as usize).wrapping_sub(1)).unwrap_or(&f32::MIN);
            sorted.retain(|&logit| logit >= cut);
            let mass = |count: usize| sorted[..count].iter().map(|&logit| f64::from(logit).exp()).sum::<f64>();
            let kept = (1..).find(|&count| mass(count) >= f64::from(top_p) * mass(sorted.len())).unwrap();

            let rules = Rules { temperature: 1.0, top_k, top_p, ..Rules::GREEDY };
            assert_eq!(lowest_kept(&rules, sorted[0], &Candidates::new(&logits)), sorted[kept - 1], "{rules:?}");
        }
    }

    #[test]
    fn penalties_and_bias_apply_in_order() {
        let (repetition_penalty, presence_penalty, frequency_penalty) = (2.0, 0.5, 0.25);
        let bias = vec![(0, 1.0), (3, f32::NEG_INFINITY)];
        let mut sample =
            sample(Rules { repetition_penalty, presence_penalty, frequency_penalty, bias, ..Rules::GREEDY });
        sample.recent = vec![Token::Id(0), Token::Id(1), Token::Cell(0)];
        sample.generated = vec![Token::Id(0), Token::Cell(0)];
        let mut logits = [4.0, -1.0, 1.5, 9.0];
        assert_eq!(draw(&sample, &[0], &mut logits), Some(0));
        assert_eq!(logits, [4.0 / 2.0 - 1.0 + 1.0, -2.0, 1.5, f32::NEG_INFINITY]);
    }
}
