//! The frequencies of rotary position embedding (Su et al., 2021).
//!
//! They are rounded to f32 at each step, as in transformers: a position multiplies their error, and the models were
//! trained with those roundings.

use std::f32::consts::TAU;

use blueshift_formats::{self as formats, Config, RopeScaling};
use blueshift_graph::{Pairing, Rope};

pub fn rotation(cfg: &Config, rope: &formats::Rope) -> Rope {
    let inverse_frequency = |pair: usize| {
        // In f64, so that the platform's `powf` does not decide the last bit.
        let power = f64::from(rope.theta).powf(f64::from((2 * pair) as f32 / cfg.head_dim as f32));
        scaled(1.0 / power as f32, pair, &rope.scaling)
    };
    Rope {
        inverse_frequencies: (0..cfg.head_dim / 2).map(inverse_frequency).collect(),
        pairing: if cfg.rope_interleaved { Pairing::Adjacent } else { Pairing::Halves },
    }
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
