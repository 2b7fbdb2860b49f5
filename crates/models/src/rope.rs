//! The frequencies of rotary position embedding (Su et al., 2021).
//!
//! They are rounded to f32 at each step, as in transformers: a position multiplies their error, and the models were
//! trained with those roundings.

use std::f32::consts::TAU;

use blueshift_formats::{self as formats, Config, RopeScaling};
use blueshift_graph::{Pairing, Rope};

pub fn rotation(cfg: &Config, rope: &formats::Rope) -> Rope {
    let plain = Rope::frequencies(rope.theta, cfg.head_dim).into_iter().enumerate();
    let pairing = if cfg.rope_interleaved { Pairing::Adjacent } else { Pairing::Halves };
    Rope::new(plain.map(|(pair, frequency)| scaled(frequency, pair, &rope.scaling)).collect(), pairing)
}

fn scaled(frequency: f32, pair: usize, scaling: &RopeScaling) -> f32 {
    match *scaling {
        RopeScaling::Linear(factor) => frequency / factor,
        RopeScaling::Divisors(ref divisors) => frequency / divisors[pair],
        RopeScaling::Llama3 { factor, low_freq_factor: low, high_freq_factor: high, original_context } => {
            let turns = original_context / (TAU / frequency);
            if turns <= low {
                frequency / factor
            } else if turns >= high {
                frequency
            } else {
                let kept = (turns - low) / (high - low);
                (1.0 - kept) * frequency / factor + kept * frequency
            }
        }
    }
}
