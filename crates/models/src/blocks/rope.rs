//! The frequencies of rotary position embedding (Su et al., 2021).
//!
//! They are rounded to f32 at each step, as in transformers: a position multiplies their error, and the models were
//! trained with those roundings.

use std::f32::consts::TAU;

use blueshift_formats::{self as formats, Config, RopeScaling, Yarn};
use blueshift_graph::{Pairing, Rope, Stretch};

/// The rotation that these settings describe.
pub fn rotation(cfg: &Config, settings: &formats::Rope) -> Rope {
    let pairs = || Rope::frequencies(settings.theta, settings.dims).into_iter().enumerate();
    let pairing = if cfg.rope_interleaved { Pairing::Adjacent } else { Pairing::Halves };
    let mut rope = Rope::new(pairs().map(|(pair, frequency)| scaled(frequency, pair, settings)).collect(), pairing);
    rope.magnitude = settings.magnitude;
    if let Some(sight) = cfg.sight {
        let axis = |pair: usize| if pair / 3 < sight.sections[pair % 3] { pair % 3 } else { 0 };
        rope.axes = (0..settings.dims / 2).map(axis).collect();
    }
    rope.stretch = match settings.scaling {
        RopeScaling::Dynamic { factor, original_context } => {
            Some((original_context, Stretch::Dynamic { theta: settings.theta, factor }))
        }
        RopeScaling::Long { ref long, original_context, .. } => {
            Some((original_context, Stretch::Switch(pairs().map(|(pair, frequency)| frequency / long[pair]).collect())))
        }
        _ => None,
    };
    rope
}

/// A pair's frequency in a short sequence.
fn scaled(frequency: f32, pair: usize, settings: &formats::Rope) -> f32 {
    let blend = |kept: f32, factor: f32| (1.0 - kept) * frequency / factor + kept * frequency;
    match settings.scaling {
        RopeScaling::Dynamic { .. } => frequency,
        RopeScaling::Linear(factor) => frequency / factor,
        RopeScaling::Divisors(ref divisors) | RopeScaling::Long { short: ref divisors, .. } => {
            frequency / divisors[pair]
        }
        RopeScaling::Llama3 { factor, low_freq_factor: low, high_freq_factor: high, original_context } => {
            let turns = original_context as f32 / (TAU / frequency);
            if turns <= low {
                frequency / factor
            } else if turns >= high {
                frequency
            } else {
                blend((turns - low) / (high - low), factor)
            }
        }
        RopeScaling::Yarn(yarn) => {
            let (fast, slow) = yarn_ramp(yarn, settings);
            blend(1.0 - ((pair as f32 - fast as f32) / (slow - fast) as f32).clamp(0.0, 1.0), yarn.factor)
        }
    }
}

/// The numbers of the last pair that YaRN keeps and of the first that it slows in full.
fn yarn_ramp(yarn: Yarn, settings: &formats::Rope) -> (f64, f64) {
    let dims = settings.dims as f64;
    let pair_that_makes = |turns: f32| {
        let wavelength = yarn.original_context as f64 / f64::from(turns);
        dims / 2.0 * (wavelength / std::f64::consts::TAU).log(settings.theta.into())
    };
    let (fast, slow) = (pair_that_makes(yarn.beta_fast), pair_that_makes(yarn.beta_slow));
    let (fast, slow) = if yarn.truncate { (fast.floor(), slow.ceil()) } else { (fast, slow) };
    let (fast, slow) = (fast.max(0.0), slow.min(dims - 1.0));
    (fast, if slow == fast { slow + 0.001 } else { slow })
}
